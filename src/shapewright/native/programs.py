"""Runs a program of the tensor IR as machine code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from shapewright.ir.arrays import Array, checked_arguments, first_contents
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.native.arrays import can_write_directly, check_output, dtype_of, fixed_shape
from shapewright.native.images import build_image
from shapewright.native.settings import Settings
from shapewright.runtime import Executable, Target


class CompiledProgram:
    """A program whose sizes are known, compiled once to be called many times."""

    def __init__(
        self,
        program: Program,
        weights: Mapping[str, ArrayLike] | None = None,
        *,
        numerics: str = "exact",
        threads: int | None = None,
        target: Target | None = None,
    ) -> None:
        settings = Settings.of(numerics, threads, target)
        self._program = program
        self.image = build_image(program, settings)
        arrays = _dense(checked_arguments(program.weights, weights or {})[0])
        self._executable = Executable(self.image, arrays, settings.threads)

    def __call__(
        self, inputs: Mapping[str, ArrayLike] | None = None, buffers: Sequence[Array] = ()
    ) -> dict[str, Array]:
        """The outputs by name. `buffers`, flat and in slot order, are read and written in place."""
        program, ports = self._program, self.image.outputs
        arrays = list(_dense(checked_arguments(program.inputs, inputs or {})[0]).values())
        named, slots = ports[: len(program.outputs)], ports[len(program.outputs) :]
        outputs = {port.name: np.empty(fixed_shape(port), dtype_of(port)) for port in named}
        arrays += outputs.values()
        given = [
            check_output(buffer, port.name, fixed_shape(port), dtype_of(port))
            for buffer, port in zip(buffers, slots, strict=False)
        ]
        given += map(first_contents, program.buffers[len(given) :])
        for buffer in given:
            arrays.append(buffer if can_write_directly(buffer, arrays) else buffer.copy())
        self._executable(arrays)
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
    compiled = CompiledProgram(
        bind(program, sizes), arguments, numerics=numerics, threads=threads, target=target
    )
    return compiled(arguments, buffers)


def _dense(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.asarray(array, order="C") for name, array in arrays.items()}
