"""Says why a graph has no plan, and finds changes that would give it one."""

from shapewright.plan.solving.explanation.attempts import Laboratory
from shapewright.plan.solving.explanation.report import explain

__all__ = ["Laboratory", "explain"]
