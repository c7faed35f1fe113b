"""Symbolic integers, and proofs about them.

One type serves the solver's unknowns, the IR's shapes and the compiler's loop indices.
"""

from shapewright.dims.expressions import (
    MAX_SIZE,
    Atom,
    Clamp,
    Expr,
    Quotient,
    Remainder,
    Size,
    Symbol,
    bounds,
    clamp,
    divide_exactly,
    substitute,
    symbol,
    symbols_of,
)
from shapewright.dims.queries import as_symbol, ceil_div, coefficient, congruence, evaluate
from shapewright.dims.text import parse_size

__all__ = [
    "MAX_SIZE",
    "Atom",
    "Clamp",
    "Expr",
    "Quotient",
    "Remainder",
    "Size",
    "Symbol",
    "as_symbol",
    "bounds",
    "ceil_div",
    "clamp",
    "coefficient",
    "congruence",
    "divide_exactly",
    "evaluate",
    "parse_size",
    "substitute",
    "symbol",
    "symbols_of",
]
