"""A network with its loss, as tensor IR whose changing state is input."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.composites.declaration import final_composite
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, placeholder, where
from shapewright.ir.tensor.staging import staging
from shapewright.module import Module
from shapewright.module.applying import KEY, Pass, one_or_all
from shapewright.native.training.losses import TARGET, Loss, OwnLoss
from shapewright.native.trees import TreeType
from shapewright.tensor.functional import call, checked_scalar

# The dots keep these names apart from those of a network's own inputs.
LOSS, OUTPUT = "step.loss", "step.output"


class Form(NamedTuple):
    """What a user's own loss is traced for. As under `jit`, it sees sizes as plain numbers."""

    sizes: tuple[tuple[str, int], ...]
    target: TreeType


@dataclass(frozen=True)
class Objective:
    """`program` takes a batch, the target, any key, and then the state that training changes.

    In training it gives the loss, and the next value of each of `buffers` under that buffer's key.
    In eval mode it gives the outputs that the loss reads, and then the loss.
    """

    program: Program
    constants: Mapping[str, Array]
    """The arrays that the loss captured."""
    parameters: tuple[str, ...] = ()
    """Those that get a gradient, in the order that the backward pass reaches them."""
    buffers: tuple[str, ...] = ()

    @property
    def changing(self) -> tuple[str, ...]:
        return (*self.buffers, *self.parameters)


class Task:
    """A network, and a loss of some of its outputs."""

    def __init__(self, module: Module, loss: Loss | OwnLoss, output: str | None) -> None:
        self.module, self.loss = module, loss
        self.outputs = _chosen_outputs(module, output, takes_any=not isinstance(loss, Loss))
        self.training = Pass.of_training(module)
        ends = [self.training.program.outputs[name] for name in self.outputs]
        self.parameters = self._learnt(ends)
        """Those on which the outputs depend."""
        self.changing = (*self.training.buffers, *self.parameters)
        if isinstance(loss, Loss):
            self._check(loss, ends[0])

    def objective(self, form: Form | None, *, is_training: bool) -> Objective:
        """Without a `form`, it serves all sizes."""
        mode = self.training if is_training else Pass(self.module.program)
        network = bind(mode.program, dict(form.sizes) if form else {})
        weights = network.weights
        used = [key for key in self.changing if key in weights]
        state = {key: placeholder(key, weights[key].shape, weights[key].dtype) for key in used}
        with staging() as stage:
            results = call(network, state)
            outputs = {name: results[name] for name in self.outputs}
            value, targets = self._loss_of(outputs, form)
        inputs = {name: node for name, node in network.inputs.items() if name != KEY} | targets
        if is_training:
            inputs[KEY] = network.inputs[KEY]
            given = {LOSS: _spoilt_by_bad_indices(value)} | {k: results[k] for k in mode.buffers}
        else:
            given = {f"{OUTPUT}.{name}": each for name, each in outputs.items()} | {LOSS: value}
        unread = {key: results[key] for key in mode.buffers if key not in state}
        state |= {key: placeholder(key, new.shape, new.dtype) for key, new in unread.items()}
        inputs |= {key: each.node for key, each in state.items()}
        nodes = {name: each.node for name, each in given.items()}
        program = Program(inputs, nodes, origins=stage.origins)
        parameters = self._learnt([value.node]) if is_training else ()
        return Objective(program, stage.constants, parameters, mode.buffers)

    def _loss_of(
        self, outputs: Mapping[str, Tensor], form: Form | None
    ) -> tuple[Tensor, dict[str, Node]]:
        """The loss, and the inputs that hold its targets."""
        output = one_or_all(outputs)
        if isinstance(self.loss, Loss):
            target = self.loss.target(output.shape)
            return self.loss.of(output, target), {TARGET: target.node}
        assert form is not None
        targets, inputs = form.target.placeholders(TARGET)
        return checked_scalar(self.loss(output, targets), "a loss").cast(DType.F32), inputs

    def _learnt(self, roots: Iterable[Node]) -> tuple[str, ...]:
        leaves = (n for n in post_order(roots, _float_operands) if n.op in (Op.WEIGHT, Op.INPUT))
        names, state = [node.attrs["name"] for node in leaves], self.module.state
        if keys := tuple(key for key in reversed(names) if key in state and state[key].trainable):
            return keys
        raise ShapewrightError(
            "E_TRAINABILITY",
            "there is nothing to train: no trainable parameter has an effect on the loss",
        )

    def _check(self, loss: Loss, output: Node) -> None:
        if loss.activation and final_composite(output) == loss.activation:
            warnings.warn(
                f"the network ends in {loss.activation}(), which this loss applies again, so it "
                f"will learn badly; remove the {loss.activation}() and train on the logits",
                stacklevel=5,  # The caller of Trainer, past the wrapper of its constructor.
            )
        with staging():
            self._loss_of({OUTPUT: Tensor(output)}, None)


def _chosen_outputs(module: Module, name: str | None, *, takes_any: bool) -> Sequence[str]:
    names = list(module.signature.outputs)
    if name is None and takes_any:
        return names
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names or name is None:
        problem = "several outputs" if name is None else f"no output {name!r:.60}"
        fix = f"name the one that the loss reads with output=; it has {listed(names)}"
        raise ShapewrightError("E_BINDING", f"the network has {problem}", fix=fix)
    if (dtype := module.signature.outputs[name].dtype) is not DType.F32:
        message = f"a loss needs a float32 output, and {name} is {NUMPY_DTYPES[dtype].name}"
        raise ShapewrightError("E_DTYPE", message)
    return [name]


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
