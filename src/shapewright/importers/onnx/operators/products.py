"""Matrix products, and the determinant."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters

from shapewright import tensor
from shapewright.importers.floats import magnitude
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import (
    Value,
    broadcast,
    broadcast_shape,
    conform,
    invalid,
    unstretched,
    unsupported,
)
from shapewright.tensor import DType, Tensor, arange, full, scan_with_carries, where

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def _zeros_if_empty(product: Tensor, *factors: Value) -> Tensor:
    """A sum of no terms is 0."""
    is_empty = any(each.is_empty for each in factors)
    return full(product.shape, 0, product.dtype) if is_empty else product


@operator("MatMul", uint64=True)
def matmul(a: Value, b: Value) -> Tensor:
    if not (a.rank and b.rank):
        raise invalid(f"can't multiply {a} by {b}")
    left = a.tensor.unsqueeze(0) if a.rank == 1 else a.tensor
    right = b.tensor.unsqueeze(1) if b.rank == 1 else b.tensor
    left, right = broadcast(left, right, but_last=2)
    product = left @ conform(right, [*right.shape[:-2], left.shape[-1], None])
    product = product.squeeze(-2) if a.rank == 1 else product
    return _zeros_if_empty(product.squeeze(-1) if b.rank == 1 else product, a, b)


@operator("Gemm", uint64=True, limits="integers with a fractional alpha or beta")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,  # noqa: N803
    transB: int,  # noqa: N803
) -> Tensor:
    if not a.rank or b.rank != 2:
        raise invalid(f"can't multiply {a} by {b}")
    if not a.tensor.dtype.is_float and (alpha % 1 or beta % 1):
        raise unsupported("a fractional alpha or beta for integers")
    rows = a.tensor.transpose(-1, -2) if transA and a.rank > 1 else a.tensor
    if transB:
        product = tensor.linear(rows, conform(b.tensor, [None, rows.shape[-1]]))
    else:
        product = matmul(Value(rows, a.dtype), b)
    product = _zeros_if_empty(product, a, b)
    product = product if alpha == 1 else product * alpha
    if c is None or not beta:
        return product
    product, bias = broadcast(product, c)
    return conform(product + (bias if beta == 1 else bias * beta), product.shape)


@operator("Einsum", uint64=True)
def einsum(*operands: Value, equation: str) -> Tensor:
    terms, result, spare = _parse(equation, operands)
    pairs = [_diagonal(x.tensor, term) for x, term in zip(operands, terms, strict=True)]
    extents = {
        letter: broadcast_shape(*([x.shape[t.index(letter)]] for x, t in pairs if letter in t))[0]
        for letter in dict.fromkeys("".join(terms))
    }
    factors, terms = [], []
    for x, term in pairs:
        # An axis that is broadcast is left out.
        shape = unstretched(Value(x).shape, [extents[letter] for letter in term])
        kept = [a for a, size in zip(term, shape, strict=True) if size != 1]
        x = x.reshape([x.shape[term.index(letter)] for letter in kept])
        factors.append(conform(x, [extents[letter] for letter in kept]))
        terms.append("".join(kept))
    long = "".join(letter for letter in result if letter in "".join(terms))
    if not (long and all(terms)):  # The composite takes no scalars.
        factors, terms = [x.unsqueeze(0) for x in factors], [spare + term for term in terms]
        long = spare + long
    product = tensor.einsum(*factors, terms=tuple(terms), result=long)
    shape = [product.shape[long.index(letter)] if letter in long else 1 for letter in result]
    return _zeros_if_empty(product.reshape(shape), *operands)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[str], str, str]:
    """The operands' terms and the result's, with letters for the ellipsis, and an unused letter."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    misfit = invalid(f"the equation {equation!r:.80} does not fit {', '.join(map(str, operands))}")
    if len(terms) != len(operands) or not all(map(_TERM.fullmatch, [*terms, result])):
        raise misfit
    hidden = [x.rank - len(t.replace("...", "")) for x, t in zip(operands, terms, strict=True)]
    if any(n < 0 or (n and "..." not in t) for n, t in zip(hidden, terms, strict=True)):
        raise misfit
    unused = "".join(letter for letter in ascii_letters if letter not in equation)
    if len(unused) <= max(hidden):
        raise unsupported(f"an equation of {len(ascii_letters)} axes or more")
    ellipsis = unused[: max(hidden)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    terms = [
        t.replace("...", ellipsis[len(ellipsis) - n :]) for n, t in zip(hidden, terms, strict=True)
    ]
    result = result.replace("...", ellipsis)
    if len(set(result)) < len(result) or not set(result) <= set("".join(terms)):
        raise misfit
    return terms, result, unused[-1]


def _diagonal(x: Tensor, term: str) -> tuple[Tensor, str]:
    """The elements at which axes with one letter have one index, and their term."""
    for letter in term:
        while term.count(letter) > 1:
            first, last = term.index(letter), term.rindex(letter)
            others = [axis for axis in range(x.rank) if axis not in (first, last)]
            extent = x.shape[first]
            square = conform(
                x.permute(first, last, *others), [extent, extent, *[None] * len(others)]
            )
            x = square.flatten(0, 1).gather(arange(extent) * (extent + 1))
            term = letter + "".join(term[axis] for axis in others)
    return x, term


@operator("Det")
def det(x: Value) -> Tensor:
    """Gaussian elimination with partial pivoting, in f64."""
    if x.rank < 2:
        raise invalid(f"it needs square matrices, not {x}")
    *batch, order, _ = x.tensor.shape
    square = conform(x.tensor, [*batch, order, order])
    if x.is_empty:
        return full(batch, 1, square.dtype)
    rows = arange(order).unsqueeze(1)

    def step(state: list[Tensor], _: list[Tensor], at: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        matrix, product = state
        sizes = where(rows < at, -1, magnitude(matrix[:, :, at, None]))
        chosen = tensor.argmax(sizes, axis=1).unsqueeze(1)
        is_chosen = tensor.equal(rows, chosen)
        pivot_row = where(is_chosen, matrix, 0).sum(1, keepdim=True)
        swapped = where(is_chosen, matrix[:, at, None], matrix)
        pivot = pivot_row[:, :, at, None]
        factors = where(pivot.cast(DType.BOOL), swapped[:, :, at, None] / pivot, 0)
        return [swapped - factors * pivot_row, product * where(chosen > at, -pivot, pivot)], []

    matrices = square.cast(DType.F64).reshape(math.prod(batch), order, order)
    start = [matrices, full((matrices.shape[0], 1, 1), 1, DType.F64)]
    (_, product), _ = scan_with_carries(step, start, length=order)
    return product.reshape(batch)
