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
from shapewright.ir.composites.normalization import batch_norm
from shapewright.ir.composites.spatial import per_channel
from shapewright.ir.nodes import DType, Node, Op, composite_name, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, full
from shapewright.module import Module
from shapewright.quantization import integers, products
from shapewright.quantization.activations import Activations, by_calibration, by_sample
from shapewright.quantization.choices import Quantized
from shapewright.quantization.layers import Layer, find_layers
from shapewright.quantization.rounding import BLOCK
from shapewright.quantization.schemes import Scheme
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
        self._sums: dict[Node, tuple[Tensor, Tensor, Tensor]] = {}
        """Convolutions, as their sums with a scale and a shift."""
        self._calibrated: dict[Node, Activations] = {}
        self._smoothing: dict[int, int] = {}
        self._stems = {
            key[:end] for key in program.weights for end, each in enumerate(key) if each == "."
        }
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
        if composite_name(node) == "batch_norm" and (folded := self._folded_norm(node)) is not None:
            return folded.node
        operand = self._residual if node.op is Op.ADD else self.replaced.__getitem__
        return build.rebuild(node, list(map(operand, node.operands)))

    def _layer(self, layer: Layer, quantized: Quantized) -> Tensor:
        x, stem = Tensor(self.replaced[layer.x]), self._unused(layer.name)
        if layer.kind == "embedding":
            rows = quantized.weight.declare(stem, self.state, x)
            return self._divided(rows.values().slice(-1, 0, layer.shape[1]), quantized.factors)
        x = self._divided(x, quantized.factors)
        weight = quantized.weight.declare(stem, self.state)
        bias = Tensor(self.replaced[layer.bias]) if layer.bias else None
        if layer.kind == "conv":
            kernel, options = layer.shape[2:], arguments(layer.node)[1]
            sums, scale = products.conv_sums(self._image(layer), weight, kernel, **options)
            shift = per_channel(full(layer.shape[:1], 0.0) if bias is None else bias, sums)
            return self._scaled(layer.node, sums, scale, shift[None])
        if quantized.scheme.activations == "row":
            product = products.linear_by_rows(x, weight)
        else:
            blocks, columns = (dims.typical(t.shape[1]) for t in (weight.scales, weight.codes))
            block = columns // blocks if blocks > 1 or columns % BLOCK else BLOCK
            product = products.linear_by_blocks(x, weight, block)
        return product if bias is None else product + bias

    def _unused(self, stem: str) -> str:
        """A start for new state keys, which none of the float program's has."""
        return self._unused(f"{stem}.quantized") if stem in self._stems else stem

    def _scaled(self, node: Node, sums: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        self._sums[node] = sums, scale, shift
        return sums * scale + shift

    def _folded_norm(self, norm: Node) -> Tensor | None:
        """After a shallow convolution, each instruction of the epilogue counts."""
        (x, *given), options = arguments(norm)
        assert x is not None
        mean, variance, gain, bias = (
            None if each is None else Tensor(self.replaced[each.node])
            for each in [*given, *[None] * 4][:4]
        )
        if mean is None or x.node not in self._sums or not self._has_one_use(x.node):
            return None
        sums, scale, shift = self._sums[x.node]
        scale = batch_norm(scale, full(mean.shape, 0.0), variance, gain, **options)
        return self._scaled(
            norm, sums, scale, batch_norm(shift, mean, variance, gain, bias, **options)
        )

    def _divided(self, x: Tensor, factors: Array | None) -> Tensor:
        if factors is None:
            return x
        number = self._smoothing.setdefault(id(factors), len(self._smoothing))
        return x * declare(f"{self._unused('smoothing')}.{number}", 1 / factors, self.state)

    def _image(self, layer: Layer) -> Activations:
        """The convolutions of one tensor share its codes."""
        x, seen = layer.x, self._layers[layer.node][1].seen
        if seen is None:
            return by_sample(Tensor(self.replaced[x]), not _is_never_negative(x))
        if x not in self._calibrated:
            (step, zero), key = seen.best_grid(), f"{self._unused('input')}.{len(self._calibrated)}"
            scale = declare(f"{key}.scale", np.array(step, np.float32), self.state)
            point = declare(f"{key}.zero", np.array(zero, np.int32), self.state) if zero else None
            codes = self._codes(x, scale, point, is_only_use=self._is_only_in_bytes(x))
            self._calibrated[x] = Activations(codes, scale, point)
        return self._calibrated[x]

    def _codes(self, x: Node, scale: Tensor, zero: Tensor | None, *, is_only_use: bool) -> Tensor:
        """Rounding keeps order, so it can come before a pool. Its clamp does a ReLU's work."""
        name = composite_name(x) if is_only_use else None
        if name == "max_pool" or (name == "relu" and zero is None):
            source = x.operands[0]
            codes = self._codes(source, scale, zero, is_only_use=self._has_one_use(source))
            return codes if name == "relu" else integers.max_pooled(codes, **arguments(x)[1])
        return by_calibration(Tensor(self.replaced[x]), scale, zero).codes

    def _residual(self, x: Node) -> Node:
        if not self._is_only_in_bytes(x):
            return self.replaced[x]
        layer = next(self._layers[user][0] for user in self._users[x] if user in self._layers)
        codes, scale, zero = self._image(layer)
        return (integers.Codes(codes, zero).centred().cast(DType.F32) * scale).node

    def _is_only_in_bytes(self, x: Node) -> bool:
        """A tensor that is only convolved and added to is never stored as floats."""
        others = [self._layers.get(user) for user in self._users[x] if user.op is not Op.ADD]
        are_calibrated = all(
            each and each[0].x is x and each[1].scheme.activations == "calibration"
            for each in others
        )
        return bool(others) and are_calibrated and x not in self._outputs

    def _has_one_use(self, x: Node) -> bool:
        return len(self._users[x]) == 1 and x not in self._outputs


def _is_never_negative(node: Node) -> bool:
    name = composite_name(node)
    if name in ("max_pool", "avg_pool") or node.op is Op.CONCAT:
        return all(map(_is_never_negative, node.operands))
    return name in ("relu", "sigmoid") or (name == "clamp" and node.attrs["low"] >= 0)
