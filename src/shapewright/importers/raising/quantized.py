"""Gives the products of a quantised graph to the kernels that multiply bytes.

A graph states them on bytes less a zero point: `codes % 256 - zero % 256`, as integers, or as
floats after a scale. Computed as written, its weights would be float32 from load on.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from shapewright import dims
from shapewright.importers.raising.polynomials import number, unexpanded
from shapewright.importers.raising.triangles import evaluated
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.composites import arguments
from shapewright.ir.composites.convolution import conv
from shapewright.ir.composites.spatial import per_channel
from shapewright.ir.nodes import DType, Node, Op, composite_name, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, maximum, minimum, scalar
from shapewright.quantization import integers
from shapewright.quantization.integers import Codes

_LARGEST_PRODUCT = 255**2
# Quantisers offer weights of this range, whose products cannot saturate `maddubs`.
_REDUCED_RANGE = 64
_COMPUTED = (Op.COMPOSITE, Op.REDUCE)


class _Operand(NamedTuple):
    """`scale * (codes - zero)`. All three have one rank, and the first two are unsigned bytes."""

    codes: Tensor
    zero: Tensor
    scale: Tensor

    def permute(self, order: list[int]) -> _Operand:
        return _Operand(*(each.permute(order) for each in self))

    def is_uniform(self, *axes: int) -> bool:
        """Along these axes, or along all."""
        return all(each.shape[axis] == 1 for each in self[1:] for axis in axes or range(each.rank))


def with_byte_products(program: Program, weights: Mapping[str, Array]) -> Program:
    if not any(map(_is_byte, post_order(program.roots))):
        return program
    return program.with_nodes(build.rewrite(program.roots, _Rule(weights)))


class _Rule:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights = weights
        self._rounded: set[Node] = set()
        """What follows from a product that is no longer rounded as the graph says."""

    def __call__(self, node: Node) -> Node | None:
        found, follows = self._rewritten(node), not self._rounded.isdisjoint(node.operands)
        divisor = self._scale(node.operands[1]) if follows and node.op is Op.DIVF else None
        if divisor is not None:
            # A division would take as long as a shallow product's whole sum.
            found = Tensor(node.operands[0]) * (1 / divisor)
        result = node if found is None else found.node
        if follows or (found is not None and result.dtype.is_float):
            self._rounded.add(result)
        return result

    def _rewritten(self, node: Node) -> Tensor | None:
        name = composite_name(node)
        if name not in ("matmul", "linear", "conv", "max_pool"):
            return None
        if (x := self._operand(node.operands[0])) is None:
            return None
        options = arguments(node)[1]
        if name == "max_pool":
            if not x.is_uniform() or self._scale(x.scale.node) is None:
                return None
            return (integers.max_pooled(x.codes, **options) - x.zero).cast(DType.F32) * x.scale
        if (w := self._operand(node.operands[1])) is None:
            return None
        if name == "conv":
            product = self._conv(x, w, node.dtype, options)
        else:
            product = self._matmul(x, w.permute([1, 0]) if name == "linear" else w, node.dtype)
        if product is None or len(node.operands) == 2:
            return product
        bias = Tensor(node.operands[2])
        return product + (per_channel(bias, product) if name == "conv" else bias)

    def _matmul(self, x: _Operand, w: _Operand, dtype: DType) -> Tensor | None:
        if x.codes.rank < 2 or not (x.is_uniform(-1) and w.is_uniform(-2)):
            return None
        if not _is_exact(x.codes.shape[-1], dtype):
            return None
        sums = integers.matmul_sums(self._unsigned(x), self._signed(w))
        return sums.cast(dtype) * (x.scale * w.scale) if dtype.is_float else sums

    def _conv(
        self, x: _Operand, w: _Operand, dtype: DType, options: dict[str, Any]
    ) -> Tensor | None:
        outputs, inputs, *_ = shape = tuple(map(dims.typical, w.codes.shape))
        depth = math.prod(shape[1:])
        is_uniform = x.is_uniform() and w.is_uniform(*range(1, len(shape)))
        if shape != w.codes.shape or not is_uniform or not _is_exact(depth, dtype):
            return None
        if integers.has_narrow_groups(outputs, inputs, options["groups"]):
            if dtype.is_float or depth * _LARGEST_PRODUCT >= 2**24:
                return None
            factors = ((each.codes - each.zero).cast(DType.F32) for each in (x, w))
            return conv(*factors, **options).cast(dtype)
        sums = integers.conv_sums(self._unsigned(x), self._signed(w), **options)
        return sums.cast(dtype) * (x.scale * w.scale.transpose(0, 1)) if dtype.is_float else sums

    def _unsigned(self, x: _Operand) -> Codes:
        return self._codes(x.codes, x.zero)

    def _signed(self, w: _Operand) -> Codes:
        return self._codes(w.codes - 128, w.zero - 128)

    def _codes(self, values: Tensor, zero: Tensor) -> Codes:
        known = self._constant(zero.node)
        return Codes(values, zero if known is None or known.any() else None)

    def _scale(self, node: Node) -> Tensor | None:
        """The constant that `node` spreads, if it is positive and has a normal reciprocal."""
        source = unexpanded(node)
        known = self._constant(source)
        is_safe = known is not None and ((known > 2.0**-100) & (known < 2.0**100)).all()
        return Tensor(source) if is_safe else None

    def _constant(self, node: Node) -> Array | None:
        """What is found in each call ends the search at its nearest layer or maximum."""
        near = post_order([node], lambda each: () if each.op in _COMPUTED else each.operands)
        is_computed = any(each.op in _COMPUTED for each in near)
        return None if is_computed else evaluated(node, self._weights)

    def _operand(self, node: Node) -> _Operand | None:
        rank = len(node.shape)
        match node.op, node.operands:
            case Op.PERMUTE, (source,) if found := self._operand(source):
                return found.permute(node.attrs["order"])
            case Op.RESHAPE, (source,) if (found := self._operand(source)) and found.is_uniform():
                parameters = (each.reshape([1] * rank) for each in found[1:])
                return _Operand(found.codes.reshape(node.shape), *parameters)
            case Op.MUL, (steps, scale) if steps.op is Op.CAST and node.dtype is DType.F32:
                is_whole = steps.operands[0].dtype is DType.I32
                found = self._operand(steps.operands[0]) if is_whole else None
                return found and found._replace(scale=_of_rank(scale, rank))
            case Op.ADD, (codes, shift) if _is_byte(codes) and _is_negated_byte(shift):
                one = scalar(1.0).reshape([1] * rank)
                return _Operand(self._narrowed(codes), -_of_rank(shift, rank), one)
        return None

    def _narrowed(self, codes: Node) -> Tensor:
        """Stored weights of a reduced range, in a form that proves it."""
        stored = codes
        while stored.op in (Op.MOD, Op.ADD, Op.CAST):
            stored = stored.operands[0]
        if stored.op is Op.WEIGHT and stored.dtype is DType.I8:
            signed, array = Tensor(stored).cast(DType.I32), self._weights[stored.attrs["name"]]
            is_reduced = -_REDUCED_RANGE <= array.min() <= array.max() <= _REDUCED_RANGE
            if is_reduced and ((signed + 128) % 256).node is codes:
                return minimum(maximum(signed, -_REDUCED_RANGE), _REDUCED_RANGE) + 128
        return Tensor(codes)


def _is_byte(node: Node) -> bool:
    return node.op is Op.MOD and node.dtype is DType.I32 and number(node.operands[1]) == 256


def _is_negated_byte(node: Node) -> bool:
    """A zero point must fit a byte too, since an image is padded with it."""
    while node.op in (Op.EXPAND, Op.RESHAPE):
        node = node.operands[0]
    return node.op is Op.MUL and _is_byte(node.operands[0]) and number(node.operands[1]) == -1


def _is_exact(depth: dims.Size, dtype: DType) -> bool:
    """A sum of integers may wrap, as it would anyway. One that stands for floats may not."""
    return isinstance(depth, int) and (not dtype.is_float or depth * _LARGEST_PRODUCT < 2**31)


def _of_rank(spread: Node, rank: int) -> Tensor:
    source = Tensor(unexpanded(spread))
    return source.reshape([1] * (rank - source.rank) + [*source.shape])
