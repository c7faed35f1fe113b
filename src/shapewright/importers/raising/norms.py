"""Layer norm and RMS norm along the last axis, found from the root that they divide by."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from shapewright.importers.raising.polynomials import (
    Polynomial,
    is_arithmetic,
    is_close,
    monomial,
    number,
    polynomial,
    reached,
)
from shapewright.ir.composites.normalization import layer_norm, rms_norm
from shapewright.ir.nodes import Node, Op, composite_name
from shapewright.ir.tensor import Tensor


class _Spread(NamedTuple):
    """A mean square of `x`, about `mean` or else about 0."""

    x: Node
    mean: Node | None


def raised_norm(root: Node) -> Node | None:
    if not (is_arithmetic(root) and root.shape):
        return None
    for length in reached(root):
        if length.op is not Op.SQRTF or (total := length.operands[0]).op is not Op.ADD:
            continue
        for variance, small in (total.operands, total.operands[::-1]):
            if (eps := number(small)) is not None:
                for spread in _spreads(variance):
                    if found := _norm(root, spread, length, eps):
                        return found
    return None


def _norm(root: Node, spread: _Spread, length: Node, eps: float) -> Node | None:
    """If `root` is `(x - mean) / length * weight + bias`, with or without the last two."""
    x, mean = spread
    kept = (*x.shape[:-1], 1)
    if x.shape != root.shape or length.shape != kept or (mean and mean.shape != kept):
        return None
    variables = {x, length, mean or x}
    terms = polynomial(root, variables)
    others = [{factor for factor, _ in term} - variables for term in terms]
    pairs = list(zip(terms, others, strict=True))
    gains = {f for term, rest in pairs if (x, 1) in term for f in rest}
    shifts = {f for term, rest in pairs if len(term) == 1 for f in rest}
    wanted: Polynomial = {monomial(x, (length, -1), *gains): 1}
    if mean:
        wanted |= {monomial(mean, (length, -1), *gains): -1} | {monomial(f): 1 for f in shifts}
    along = (*[1] * (len(x.shape) - 1), x.shape[-1])
    are_vectors = all(each.shape == along for each in gains | shifts)
    if len(gains) > 1 or len(shifts) > 1 or not are_vectors or not is_close(terms, wanted, x.dtype):
        return None
    weight, bias = (Tensor(*each).flatten() if each else None for each in (gains, shifts))
    if mean:
        return layer_norm(Tensor(x), weight, bias, eps=eps).node
    return rms_norm(Tensor(x), weight, eps=eps).node


def _spreads(variance: Node) -> Iterator[_Spread]:
    """The ways to read `variance`, centred ones first."""
    if (squares := _averaged(variance)) is not None:
        for base in _roots(squares):
            for mean, x in _means(base):
                difference = {monomial(x): 1.0, monomial(mean): -1.0}
                if is_close(polynomial(base, [x, mean]), difference, x.dtype):
                    yield _Spread(x, mean)
            yield _Spread(base, None)
        return
    # Flax and Keras subtract the squared mean from the mean square, and keep that from below 0.
    shape, variance = variance.shape, _unreshaped(variance)
    if variance.op is Op.MAX and (values := list(map(number, variance.operands))).count(0) == 1:
        variance = variance.operands[1 - values.index(0)]
    means = [pair for pair in _means(variance) if pair[0].shape == variance.shape]
    for mean, x in means:
        for second, squares in means:
            difference = {monomial(second): 1.0, monomial((mean, 2)): -1.0}
            terms = polynomial(variance, [mean, second])
            if is_close(terms, difference, x.dtype) and x in _roots(squares):
                yield _Spread(x, Tensor(mean).reshape(shape).node)


def _roots(squares: Node) -> Iterator[Node]:
    """What `squares` is the square of."""
    if is_arithmetic(squares):
        base = squares.operands[0]
        if polynomial(squares, [base]) == {monomial((base, 2)): 1}:
            yield base


def _means(root: Node) -> Iterator[tuple[Node, Node]]:
    """The means that `root` is computed from, each with what it is the mean of."""
    return ((each, x) for each in reached(root) if (x := _averaged(each)) is not None)


def _averaged(node: Node) -> Node | None:
    """The tensor whose mean along the last axis `node` is, in whatever shape."""
    source = _unreshaped(node)
    if composite_name(source) == "mean":
        (x,) = source.operands
        is_mean = [Tensor(x).axis(axis) for axis in source.attrs["axes"]] == [len(x.shape) - 1]
        return x if is_mean else None
    if source.op not in (Op.MUL, Op.DIVF):
        return None
    for operand in source.operands:
        total = _unreshaped(operand)
        if total.op is Op.REDUCE and (total.attrs["op"], total.attrs["pop"]) == (Op.ADD, 1):
            x = Tensor(total.operands[0]).moveaxis(0, -1).node
            if isinstance(count := x.shape[-1], int):
                terms = polynomial(source, [operand])
                return x if is_close(terms, {monomial(operand): 1 / count}, x.dtype) else None
    return None


def _unreshaped(node: Node) -> Node:
    return node.operands[0] if node.op is Op.RESHAPE else node
