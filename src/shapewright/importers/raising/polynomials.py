"""Arithmetic, multiplied out, so that a rule need not know the order in which it was written."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias, cast

from shapewright.ir import build
from shapewright.ir.composites import apply
from shapewright.ir.interpreter import evaluate
from shapewright.ir.nodes import ELEMENTWISE, DType, Node, Op, composite_name
from shapewright.ir.simplifier.patterns import literal_offsets
from shapewright.ir.tensor import Tensor, scalar

Monomial: TypeAlias = frozenset[tuple[Node, int]]
"""Nodes with their exponents."""
Polynomial: TypeAlias = dict[Monomial, float]
"""Terms that cancel stay, with the coefficient 0, since in floats they need not cancel."""

ONE: Monomial = frozenset()

_DEPTH = 9
_MOST_TERMS = 6
_ROUNDING = {DType.F32: 1e-6, DType.F64: 1e-14}
_STORAGE = (DType.I8, DType.F16, DType.BF16)
_PLAIN = (Op.ADD, Op.MUL, Op.DIVF)


def unexpanded(node: Node) -> Node:
    while node.op is Op.EXPAND:
        node = node.operands[0]
    return node


def number(node: Node, depth: int = 2 * _DEPTH) -> float | None:
    """The constant that every element is. Exporters compute some from a fixed axis's size."""
    while node.op in (Op.EXPAND, Op.RESHAPE, Op.PERMUTE, Op.SHRINK) and not stacked_element(node):
        node = node.operands[0]
    if node.op is Op.CONST:
        return cast(float, node.attrs["value"])
    if not depth or not set(node.shape) <= {1}:
        return None
    if picked := stacked_element(node):
        return number(picked, depth - 1)
    if node.op not in ELEMENTWISE:
        return None
    values = []
    for operand in node.operands:
        if (value := number(operand, depth - 1)) is None:
            return None
        values.append(value)
    return applied(node, values)


def stacked_element(node: Node) -> Node | None:
    """The scalar that `node` cuts from a stack of them, as a size is cut from a shape."""
    if node.op is Op.SHRINK and node.shape == (1,) and node.operands[0].op is Op.STACK:
        offsets = literal_offsets(node)
        return node.operands[0].operands[offsets[0]] if offsets else None
    return None


def applied(node: Node, values: Sequence[float]) -> float | None:
    """What an elementwise node makes of one value for each operand."""
    if any(each.dtype in _STORAGE for each in (node, *node.operands)):
        return None
    literals = [scalar(v, each.dtype).node for v, each in zip(values, node.operands, strict=True)]
    name = composite_name(node)
    single = apply(name, literals, node.attrs) if name else build.rebuild(node, literals)
    return cast(float, evaluate([single])[0].item())


def monomial(*factors: Node | tuple[Node, int]) -> Monomial:
    return frozenset(each if isinstance(each, tuple) else (each, 1) for each in factors)


def is_arithmetic(node: Node) -> bool:
    return node.dtype in _ROUNDING and (node.op in _PLAIN or composite_name(node) == "power")


def reached(root: Node) -> Iterator[Node]:
    """The nodes that a few steps of arithmetic lead to from `root`, nearest first."""
    seen, level = {root}, [root]
    for _ in range(_DEPTH + 1):
        yield from level
        below = [each for node in level if is_arithmetic(node) for each in _operands(node)]
        level = [node for node in dict.fromkeys(below) if node not in seen]
        seen.update(level)


def _operands(node: Node) -> list[Node]:
    """A power of -1/2 counts as a quotient by a root."""
    if node.op is Op.COMPOSITE and abs(node.attrs["exponent"]) == 0.5:
        return [Tensor(node.operands[0]).sqrt().node]
    return list(map(unexpanded, node.operands))


def polynomial(node: Node, variables: Collection[Node], depth: int = _DEPTH) -> Polynomial:
    """`node` in terms of `variables`. Any part that has none of them is one more factor."""
    node = unexpanded(node)
    whole = {monomial(node): 1.0}
    if node in variables:
        return whole
    if (value := number(node)) is not None:
        return {ONE: value}
    if not (depth and is_arithmetic(node)):
        return whole
    parts = [polynomial(each, variables, depth - 1) for each in _operands(node)]
    result = _combined(node, parts)
    if result is None or len(result) > _MOST_TERMS:
        return whole
    return result if any(f in variables for term in result for f, _ in term) else whole


def _combined(node: Node, parts: list[Polynomial]) -> Polynomial | None:
    left, right = parts[0], parts[-1]
    if node.op is Op.ADD:
        return {term: left.get(term, 0) + right.get(term, 0) for term in left | right}
    if node.op is Op.MUL:
        return _product(left, right)
    if node.op is Op.DIVF:
        return _quotient(left, right)
    match node.attrs["exponent"]:
        case 0.5:
            return left
        case -0.5 | -1:
            return _quotient({ONE: 1}, left)
        case 2:
            return _product(left, left)
        case 3:
            return _product(_product(left, left), left)
    return None


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for first, a in left.items():
        for second, b in right.items():
            exponents = Counter(dict(first))
            exponents.update(dict(second))
            term = frozenset(exponents.items())
            result[term] = result.get(term, 0) + a * b
    return result


def _quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    (term, coefficient), *others = divisor.items()
    if others or not coefficient:
        return None
    return _product(dividend, {frozenset((f, -n) for f, n in term): 1 / coefficient})


def is_close(found: Polynomial, wanted: Polynomial, dtype: DType) -> bool:
    """Whether the coefficients differ by no more than the rounding of a few constants."""
    return found.keys() == wanted.keys() and all(
        math.isclose(found[term], wanted[term], rel_tol=_ROUNDING[dtype]) for term in wanted
    )
