"""A module as a function of its state and its inputs, which is what `jit` and `grad` take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shapewright import dims
from shapewright.diagnostics import ShapewrightError, closest, listed
from shapewright.dims import Size
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.nodes import DType, Shape
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, full, placeholder
from shapewright.ir.tensor.staging import is_staging, staging, unstaged
from shapewright.module.module import Module
from shapewright.module.signature import format_sizes
from shapewright.tensor.functional import asarray, call
from shapewright.tensor.training import Training
from shapewright.tensor.trees import Tree, flatten, unflatten

KEY = "step.key"  # The dot keeps it apart from a network's own inputs.


class Pass(NamedTuple):
    """A module's program in one mode. In training it also takes `KEY`."""

    program: Program
    buffers: tuple[str, ...] = ()
    """Those that change. The next value of each is an output, under the buffer's key."""
    sample_sizes: tuple[Size, ...] = ()
    """How many values each batch statistic is taken over."""

    @staticmethod
    def of_training(module: Module) -> Pass:
        step = Training(placeholder(KEY, (), DType.I64))
        program = module.lower(step)
        updates = {node.attrs["name"]: new.node for node, new in step.updates.items()}
        inputs, outputs = {**program.inputs, KEY: step.key.node}, {**program.outputs, **updates}
        program = replace(program, inputs=inputs, outputs=outputs)
        return Pass(program, tuple(updates), tuple(step.sample_sizes))

    def require_samples(self, values: Mapping[str, int]) -> None:
        if any(dims.evaluate(size, values) == 1 for size in self.sample_sizes):
            raise ShapewrightError(
                "E_RUNTIME",
                "batch normalisation needs more than one value per channel in training",
                fix="use a batch of at least 2, or leave out a last batch of 1",
            )


def apply(
    module: Module, state: Any, inputs: Sequence[Any], named: Mapping[str, Any], key: Any = None
) -> tuple[Tree, dict[str, Any]]:
    """The output, or a dict of several, and the buffers that changed. A `key` means training."""
    if not is_staging():
        return _interpreted(module, state, inputs, named, key)
    with unstaged():  # The module keeps its program beyond this trace.
        mode = Pass(module.program) if key is None else Pass.of_training(module)
    given = _inputs(module, inputs, named)
    shapes: dict[str, Any] = {name: each.shape for name, each in given.items()}
    values = module.signature.match(shapes)
    module.check_limits(values)
    mode.require_samples(values)
    if key is not None:
        given[KEY] = _checked(key, DType.I64, "the key", ())
    results = call(bind(mode.program, values), given | _weights(module, mode.program, state))
    outputs = {name: results[name] for name in module.signature.outputs}
    return one_or_all(outputs), {name: results[name] for name in mode.buffers}


def one_or_all(outputs: Mapping[str, Any]) -> Tree:
    """Outputs as callers get them: one alone, and several as a dict."""
    return next(iter(outputs.values())) if len(outputs) == 1 else dict(outputs)


def split_state(module: Module, state: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    owners = {key: entry for key, entry in module.state.items() if not entry.tied_to}
    values = {key: _looked_up(state, key) for key in owners}
    trained = {key: value for key, value in values.items() if owners[key].trainable}
    return trained, {key: value for key, value in values.items() if key not in trained}


def _inputs(module: Module, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Tensor]:
    if len(inputs) == 1 and not named and isinstance(inputs[0], Mapping):
        named, inputs = inputs[0], []
    ports, defaults = module.signature.inputs, module.signature.defaults
    given = {**dict(zip(ports, inputs, strict=False)), **named}
    is_distinct = len(given) == len(inputs) + len(named)
    given = {name: each for name, each in given.items() if each is not None}
    if not (is_distinct and ports.keys() - defaults.keys() <= given.keys() <= ports.keys()):
        passed = f"{len(inputs)} by position" + (f" and {listed(named)}" if named else "")
        raise ShapewrightError("E_BINDING", f"this network takes {listed(ports)}, not {passed}")
    tensors = {name: _checked(given[name], ports[name].dtype, f"input {name}") for name in given}
    shapes: dict[str, Any] = {name: each.shape for name, each in tensors.items()}
    for name in ports.keys() - given.keys():
        shape = module.signature.default_shape(name, shapes)
        tensors[name] = full(shape, defaults[name], ports[name].dtype)
    return tensors


def _weights(module: Module, program: Program, state: Any) -> dict[str, Tensor]:
    weights = {}
    for key, node in program.weights.items():
        weight = _checked(_looked_up(state, key), node.dtype, key, node.shape)
        is_fixed = node.dtype.is_float and not module.state[key].trainable
        weights[key] = weight.detach() if is_fixed else weight
    return weights


def _looked_up(state: Any, key: str) -> Any:
    fix = "sw.weights.load_state(plan, seed=0) makes one"
    if not isinstance(state, Mapping):
        message = f"the state must be a dict of arrays by state key, not {state!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message, fix=fix)
    if key not in state:
        near = closest(key, map(str, state))
        message = f"the state lacks {key}" + (f"; the nearest is {near}" if near else "")
        raise ShapewrightError("E_WEIGHTS", message, fix=f"pass the buffers too; {fix}")
    return state[key]


def _checked(given: Any, dtype: DType, name: str, shape: Shape | None = None) -> Tensor:
    tensor = asarray(given)
    if tensor.dtype is not dtype or shape not in (None, tensor.shape):
        wanted, found = (
            NUMPY_DTYPES[each].name + ("" if shape is None else format_sizes(sizes))
            for each, sizes in ((dtype, shape or ()), (tensor.dtype, tensor.shape))
        )
        raise ShapewrightError("E_RUNTIME", f"{name} must be {wanted}, not {found}")
    return tensor


def _interpreted(module: Module, *arguments: Any) -> tuple[Tree, dict[str, Any]]:
    from shapewright.ir.interpreter import evaluate

    with staging() as stage:
        leaves, structure = flatten(apply(module, *arguments))
    arrays = evaluate([each.node for each in leaves], stage.constants)
    output, buffers = unflatten(structure, map(np.array, arrays))
    return output, buffers
