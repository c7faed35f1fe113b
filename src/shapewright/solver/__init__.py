"""Constraints to sizes, with reasons.

`System` binds unknowns as equations arrive, `deduce` reasons about what is left, and `analyse`
simplifies the conditions on the sizes that stay variable.
"""

from shapewright.solver.deduction import deduce, next_value
from shapewright.solver.equations import isolate
from shapewright.solver.facts import (
    Claim,
    Condition,
    Conflict,
    Fact,
    Side,
    Unknown,
    claims_of,
    history,
)
from shapewright.solver.requirements import (
    Requirements,
    UnsatisfiableError,
    analyse,
    describe,
    parse_condition,
)
from shapewright.solver.search import search
from shapewright.solver.shapes import Slot, traceable
from shapewright.solver.system import BlockedError, System, UnexplainedError

__all__ = [
    "BlockedError",
    "Claim",
    "Condition",
    "Conflict",
    "Fact",
    "Requirements",
    "Side",
    "Slot",
    "System",
    "UnexplainedError",
    "Unknown",
    "UnsatisfiableError",
    "analyse",
    "claims_of",
    "deduce",
    "describe",
    "history",
    "isolate",
    "next_value",
    "parse_condition",
    "search",
    "traceable",
]
