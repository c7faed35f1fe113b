"""Finds the layers of a program that multiply by a constant matrix, or look up its rows."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from typing import Literal, NamedTuple

from shapewright import dims
from shapewright.ir.arrays import Array
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType, Node, Op, composite_name, post_order
from shapewright.ir.passes import expand_composites
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
from shapewright.weights.files import widen

Kind = Literal["linear", "conv", "embedding"]

# These are made of `linear` layers.
_OPENED = ("lstm", "gru")


class Layer(NamedTuple):
    node: Node
    kind: Kind
    x: Node
    weight: Node
    """It depends on no input, and has a row for each output channel or each id."""
    bias: Node | None = None
    name: str = ""
    """The state key of its weight, with a number if parts of that weight serve several layers."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size for size in self.weight.shape if isinstance(size, int))

    @property
    def depth(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def channel_axis(self) -> int:
        return 1 if self.kind == "conv" else -1

    def weight_values(self, state: Mapping[str, Array]) -> Array:
        """In float32. The weight is not copied if it is that already."""
        return _evaluated(self.weight, state)


def with_layers_in_view(program: Program) -> Program:
    nodes = post_order(program.roots)
    names = {node.attrs["name"] for node in nodes if node.op is Op.COMPOSITE}
    if names.isdisjoint(_OPENED):
        return program
    return expand_composites(program, {*names, "linear"} - {*_OPENED})


def find_layers(program: Program) -> list[Layer]:
    """In running order."""
    constant: set[Node] = set()
    names: dict[Node, str] = {}
    layers = []
    for node in post_order(program.roots):
        is_fixed = all(isinstance(size, int) for size in node.shape) and not node.free
        if is_fixed and node.op not in (Op.INPUT, Op.SIZE) and constant.issuperset(node.operands):
            constant.add(node)
        elif (layer := _as_layer(node, constant)) and layer.weight.dtype is DType.F32:
            sources = [each for each in post_order([layer.weight]) if each.op is Op.WEIGHT]
            if source := max(sources, key=size_of, default=None):
                if layer.weight not in names:
                    names[layer.weight] = _unused(source.attrs["name"], {*names.values()})
                layers.append(layer._replace(name=names[layer.weight]))
    return layers


def size_of(node: Node) -> int:
    return dims.typical(dims.product(node.shape))


def _as_layer(node: Node, constant: Container[Node]) -> Layer | None:
    name = composite_name(node)
    match node.operands:
        case x, weight, *bias if name in ("linear", "conv") and weight in constant:
            kind: Kind = "conv" if name == "conv" else "linear"
            return Layer(node, kind, x, weight, next(iter(bias), None))
        case x, matrix if name == "matmul" and x.shape[:-1] == node.shape[:-1]:
            while len(matrix.shape) > 2 and _only_adds_a_batch(matrix):
                matrix = matrix.operands[0]
            if len(matrix.shape) == 2 and matrix in constant:
                return Layer(node, "linear", x, Tensor(matrix).transpose(0, 1).node)
        case table, ids if node.op is Op.GATHER and len(table.shape) == 2 and table in constant:
            return Layer(node, "embedding", ids, table)
    return None


def _only_adds_a_batch(node: Node) -> bool:
    return node.op in (Op.EXPAND, Op.RESHAPE) and node.operands[0].shape[-2:] == node.shape[-2:]


def _unused(name: str, taken: set[str]) -> str:
    candidates = (f"{name}.{number}" if number else name for number in range(len(taken) + 1))
    return next(each for each in candidates if each not in taken)


def _evaluated(node: Node, state: Mapping[str, Array]) -> Array:
    if node.op is Op.WEIGHT:
        return widen(state[node.attrs["name"]])
    if node.op is Op.PERMUTE:
        return _evaluated(node.operands[0], state).transpose(node.attrs["order"])
    program = Program({}, {"weight": node})
    arrays = {
        key: widen(state[key]) if each.dtype is DType.F32 else state[key]
        for key, each in program.weights.items()
    }
    return interpret(program, arrays)["weight"]
