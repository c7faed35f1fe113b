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
from shapewright.dims.proofs import at_most, by_counters, ends
from shapewright.dims.queries import (
    as_symbol,
    ceil_div,
    coefficient,
    congruence,
    counter,
    evaluate,
    product,
    slope,
    typical,
    value_of,
)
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
    "at_most",
    "bounds",
    "by_counters",
    "ceil_div",
    "clamp",
    "coefficient",
    "congruence",
    "counter",
    "divide_exactly",
    "ends",
    "evaluate",
    "parse_size",
    "product",
    "slope",
    "substitute",
    "symbol",
    "symbols_of",
    "typical",
    "value_of",
]
