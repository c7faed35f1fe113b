"""Runs a program of the tensor IR, which may have buffers, as machine code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from shapewright.ir.arrays import Array, checked_arguments, first_contents
from shapewright.ir.program import Program
from shapewright.module import Module
from shapewright.native.arrays import can_write_directly, check_output
from shapewright.native.dispatch import UNCACHED, Dispatcher, Values
from shapewright.native.settings import Settings
from shapewright.runtime import Target


def dispatcher_for(
    program: Program,
    weights: Mapping[str, Array],
    settings: Settings,
    checked: Callable[[Program], Program] = UNCACHED.apply,
) -> Dispatcher:
    """Every set of sizes gets code of its own, once `checked` has seen the program at them."""
    module, transform = Module.of(program), UNCACHED._replace(apply=checked)
    dense = {key: np.asarray(weights[key], order="C") for key in module.state}
    return Dispatcher(module, dense, settings, specialise=sys.maxsize, transform=transform)


def call_program(
    dispatcher: Dispatcher, sizes: Values, inputs: Mapping[str, Array], buffers: Sequence[Array]
) -> dict[str, Array]:
    """The outputs by name. `buffers`, flat and in slot order, are read and written in place."""
    program, call = dispatcher.module.program, dispatcher.at(sizes)
    kinds = iter(call.outputs)
    outputs = {name: np.empty(*next(kinds)) for name in program.outputs}
    arrays = [*(np.asarray(inputs[name], order="C") for name in program.inputs), *outputs.values()]
    given = [
        check_output(buffer, f"slot {node.attrs['slot']}", *next(kinds))
        for buffer, node in zip(buffers, program.buffers, strict=False)
    ]
    given += map(first_contents, program.buffers[len(given) :])
    for buffer in given:
        arrays.append(buffer if can_write_directly(buffer, arrays) else buffer.copy())
    call.run(arrays)
    for buffer, used in zip(given, arrays[len(arrays) - len(given) :], strict=True):
        if used is not buffer:
            buffer[...] = used
    return outputs


def run_program(
    program: Program,
    arrays: Mapping[str, ArrayLike] | None = None,
    buffers: Sequence[Array] = (),
    *,
    numerics: str = "exact",
    threads: int | None = None,
    target: Target | None = None,
) -> dict[str, Array]:
    """Compile and run once. It takes and gives what `ir.interpreter.interpret` does."""
    arguments, sizes = checked_arguments({**program.inputs, **program.weights}, arrays or {})
    dispatcher = dispatcher_for(program, arguments, Settings.of(numerics, threads, target))
    return call_program(dispatcher, sizes, arguments, buffers)
