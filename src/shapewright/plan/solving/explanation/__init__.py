"""Says why a graph has no plan, and finds changes that would give it one."""

from shapewright.plan.solving.explanation.attempts import Variants
from shapewright.plan.solving.explanation.report import explain

__all__ = ["Variants", "explain"]
