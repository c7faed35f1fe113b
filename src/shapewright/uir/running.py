"""Runs a program on any back end, and checks its asserts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from shapewright.diagnostics import Note, ShapewrightError, listed
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.ir import build
from shapewright.ir.accesses import length_of
from shapewright.ir.arrays import Array, checked_arguments, checked_array, first_contents
from shapewright.ir.format.literals import format_literal
from shapewright.ir.interpreter import interpret
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import DType, Node, Op, format_shape
from shapewright.ir.numerics import Numerics
from shapewright.ir.program import Program, require_program, written_in

if TYPE_CHECKING:
    from shapewright.native.dispatch import Dispatcher
    from shapewright.uir.gpu import GpuProgram


class AssertFailedError(ShapewrightError):
    """The first assert, in file order, that does not hold. `name` is its binding's, without `%`."""

    name: str


@dataclass(frozen=True, slots=True)
class Result:
    """Each buffer's final contents, flat and by slot, and an extended program's outputs."""

    buffers: dict[int, Array]
    outputs: dict[str, Array]


class Runner:
    """A program on one back end, to be called many times.

    Native code is compiled at the first call, and again for each new size of a symbolic input.
    """

    def __init__(
        self,
        program: Program,
        weights: Mapping[str, ArrayLike] | None = None,
        *,
        backend: str = "native",
        numerics: str = "exact",
        threads: int | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        require_program(program)
        _require_choice("backend", backend, ("native", "interpreter", "cuda"))
        _require_choice("numerics", numerics, tuple(each.value for each in Numerics))
        self._program = program
        self._declared = {**program.inputs, **program.weights}
        self._weights = _by_key("weight", weights, list(program.weights))
        self._backend, self._numerics, self._threads = backend, numerics, threads
        self._limits = limits
        self._observed = _with_asserts_as_outputs(program)
        self._written = written_in(program.body)
        self._dispatcher: Dispatcher | None = None
        self._gpu: GpuProgram | None = None

    @coding_memory_errors("this program")
    def __call__(
        self,
        buffers: Mapping[int, ArrayLike] | None = None,
        inputs: Mapping[str, ArrayLike] | None = None,
    ) -> Result:
        """Run once. `buffers` replace the data of their slots; no given array is changed."""
        program = self._program
        slots = {node.attrs["slot"]: node for node in program.buffers}
        buffers = _by_key("slot", buffers, list(slots))
        inputs = _by_key("input", inputs, list(program.inputs))
        memory = {slot: self._contents(node, buffers.get(slot)) for slot, node in slots.items()}
        results = iter(self._execute({**self._weights, **inputs}, list(memory.values())).values())
        outputs = {name: next(results) for name in program.outputs}
        for name in program.asserts:
            _check_assert(program, name, next(results), next(results))
        return Result(memory, outputs)

    def _contents(self, buffer: Node, given: ArrayLike | None) -> Array:
        if given is None:
            return first_contents(buffer)
        what = f"slot {buffer.attrs['slot']}"
        array = checked_array(given, buffer.dtype, what)
        if array.size != length_of(buffer):
            message = f"{what} has {length_of(buffer)} elements, not {array.size}"
            raise ShapewrightError("E_RUNTIME", message)
        can_share = buffer not in self._written and array.flags.writeable
        return array.ravel() if can_share else array.flatten()

    def _execute(self, given: Mapping[str, ArrayLike], memory: list[Array]) -> dict[str, Array]:
        arrays, sizes = checked_arguments(self._declared, given)
        if self._backend == "interpreter":
            return interpret(self._observed, arrays, memory, self._limits)
        if self._backend == "cuda":
            from shapewright.uir.gpu import GpuProgram

            asserts = _after_the_loops(self._observed)
            self._gpu = self._gpu or GpuProgram(self._program, fuses=self._numerics != "exact")
            self._gpu(memory, self._written)
            return interpret(asserts, arrays, memory, self._limits)
        # The interpreter needs no LLVM.
        from shapewright.native.programs import call_program, dispatcher_for
        from shapewright.native.settings import Settings

        if self._dispatcher is None:
            settings = Settings.of(self._numerics, self._threads)
            checked = partial(_within_limits, self._limits)
            self._dispatcher = dispatcher_for(self._observed, arrays, settings, checked)
        return call_program(self._dispatcher, sizes, arrays, memory)


def run(
    program: Program,
    buffers: Mapping[int, ArrayLike] | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    weights: Mapping[str, ArrayLike] | None = None,
    *,
    backend: str = "native",
    numerics: str = "exact",
    threads: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Result:
    """Run a program once. Raises `AssertFailedError` if an assert does not hold."""
    return Runner(
        program, weights, backend=backend, numerics=numerics, threads=threads, limits=limits
    )(buffers, inputs)


def _within_limits(limits: Limits, bound: Program) -> Program:
    for node in bound.outputs.values():
        if isinstance(count := build.element_count(node.shape), int):
            limits.check("memory_bytes", count * node.dtype.itemsize, "a result")
    return bound


def _after_the_loops(program: Program) -> Program:
    """What is left for the host once a GPU has run the loops: the loads that asserts need."""
    loads = []
    for number, item in enumerate(program.body):
        if isinstance(item, Node) and item.op is Op.LOAD:
            storage = item.operands[0].storage
            if storage.op is Op.ALLOC or storage in written_in(program.body[number:]):
                message = "on a GPU, a load outside the kernels can read only a buffer's output"
                fix = "store the value in a buffer of its own, inside a global loop"
                span = program.origins.get(item)
                raise ShapewrightError("E_UNSUPPORTED", message, span=span, fix=fix)
            loads.append(item)
    return replace(program, body=tuple(loads))


def _require_choice(what: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        message = f"{what} must be {listed(map(repr, choices), 'or')}, not {given!r}"
        raise ShapewrightError("E_ARGUMENT", message)


def _by_key(what: str, given: object, known: Sequence[object]) -> dict[Any, ArrayLike]:
    """The caller's arrays, if each is under one of the `known` keys. None gives none."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        message = f"give a dict from each {what} to its array, not {type(given).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    for key in given:
        if key not in known:
            fix = f"it has {listed(map(repr, known[:10]))}" if known else None
            raise ShapewrightError("E_BINDING", f"the program has no {what} {key!r}", fix=fix)
    return dict(given)


def _with_asserts_as_outputs(program: Program) -> Program:
    """The program whose outputs, numbered, are its own and then both sides of each assert."""
    sides = [side for claim in program.asserts.values() for side in claim.operands]
    comparable = [build.cast(n, DType.F32) if n.dtype is DType.BF16 else n for n in sides]
    nodes = [*program.outputs.values(), *comparable]
    return replace(program, outputs={str(n): node for n, node in enumerate(nodes)}, asserts={})


def _check_assert(program: Program, name: str, actual: Array, expected: Array) -> None:
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if not differs.any():
        return
    claim = program.asserts[name]
    place = np.unravel_index(differs.argmax(), actual.shape)
    left, right = (
        format_literal(x[place].item(), claim.operands[0].dtype) for x in (actual, expected)
    )
    where = f" at {format_shape(map(int, place))}" if place else ""
    error = AssertFailedError(
        "E_UIR_ASSERT",
        f"%{name} does not hold: {left} is not {right}{where}",
        span=program.origins.get(claim),
        notes=[Note(f"{differs.sum():,} of {differs.size:,} elements differ")] if place else [],
    )
    error.name = name
    raise error
