"""Computes pure values from their operands."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.interpreter.elementwise import function_of
from shapewright.ir.interpreter.folding import BATCH_ELEMENTS, Deferred, compact, fold
from shapewright.ir.limits import Limits
from shapewright.ir.nodes import ELEMENTWISE, Node, Op
from shapewright.ir.scans import Scan

_COPYING = frozenset({Op.PAD, Op.STACK, Op.CONCAT, Op.GATHER, Op.REDUCE, Op.IOTA})


class Values:
    """The array of each node that has been computed. Arrays may be views, so none is written to."""

    def __init__(self, arguments: Mapping[str, Array], limits: Limits) -> None:
        self.arguments = arguments
        self.limits = limits
        self.known: dict[Node, Any] = {}

    def __getitem__(self, node: Node) -> Any:
        value = self.known[node]
        if isinstance(value, Deferred):
            self._reserve(node, value.distinct_elements)
            value = self.known[node] = value.compute()
        return value

    def copy_of(self, node: Node) -> Array:
        """A known node's value as a new, contiguous array."""
        self._reserve(node, math.prod(_shape(node)))
        return np.array(self[node], order="C")

    def compute(self, node: Node) -> None:
        """Compute a node whose operands are known. A scan needs only its inputs."""
        if node.op in ELEMENTWISE:
            self.known[node] = self._elementwise(node)
            return
        if node.op in _COPYING:
            self._reserve(node, math.prod(_shape(node)))
        self.known[node] = self._arrange(node)

    def _reserve(self, node: Node, elements: int) -> None:
        self.limits.check("memory_bytes", elements * node.dtype.itemsize, f"a {node.op.value}")

    def _elementwise(self, node: Node) -> Any:
        arguments = [self[operand] for operand in node.operands]
        if not node.shape or arguments[0].size <= BATCH_ELEMENTS:
            return function_of(node)(*arguments)
        result = Deferred(function_of(node), tuple(arguments))
        grows = result.distinct_elements > max(compact(each).size for each in arguments)
        return result if grows else result.compute()

    def _arrange(self, node: Node) -> Any:
        attrs, shape = node.attrs, _shape(node)
        match node.op:
            case Op.CONST:
                return NUMPY_DTYPES[node.dtype].type(attrs["value"])
            case Op.INPUT | Op.WEIGHT:
                return self.arguments[attrs["name"]]
            case Op.IOTA:
                return np.arange(shape[0], dtype=np.int64)
            case Op.SCAN:
                return self._scan(node)
            case Op.RESULT:
                return self.known[node.operands[0]][attrs["index"]]
            case Op.REDUCE:
                return fold(self.known[node.operands[0]], **attrs)
            case Op.PERMUTE:
                return self._moved(node, lambda x: x.transpose(attrs["order"]))
            case Op.RESHAPE if _long_axes(node) == _long_axes(node.operands[0]):
                return self._moved(node, lambda x: x.reshape(shape))
        x, *others = (self[operand] for operand in node.operands)
        match node.op:
            case Op.STAGE:
                return x
            case Op.RESHAPE:
                if any(x.strides):
                    self._reserve(node, x.size)
                return x.reshape(shape)
            case Op.EXPAND:
                return np.broadcast_to(x, shape)
            case Op.PAD:
                padded = np.full(shape, attrs["value"], x.dtype)
                padded[_box((before for before, _ in attrs["pads"]), x.shape)] = x
                return padded
            case Op.SHRINK:
                return x[_box(others, shape)]
            case Op.INDEX:
                return x[tuple(map(int, others))]
            case Op.STACK:
                return np.array([x, *others], x.dtype)
            case Op.CONCAT:
                return np.concatenate([x, *others], attrs["axis"])
            case Op.FLIP:
                return np.flip(x, attrs["axis"])
            case Op.WINDOW:
                return _window(x, **attrs)
            case Op.GATHER:
                return _gather(x, *others)
        raise ShapewrightError("E_UIR_CALL", f"a {node.op.value} has no value here")

    def _moved(self, node: Node, move: Any) -> Any:
        value = self.known[node.operands[0]]
        return value.moved(move) if isinstance(value, Deferred) else move(value)

    def _scan(self, node: Node) -> tuple[Array, ...]:
        scan, inner = Scan.of(node), Values(self.arguments, self.limits)
        inner.known = {each: self.known[each] for each in scan.inputs}
        inner.known |= {carry: self[carry.operands[0]] for carry in scan.updates}
        computed = [each for each in scan.body if each.op not in (Op.STEP, Op.CARRY)]
        length, stacks = cast(int, scan.length), []
        for each in scan.emitted:
            size = length * math.prod(_shape(each)) * each.dtype.itemsize
            self.limits.check("memory_bytes", size, "a scan")
            stacks.append(np.empty((length, *_shape(each)), NUMPY_DTYPES[each.dtype]))
        for position in range(length):
            inner.known[scan.step] = np.int64(position)
            for each in computed:
                inner.compute(each)
            for stack, each in zip(stacks, scan.emitted, strict=True):
                stack[position] = inner[each]
            inner.known |= {carry: inner[following] for carry, following in scan.updates.items()}
        return (*stacks, *(inner[carry] for carry in scan.updates))


def _shape(node: Node) -> tuple[int, ...]:
    return cast(tuple[int, ...], node.shape)


def _long_axes(node: Node) -> list[int]:
    return [size for size in _shape(node) if size != 1]


def _box(starts: Iterable[int], sizes: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(int(at), int(at) + size) for at, size in zip(starts, sizes, strict=True))


def _window(x: Array, axis: int, size: int, stride: int, dilation: int) -> Array:
    windows: Array = sliding_window_view(x, (size - 1) * dilation + 1, axis)
    return windows[(slice(None),) * axis + (slice(None, None, stride),)][..., ::dilation]


def _gather(table: Array, indices: Array) -> Any:
    indices = np.asarray(indices)
    outside = indices[(indices < 0) | (indices >= len(table))]
    if outside.size:
        message = f"index {outside[0]} is outside a table of {len(table)} rows"
        raise ShapewrightError("E_RUNTIME", message)
    return table[indices]
