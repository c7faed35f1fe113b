"""Low-rank adaptation: a frozen weight `W` acts as `W + alpha / rank * B @ A`."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.diagnostics.numbers import checked_number
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.composites.activations import dropout
from shapewright.ir.composites.convolution import conv
from shapewright.ir.composites.declaration import arguments
from shapewright.ir.composites.products import linear
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
from shapewright.module import Module, Weight
from shapewright.tensor.training import Training
from shapewright.weights.files import widen
from shapewright.weights.selection import Selection

_MAX_RANK = 2**20  # Far above any width, and low enough that NumPy can size the matrices.


@dataclass(frozen=True)
class LoRA:
    """Adapters for the weights of two or more axes that the globs `targets` choose.

    `alpha` defaults to the rank. `dropout` applies to what the adapters read.
    """

    rank: int = 8
    targets: Sequence[str] = ("*",)
    alpha: float | None = None
    dropout: float = 0.0

    def __post_init__(self) -> None:
        rank = checked_number("rank", self.rank, int, least=1, most=_MAX_RANK)
        alpha = rank if self.alpha is None else self.alpha
        checked = {
            "rank": rank,
            "targets": Selection.of("targets", self.targets).globs,
            "alpha": checked_number("alpha", alpha, float, above=0),
            "dropout": checked_number("dropout", self.dropout, float, least=0, below=1),
        }
        vars(self).update(checked)

    @property
    def scale(self) -> float:
        return (self.alpha or self.rank) / self.rank

    def merge(self, state: Mapping[str, Array], adapters: Mapping[str, Array]) -> dict[str, Array]:
        """`state`, with what `Trainer.adapters` gave added to the weights that it adapts."""
        if not (isinstance(state, Mapping) and isinstance(adapters, Mapping)):
            message = "merge takes the state and the adapters as dicts of arrays"
            raise ShapewrightError("E_ARGUMENT", message, fix="sw.weights.load_state reads a state")
        merged, unused = dict(state), set(adapters)
        for key, weight in state.items():
            if unused.issuperset(names := adapter_keys(key)):
                down, up = (adapters[name] for name in names)
                if (down.shape, up.shape) != _shapes(weight.shape, self.rank):
                    message = f"{names[0]} and {names[1]} do not fit {key} at rank {self.rank}"
                    raise ShapewrightError("E_WEIGHTS", message)
                total = widen(weight) + (up * np.float32(self.scale) @ down).reshape(weight.shape)
                merged |= {tied: total for tied, each in state.items() if each is weight}
                unused -= set(names)
        if unused:
            message = f"the adapter {min(unused)} lacks its other half, or a weight to join"
            raise ShapewrightError("E_WEIGHTS", message)
        return merged


def adapter_keys(key: str) -> tuple[str, str]:
    """Those of `A` and `B`, for the weight with this key."""
    layer = key.removesuffix(".weight")
    return f"{layer}.lora_A.weight", f"{layer}.lora_B.weight"


def adapted(module: Module, lora: LoRA, keys: Collection[str]) -> Module:
    """The module with an adapter on each of these weights."""
    state = dict(module.state)
    for key in keys:
        shapes = _shapes(state[key].shape, lora.rank)
        state |= {
            name: Weight(DType.F32, shape, trainable=True)
            for name, shape in zip(adapter_keys(key), shapes, strict=True)
        }

    def lower(step: Training | None) -> Program:
        return _with_adapters(module.lower(step), lora, keys, step)

    return Module(module.signature, state, lower)


def first_adapters(lora: LoRA, weights: Mapping[str, Array], seed: int | None) -> dict[str, Array]:
    """`A` starts as a linear layer does and `B` as zeros, so at first they change nothing."""
    generator = np.random.default_rng(None if seed is None else [int(seed) % 2**64, 1])
    arrays: dict[str, Array] = {}
    for key, weight in weights.items():
        down, up = _shapes(weight.shape, lora.rank)
        drawn = (generator.random(down, np.float32) * 2 - 1) / math.sqrt(down[1])
        arrays |= zip(adapter_keys(key), (drawn, np.zeros(up, np.float32)), strict=True)
    return arrays


def _shapes(weight: Sequence[object], rank: int) -> tuple[tuple[int, int], tuple[int, int]]:
    rows, *others = (size for size in weight if isinstance(size, int))
    return (rank, math.prod(others)), (rows, rank)


def _with_adapters(
    program: Program, lora: LoRA, keys: Collection[str], step: Training | None
) -> Program:
    """Products go through the thin factors, so the full weight needs no gradient and stays packed.

    Any other use reads the merged weight.
    """
    factors: dict[Node, tuple[Tensor, Tensor]] = {}
    replaced: dict[Node, Node] = {}

    def dropped(x: Tensor) -> Tensor:
        return dropout(x, step.fresh_key(), p=lora.dropout) if step and lora.dropout else x

    for node in post_order(program.roots):
        operands = [replaced[each] for each in node.operands]
        place = int(node.op is not Op.GATHER)
        weight = (
            node.operands[place] if node.op in (Op.GATHER, Op.COMPOSITE) and operands[1:] else None
        )
        change = None
        if node.op is Op.WEIGHT and node.attrs["name"] in keys:
            pairs = zip(
                adapter_keys(node.attrs["name"]), _shapes(node.shape, lora.rank), strict=True
            )
            down, up = (Tensor(build.weight(name, DType.F32, shape)) for name, shape in pairs)
            factors[node] = down, up * lora.scale
            change = (up * lora.scale @ down).reshape(node.shape)
        elif weight in factors:
            x = Tensor(operands[1 - place])
            change = _low_rank_product(
                node, x if node.op is Op.GATHER else dropped(x), *factors[weight]
            )
            if change is not None:
                operands[place] = weight
        rebuilt = build.rebuild(node, operands)
        replaced[node] = rebuilt if change is None else (Tensor(rebuilt) + change).node
    if step:
        step.updates = {
            buffer: Tensor(build.substitute(value.node, replaced))
            for buffer, value in step.updates.items()
        }
    result = program.with_nodes(replaced)
    return replace(result, origins=_inherited(result))


def _low_rank_product(node: Node, x: Tensor, down: Tensor, up: Tensor) -> Tensor | None:
    """What `node` would give for `x` and the weight `up @ down`, if it is a known product."""
    if node.op is Op.GATHER:
        return linear(up.gather(x), down.transpose(0, 1)).reshape(node.shape)
    name, weight = node.attrs["name"], node.operands[1]
    if name == "linear":
        return linear(linear(x, down), up)
    if name == "matmul" and len(weight.shape) == 2:
        return x @ up @ down
    if name == "conv" and node.attrs["groups"] == 1:
        thin = conv(x, down.reshape(-1, *weight.shape[1:]), **arguments(node)[1])
        return linear(thin.moveaxis(1, -1), up).moveaxis(-1, 1)
    return None


def _inherited(program: Program) -> dict[Node, Span]:
    """The origins, where a new node has that of a node that uses it."""
    origins = dict(program.origins)
    for node in reversed(post_order(program.roots)):
        for operand in node.operands if node in origins else ():
            if operand.operands:
                origins.setdefault(operand, origins[node])
    return origins
