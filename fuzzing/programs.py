"""Random IR programs, on which exact native code must give the interpreter's bits."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from support.cuda import EmulatorError, emulate
from support.random_kernels import random_kernels
from support.random_loops import random_loops
from support.random_programs import random_program, same_bits

from fuzzing.guards import guarded_copy, guarded_output, guarded_regions
from fuzzing.isolation import Fault
from shapewright import uir
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import first_contents
from shapewright.ir.interpreter import interpret
from shapewright.ir.program import Program
from shapewright.native.programs import dispatcher_for
from shapewright.native.settings import Settings
from shapewright.runtime import TARGETS


class Case(NamedTuple):
    """A graph of `steps` steps, or with none a text of loops. `output` keeps just that one."""

    seed: int
    steps: int
    max_elements: int
    target: str
    threads: int
    output: str | None = None

    @property
    def has_kernel_form(self) -> bool:
        return not self.steps and self.seed % 4 == 0

    @property
    def loops(self) -> str:
        return (random_kernels if self.has_kernel_form else random_loops)(self.seed)

    def __str__(self) -> str:
        text = uir.format_program(_graph(self)[0]) if self.steps else self.loops
        return f"{text}\n# {self!r}"


def generate(seed: int) -> Case:
    rng = Random(seed)
    steps, max_elements = rng.choice([0, 6, 12, 12, 20]), rng.choice([500, 2000, 2000, 30_000])
    return Case(seed, steps, max_elements, rng.choice(list(TARGETS)), rng.choice([1, 3]))


def check(case: Case) -> Fault | None:
    at_end = case.seed % 3 > 0
    with guarded_regions(at_end):
        return _check_graph(case, at_end) if case.steps else _check_loops(case)


def simpler(case: Case) -> Iterator[Case]:
    if case.steps and case.output is None:
        yield from (case._replace(steps=steps) for steps in range(1, case.steps))
        yield from (case._replace(output=name) for name in _graph(case)[0].outputs)


def _graph(case: Case) -> tuple[Program, dict]:
    program, arrays = random_program(case.seed, case.steps, max_elements=case.max_elements)
    if case.output:
        program = Program(program.inputs, {case.output: program.outputs[case.output]})
    return program, arrays


def _check_graph(case: Case, at_end: bool) -> Fault | None:
    program, arrays = _graph(case)
    expected = interpret(program, arrays)
    given = {name: guarded_copy(array, at_end) for name, array in arrays.items()}
    settings = Settings.of("exact", case.threads, TARGETS[case.target])
    call = dispatcher_for(program, given, settings).at({})
    outputs = [guarded_output(shape, dtype, at_end) for shape, dtype in call.outputs]
    call.run([*(given[name] for name in program.inputs), *outputs])
    for name, output in zip(program.outputs, outputs, strict=True):
        if not same_bits(output, expected[name]):
            return Fault("native differs from the interpreter", f"in {name}")
    return None


def _check_loops(case: Case) -> Fault | None:
    try:
        program = uir.parse(case.loops)
    except ShapewrightError:
        if case.has_kernel_form:
            raise
        return None  # Now and then `random_loops` writes a race, which the verifier refuses.
    expected = uir.run(program, backend="interpreter").buffers
    for slot, buffer in uir.run(program, threads=case.threads).buffers.items():
        if not same_bits(buffer, expected[slot]):
            return Fault("native differs from the interpreter", f"in buffer {slot}")
    return _check_cuda(program, expected) if case.has_kernel_form and shutil.which("g++") else None


def _check_cuda(program: Program, expected: dict) -> Fault | None:
    job = uir.render_cuda(program), list(map(first_contents, program.buffers))
    with tempfile.TemporaryDirectory() as folder:
        try:
            (emulated,) = emulate([job], Path(folder))
        except EmulatorError as error:
            return Fault("the CUDA fails in the emulator", str(error))
    for slot, buffer in zip(expected, emulated.buffers, strict=True):
        if not same_bits(buffer, expected[slot]):
            return Fault("the CUDA differs from the interpreter", f"in buffer {slot}")
    return None
