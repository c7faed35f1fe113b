"""Puts quantised layers in the place of a module's float ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shapewright import dims
from shapewright.diagnostics import ShapewrightError
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.composites import arguments
from shapewright.ir.composites.spatial import per_channel
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
from shapewright.module import Module
from shapewright.quantization import products
from shapewright.quantization.activations import Activations, by_calibration, by_magnitude
from shapewright.quantization.choices import Quantized
from shapewright.quantization.layers import Layer, find_layers
from shapewright.quantization.rounding import BLOCK
from shapewright.quantization.schemes import Scheme, calibrated_step
from shapewright.quantization.weights import StoredWeight, declare

Rewritten = tuple[Module, dict[str, Array]]


def with_quantized_weights(
    module: Module, state: Mapping[str, Array], weights: Mapping[str, StoredWeight]
) -> Rewritten:
    """The module with weights that were quantised elsewhere, by state key, and its new state.

    Each must be the matrix of linear layers or embeddings, and `state` need not have it.
    """
    chosen = {
        layer: Quantized(Scheme(weight.bits, True, "block"), weight)
        for layer in find_layers(module.program)
        if (weight := weights.get(layer.name))
        and layer.kind != "conv"
        and layer.weight.op is Op.WEIGHT
    }
    return rewritten(module, module.program, state, chosen)


def rewritten(
    module: Module,
    program: Program,
    state: Mapping[str, Array],
    chosen: Mapping[Layer, Quantized],
) -> Rewritten:
    """`program` is the module's, with its layers in view. Nothing in the result is trainable."""
    rewriter = _Rewriter(program, chosen)
    program = program.with_nodes(rewriter.replaced)
    arrays = {**state, **rewriter.state}
    if missing := sorted(program.weights.keys() - arrays.keys()):
        message = f"{missing[0]} is quantised, but the network does more than multiply by it"
        raise ShapewrightError("E_WEIGHTS", message)
    made = Module.of(program, frozen=program.weights)
    return replace(made, signature=module.signature), {key: arrays[key] for key in made.state}


class _Rewriter:
    def __init__(self, program: Program, chosen: Mapping[Layer, Quantized]) -> None:
        self.state: dict[str, Array] = {}
        self.replaced: dict[Node, Node] = {}
        self._layers = {layer.node: (layer, each) for layer, each in chosen.items()}
        self._calibrated: dict[Node, Activations] = {}
        order = post_order(program.roots)
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in order:
            for operand in node.operands:
                self._users[operand].append(node)
        self._outputs = {*program.outputs.values()}
        for node in order:
            self.replaced[node] = self._node(node)

    def _node(self, node: Node) -> Node:
        if node in self._layers:
            return self._layer(*self._layers[node]).node
        operand = self._residual if node.op is Op.ADD else self.replaced.__getitem__
        return build.rebuild(node, list(map(operand, node.operands)))

    def _layer(self, layer: Layer, quantized: Quantized) -> Tensor:
        x = Tensor(self.replaced[layer.x])
        if layer.kind == "embedding":
            rows = quantized.weight.declare(layer.name, self.state, x)
            return rows.values().slice(-1, 0, layer.shape[1])
        weight = quantized.weight.declare(layer.name, self.state)
        bias = Tensor(self.replaced[layer.bias]) if layer.bias else None
        if layer.kind == "conv":
            kernel, options = layer.shape[2:], arguments(layer.node)[1]
            sums, scale = products.conv_sums(self._image(layer), weight, kernel, **options)
            return sums * scale if bias is None else sums * scale + per_channel(bias, sums)
        if quantized.scheme.activations == "row":
            product = products.linear_by_rows(x, weight)
        else:
            blocks, columns = (dims.typical(t.shape[1]) for t in (weight.scales, weight.codes))
            block = columns // blocks if blocks > 1 or columns % BLOCK else BLOCK
            product = products.linear_by_blocks(x, weight, block)
        return product if bias is None else product + bias

    def _image(self, layer: Layer) -> Activations:
        """The convolutions of one tensor share its codes."""
        x, seen = Tensor(self.replaced[layer.x]), self._layers[layer.node][1].seen
        if seen is None:
            return by_magnitude(x, range(1, x.rank), not _is_never_negative(layer.x))
        if layer.x not in self._calibrated:
            step = np.array(calibrated_step(seen), np.float32)
            scale = declare(f"input_scale.{len(self._calibrated)}", step, self.state)
            self._calibrated[layer.x] = by_calibration(x, scale, seen.is_signed)
        return self._calibrated[layer.x]

    def _residual(self, x: Node) -> Node:
        """A tensor that is only convolved and added to is never stored as floats."""
        others = [user for user in self._users[x] if user.op is not Op.ADD]
        found = [self._layers[user] for user in others if user in self._layers]
        is_shared = all(each.scheme.activations == "calibration" for _, each in found)
        if x in self._outputs or not found or len(found) < len(others) or not is_shared:
            return self.replaced[x]
        codes, scale, _ = self._image(found[0][0])
        return (codes.cast(DType.F32) * scale).node


def _is_never_negative(node: Node) -> bool:
    name = node.attrs["name"] if node.op is Op.COMPOSITE else None
    if name in ("max_pool", "avg_pool") or node.op is Op.CONCAT:
        return all(map(_is_never_negative, node.operands))
    return name in ("relu", "sigmoid") or (name == "clamp" and node.attrs["low"] >= 0)
