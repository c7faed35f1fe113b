"""Says why a graph has no plan, and finds changes that would give it one."""

from shapewright.plan.explanation.attempts import Laboratory
from shapewright.plan.explanation.report import explain

__all__ = ["Laboratory", "explain"]
