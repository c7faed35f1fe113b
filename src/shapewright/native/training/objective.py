"""A network with its loss, as tensor IR whose changing state is input."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.composites.declaration import final_composite
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, placeholder, where
from shapewright.module import Module
from shapewright.native.training.losses import TARGET, Loss
from shapewright.tensor.training import Training

# The dots keep these names apart from those of a network's own inputs.
KEY, LOSS, OUTPUT = "step.key", "step.loss", "step.output"


@dataclass(frozen=True)
class Objective:
    """`program` takes a batch, the target, the key and then the state that training changes.

    It gives the loss, and the next value of each of `buffers` under that buffer's key.
    """

    program: Program
    parameters: tuple[str, ...]
    """Those that get a gradient, in the order that the backward pass reaches them."""
    buffers: tuple[str, ...]
    sample_sizes: tuple[Size, ...]

    @property
    def changing(self) -> tuple[str, ...]:
        return (*self.buffers, *self.parameters)


def training_objective(module: Module, loss: Loss, output: str) -> Objective:
    step = Training(placeholder(KEY, (), DType.I64))
    program = _with_loss(module.lower(step), loss, output)
    if loss.activation and final_composite(program.outputs[OUTPUT]) == loss.activation:
        warnings.warn(
            f"the network ends in {loss.activation}(), which this loss applies again, so it will "
            f"learn badly; remove the {loss.activation}() and train on the logits",
            stacklevel=5,  # The caller of Trainer, past the wrapper of its constructor.
        )
    value = Tensor(program.outputs[LOSS])
    weights = [node for node in post_order([value.node], _float_operands) if node.op is Op.WEIGHT]
    learnt = [node for node in reversed(weights) if module.state[node.attrs["name"]].trainable]
    parameters = tuple(node.attrs["name"] for node in learnt)
    if not parameters:
        raise ShapewrightError(
            "E_TRAINABILITY",
            "there is nothing to train: no trainable parameter has an effect on the loss",
        )
    updates = {node.attrs["name"]: new.node for node, new in step.updates.items()}
    program = replace(
        program,
        inputs={**program.inputs, KEY: step.key.node},
        outputs={LOSS: _spoilt_by_bad_indices(value).node, **updates},
    )
    program = _with_inputs_for(program, [*step.updates, *learnt])
    return Objective(program, parameters, tuple(updates), tuple(step.sample_sizes))


def evaluation(network: Program, loss: Loss, output: str, changing: Collection[str]) -> Program:
    """The output and the loss of a network in eval mode."""
    program = _with_loss(network, loss, output)
    return _with_inputs_for(program, [n for key, n in program.weights.items() if key in changing])


def chosen_output(module: Module, name: str | None) -> str:
    """The output that the loss reads."""
    names = list(module.signature.outputs)
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names or name is None:
        problem = "several outputs" if name is None else f"no output {name!r:.60}"
        fix = f"name the one that the loss reads with output=; it has {listed(names)}"
        raise ShapewrightError("E_BINDING", f"the network has {problem}", fix=fix)
    if (dtype := module.signature.outputs[name].dtype) is not DType.F32:
        message = f"a loss needs a float32 output, and {name} is {NUMPY_DTYPES[dtype].name}"
        raise ShapewrightError("E_DTYPE", message)
    return name


def _with_loss(program: Program, loss: Loss, name: str) -> Program:
    output = Tensor(program.outputs[name])
    target = loss.target(output.shape)
    return replace(
        program,
        inputs={**program.inputs, TARGET: target.node},
        outputs={OUTPUT: output.node, LOSS: loss.of(output, target).node},
    )


def _float_operands(node: Node) -> list[Node]:
    operands = () if node.op is Op.DETACH else node.operands
    return [each for each in operands if each.dtype.is_float or each.results]


def _spoilt_by_bad_indices(loss: Tensor) -> Tensor:
    """Native code reports a bad index only after the call. A NaN loss keeps it from updating."""
    for node in post_order([loss.node]):
        if node.op is Op.GATHER and not node.operands[1].free:
            table, indices = map(Tensor, node.operands)
            is_outside = (indices < 0) | (indices >= table.shape[0])
            loss = loss + where(is_outside, math.nan, 0.0).sum()
    return loss


def _with_inputs_for(program: Program, weights: Sequence[Node]) -> Program:
    standing_in = {
        each: build.input(each.attrs["name"], each.dtype, each.shape) for each in weights
    }
    program = program.with_nodes(build.rewrite(program.roots, standing_in.get))
    inputs = {node.attrs["name"]: node for node in standing_in.values()}
    return replace(program, inputs={**program.inputs, **inputs})
