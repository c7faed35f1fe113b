"""Attention: the softmax of a product that is scaled, shifted and masked, times values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from shapewright.dims import at_most
from shapewright.importers.floats import is_nan
from shapewright.importers.raising.polynomials import number, unexpanded
from shapewright.importers.raising.triangles import Triangle
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.composites.attention import attention
from shapewright.ir.nodes import DType, Node, Op, composite_name
from shapewright.ir.tensor import Tensor, broadcast_shapes, scalar, where

_Triangles = Callable[[Node], Triangle | None]

_DEPTH = 8
_SWAMPING = {DType.F32: -1e30, DType.F64: -1e40}
"""Any score is lost in rounding beside these, so that adding one is the same as putting it in."""


class _Scores(NamedTuple):
    """`q @ keys * scale + bias`."""

    q: Tensor
    keys: Tensor
    scale: float
    bias: Tensor | None = None


def raised_attention(root: Node, uses: Mapping[Node, int], triangle: _Triangles) -> Node | None:
    """`uses` counts each node's users, for probabilities that others need must be kept."""
    if root.dtype not in _SWAMPING or composite_name(root) not in ("matmul", "einsum"):
        return None
    if len(root.operands) != 2 or not 2 <= len(root.shape) <= 4:
        return None
    given = root.operands[0]
    softmax = given.operands[2] if given.op is Op.WHERE else given
    if composite_name(softmax) != "softmax" or uses.get(given) != 1:
        return None
    # PyTorch spells out that a query with no key gives zeros.
    probabilities, is_guarded = Tensor(softmax), softmax is not given
    if is_guarded and given is not where(is_nan(probabilities), 0, probabilities).node:
        return None
    if probabilities.axis(softmax.attrs["axis"]) != probabilities.rank - 1:
        return None
    scores, weighing = _scores(softmax.operands[0], _DEPTH), _values(root)
    if scores is None or weighing is None or scores.q.rank > 4:
        return None
    values, order = weighing
    batch = probabilities.shape[:-2]
    if not batch == scores.q.shape[:-2] == broadcast_shapes(batch, values.shape[:-2]):
        return None
    q, k, v = (
        _with_heads(x.expand(*batch, *x.shape[-2:])) for x in (scores.q, scores.keys, values)
    )
    k, bias, mask, is_causal = k.transpose(2, 3), scores.bias, None, False
    if bias is not None:
        bias = _with_heads(bias.reshape(*[1] * (probabilities.rank - bias.rank), *bias.shape))
        if _is_causal(bias, q, k, triangle):
            bias, is_causal = None, True
        elif is_guarded:
            bias, mask = without_infinity(bias)
    if (shared_keys := unrepeated(k)) is not None and (shared := unrepeated(v)) is not None:
        k, v = (shared_keys, shared) if shared_keys.shape[1] == shared.shape[1] else (k, v)
    result = attention(q, k, v, bias, mask, scale=scores.scale, causal=is_causal)
    return result.reshape(*batch, *result.shape[2:]).permute(order).node


def without_infinity(bias: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """A bias and a mask for it. Only by the mask does a query that has no key give zeros."""
    source = bias.node.operands[0] if bias.node.op is Op.RESHAPE else bias.node
    if source.op is Op.WHERE:
        chosen, otherwise = map(number, source.operands[1:])
        condition = Tensor(source.operands[0]).reshape(bias.shape)
        if {chosen, otherwise} == {0, -math.inf}:
            return None, condition if chosen == 0 else ~condition
        if not {chosen, otherwise} & {None, -math.inf}:
            return bias, None
    is_barred = bias < float(np.finfo(NUMPY_DTYPES[bias.dtype]).min)
    return where(is_barred, 0, bias), ~is_barred


def _is_causal(bias: Tensor, q: Tensor, k: Tensor, triangle: _Triangles) -> bool:
    """Every query must have a key, so that how the others are shut out makes no difference."""
    queries, keys = q.shape[2], k.shape[2]
    if bias.shape[2:] != (queries, keys) or not at_most(queries, keys):
        return False
    found = triangle(bias.node)
    if found is None or found.diagonal != keys - queries:
        return False
    return found.below == 0 and found.above <= _SWAMPING[bias.dtype]


def _with_heads(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:-2], *[1] * (4 - x.rank), *x.shape[-2:])


def unrepeated(x: Tensor) -> Tensor | None:
    """The heads, if `x` repeats each of them for a group of queries."""
    if x.node.op is not Op.RESHAPE or (repeated := x.node.operands[0]).op is not Op.EXPAND:
        return None
    source = Tensor(repeated.operands[0])
    if source.rank != 5 or source.shape != (x.shape[0], repeated.shape[1], 1, *x.shape[2:]):
        return None
    is_only_for_groups = source.shape == (*repeated.shape[:2], 1, *repeated.shape[3:])
    return source.squeeze(2) if is_only_for_groups else None


def _scores(node: Node, depth: int) -> _Scores | None:
    if composite_name(node) in ("matmul", "einsum"):
        return _products(node)
    if not depth:
        return None
    if node.op is Op.RESHAPE and node.shape[-2:] == node.operands[0].shape[-2:]:
        inner = _scores(node.operands[0], depth - 1)
        return inner and _regrouped(inner, node)
    if node.op in (Op.MUL, Op.DIVF):
        rest, scale = _unscaled(node)
        if rest is node or (inner := _scores(rest, depth - 1)) is None:
            return None
        bias = None if inner.bias is None else inner.bias * scale
        return inner._replace(scale=inner.scale * scale, bias=bias)
    if node.op not in (Op.ADD, Op.WHERE):
        return None
    *condition, first, second = node.operands
    for own, other in ((first, second), (second, first)):
        if (inner := _scores(own, depth - 1)) is None:
            continue
        if not condition:
            added = Tensor(unexpanded(other))
            return inner._replace(bias=added if inner.bias is None else inner.bias + added)
        if (filler := number(other)) is not None and filler <= _SWAMPING[node.dtype]:
            kept = scalar(0, node.dtype) if inner.bias is None else inner.bias
            sides = (kept, filler) if own is first else (filler, kept)
            return inner._replace(bias=where(Tensor(unexpanded(*condition)), *sides))
    return None


def _regrouped(scores: _Scores, view: Node) -> _Scores:
    """With the batch and the heads merged or split as in `view`."""

    def regrouped(x: Tensor) -> Tensor:
        matrix = (1, 1, *x.shape)[-2:]
        return x.expand(*view.operands[0].shape[:-2], *matrix).reshape(*view.shape[:-2], *matrix)

    bias = None if scores.bias is None else regrouped(scores.bias)
    return _Scores(regrouped(scores.q), regrouped(scores.keys), scores.scale, bias)


def _unscaled(node: Node) -> tuple[Node, float]:
    """What `node` is a positive multiple of, and the factor."""
    if node.op in (Op.MUL, Op.DIVF):
        for rest, other in (node.operands, node.operands[::-1])[: 1 + (node.op is Op.MUL)]:
            if (factor := number(other)) is not None and 0 < factor < math.inf:
                return rest, factor if node.op is Op.MUL else 1 / factor
    return node, 1


def _products(node: Node) -> _Scores | None:
    factors = list(map(Tensor, node.operands))
    if composite_name(node) == "einsum":
        terms, result = node.attrs["terms"], node.attrs["result"]
        if len(terms) != 2 or len(result) < 2 or len(summed := set(terms[0]) - set(result)) != 1:
            return None
        pairs = sorted(zip(factors, terms, strict=True), key=lambda pair: result[-1] in pair[1])
        orders = [*result[:-1], *summed], [*result[:-2], *summed, result[-1]]
        arranged = [_arranged(*pair, order) for pair, order in zip(pairs, orders, strict=True)]
        factors = [each for each in arranged if each is not None]
    if len(factors) != 2:
        return None
    (q, of_q), (keys, of_keys) = (_unscaled(each.node) for each in factors)
    return _Scores(Tensor(q).expand(*node.shape[:-2], *q.shape[-2:]), Tensor(keys), of_q * of_keys)


def _values(root: Node) -> tuple[Tensor, list[int]] | None:
    """What the probabilities multiply as matrices, and how `root` permutes that product."""
    values = Tensor(root.operands[1])
    if composite_name(root) == "matmul":
        return values, list(range(len(root.shape)))
    (weights, term), result = root.attrs["terms"], root.attrs["result"]
    product = [*weights[:-1], *(letter for letter in result if letter not in weights)]
    if len(product) != len(weights) or set(product) != set(result):
        return None
    arranged = _arranged(values, term, [*weights[:-2], weights[-1], product[-1]])
    return None if arranged is None else (arranged, list(map(product.index, result)))


def _arranged(x: Tensor, term: str, order: list[str]) -> Tensor | None:
    return x.permute(list(map(term.index, order))) if sorted(term) == sorted(order) else None
