"""Arithmetic on sizes, which reaches no kernel, and the conditions that a graph states of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.aten.operands import quotient
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.values import Value, at_most, equal, fixed, invalid

ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a: -a,
    "pow": lambda a, b: dims.product([a] * fixed(b)),
    "floordiv": quotient,
    "mod": lambda a, b: a % b if isinstance(b, int) else a - quotient(a, b) * b,
    "sym_sum": lambda terms: sum(terms),
    "sym_max": lambda a, b: b if at_most(a, b) else a,
    "sym_min": lambda a, b: a if at_most(a, b) else b,
    "eq": equal,
    "ne": lambda a, b: not equal(a, b),
    "le": at_most,
    "lt": lambda a, b: not at_most(b, a),
    "ge": lambda a, b: at_most(b, a),
    "gt": lambda a, b: not at_most(a, b),
    "and_": lambda a, b: a & b,
    "or_": lambda a, b: a | b,
    "sym_not": lambda a: not a,
}


@operator(*(f"python.{name}" for name in ARITHMETIC))
def arithmetic(*operands: Any, node: Site) -> Size:
    return ARITHMETIC[node.name](*operands)


@operator("sym_size.int", empties=True)
def size(x: Value, dim: int) -> Size:
    return x.shape[dim]


@operator("sym_numel", empties=True)
def count(x: Value) -> Size:
    return dims.product(x.shape)


@operator("_assert_scalar")
def require(holds: bool, message: str) -> None:
    """The comparison that gave `holds` has made it a guard."""
    if not holds:
        raise invalid(message)


@operator("_assert_tensor_metadata", empties=True)
def settled_by_tracing(*_: Any) -> None:
    pass
