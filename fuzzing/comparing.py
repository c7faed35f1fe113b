"""Runs a plan on every back end, and tells a fault from rounding."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from support import backends

from fuzzing.data import Data, drawn, mixes_neighbours
from fuzzing.guards import guarded_copy, guarded_output, guarded_regions
from fuzzing.isolation import Fault
from fuzzing.reference import Arrays, Reference, cotangent_name, gradient_name
from shapewright.compiler.kernels.verifier import verify_pass
from shapewright.compiler.passes import observing
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.gradient import pull_back
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.numerics import Numerics
from shapewright.ir.program import Program
from shapewright.module import Module
from shapewright.native.dispatch import UNCACHED, Dispatcher
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.onnx import InferenceSession, SessionOptions, to_model
from shapewright.plan import Plan
from shapewright.runtime import TARGETS
from shapewright.weights import widen


class _Room(NamedTuple):
    """How far a result may lie from float64's."""

    tolerance: float  # of the array's largest value, beyond what its noise explains
    jitter: float  # by which weights and layers' inputs are disturbed to measure that noise


_PLAIN = _Room(1e-5, 1.2e-7)
_MIXING = _Room(1e-4, 2e-6)
_NOISE_ROOM = 10
# Rounding may tip a value over relu's kink or argmax's tie, but not for several draws in a row.
_DRAWS = 4
_MAX_INTERPRETED_FLOPS = 5_000_000
_FLOAT = "float32"


class Options(NamedTuple):
    target: str = "avx2"
    numerics: str = "fast"
    threads: int = 1
    cores: int = 2  # that the code is planned for
    gradients: bool = False
    data: Data = Data.NORMAL
    bfloat16: bool = False
    guard_at_end: bool = True
    compile_once: bool = False
    imported: bool = False  # whether it is also exported to ONNX, and that is run


def compare(
    plan: Plan, calls: Sequence[Mapping[str, int]], hints: Mapping[str, int], options: Options
) -> Fault | None:
    """Compile once, and check a call at each of these sizes against PyTorch in float64."""
    torch.set_num_threads(1)
    stored = backends.random_state(plan)
    if options.bfloat16 and not options.gradients:
        stored = {k: _narrowed(a) if a.ndim == 2 else a for k, a in stored.items()}
    state = {
        key: widen(array) if array.dtype == np.uint16 else array for key, array in stored.items()
    }
    reference = Reference(plan, state, options.gradients)
    mixes = Numerics(options.numerics).mixes_neighbours and mixes_neighbours(plan)
    room = _MIXING if mixes else _PLAIN
    imported = _imported(plan, state, options) if options.imported else {}
    program = _with_gradients(plan) if options.gradients else plan.lower()
    with guarded_regions(options.guard_at_end), observing(verify_pass):
        runner = _runner(program, stored, Varying.of(plan, hints), options)
        if options.compile_once and not runner.compile_generic():
            return Fault("it is compiled again for each size")
        native = functools.partial(_run, program, runner, options.guard_at_end)
        for sizes in calls:
            runners = {"native": native, **imported}
            if sizes is calls[0] and plan.profile(**sizes).forward_flops <= _MAX_INTERPRETED_FLOPS:
                runners = {"interpreter": lambda given, _: interpret(program, given)} | runners
            for backend, run in runners.items():
                for draw in range(_DRAWS):
                    given = state | drawn(plan, sizes, options.data, mixes, draw)
                    difference = _difference(
                        run(given, sizes), reference, given, room, options.data
                    )
                    if difference is None:
                        break
                else:
                    return Fault(f"{backend} differs from PyTorch", f"at {sizes}: {difference}")
    return None


def _runner(program: Program, weights: Arrays, varying: Varying, options: Options) -> Dispatcher:
    target = replace(TARGETS[options.target], cores=options.cores)
    settings = Settings.of(options.numerics, options.threads, target)
    guarded = {key: guarded_copy(weights[key], options.guard_at_end) for key in program.weights}
    return Dispatcher(Module.of(program), guarded, settings, varying, transform=UNCACHED)


def _imported(plan: Plan, state: Arrays, options: Options) -> dict[str, Any]:
    session = InferenceSession(
        to_model(plan, state).SerializeToString(), SessionOptions(options.threads, options.numerics)
    )

    def run(given: Arrays, _: object) -> Arrays:
        results = session.run(None, {name: given[name] for name in plan.inputs})
        return dict(zip(plan.outputs, results, strict=True))

    return {"its ONNX, imported,": run}


def _run(
    program: Program, runner: Dispatcher, at_end: bool, given: Arrays, sizes: Mapping[str, int]
) -> Arrays:
    call = runner.at(sizes)
    outputs = [guarded_output(shape, dtype, at_end) for shape, dtype in call.outputs]
    call.run([*(guarded_copy(given[name], at_end) for name in program.inputs), *outputs])
    return dict(zip(program.outputs, outputs, strict=True))


def _with_gradients(plan: Plan) -> Program:
    """The network with its gradients. As in training, its parameters are inputs."""

    def as_input(node: Node) -> Node | None:
        is_parameter = node.op is Op.WEIGHT and plan.state[node.attrs["name"]].is_parameter
        return build.input(node.attrs["name"], node.dtype, node.shape) if is_parameter else None

    def inputs_of(nodes: Any) -> dict[str, Node]:
        return {node.attrs["name"]: node for node in post_order(nodes) if node.op is Op.INPUT}

    program = plan.lower()
    outputs = dict(program.with_nodes(build.rewrite(program.roots, as_input)).outputs)
    leaves = {name: x for name, x in inputs_of(outputs.values()).items() if x.dtype.is_float}
    cotangents = [
        (y, build.input(cotangent_name(name), y.dtype, y.shape))
        for name, y in outputs.items()
        if y.dtype.is_float
    ]
    gradients = pull_back(cotangents, list(leaves.values()))
    outputs |= zip(map(gradient_name, leaves), gradients, strict=True)
    return Program({**program.inputs, **inputs_of(outputs.values())}, outputs)


def _difference(
    actual: Arrays, reference: Reference, given: Arrays, room: _Room, data: Data
) -> str | None:
    try:
        expected, narrow = reference.in_float64(given), reference.in_float32(given)
    except ValueError as error:
        if str(error).startswith("Expected more than 1"):
            return None  # PyTorch declines to normalise a lone value, which is 0 on the others.
        raise
    for name, ours in actual.items():
        theirs = narrow.get(name, ours)
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{name} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
    if data is not Data.NAN:  # Only exact numerics promise anything once a value has overflowed.
        actual = {k: a for k, a in actual.items() if np.isfinite(narrow.get(k, 0)).all()}
    if not _first_excess(actual, expected, [narrow], room):
        return None
    nearby = [reference.disturbed(given, room.jitter, seed) for seed in range(2)]
    return _first_excess(actual, expected, [narrow, *nearby], room)


def _first_excess(
    actual: Arrays, expected: Arrays, rounded: Sequence[Arrays], room: _Room
) -> str | None:
    for name, ours in actual.items():
        theirs = expected.get(name, np.zeros_like(ours)).astype(float)
        known = np.isfinite(theirs)
        gaps = [np.abs(each[name] - theirs)[known] for each in rounded if name in each]
        noise = max((gap[np.isfinite(gap)].max(initial=0) for gap in gaps), default=0)
        allowed = room.tolerance * np.abs(theirs[known]).max(initial=1) + _NOISE_ROOM * noise
        if wrong := np.argwhere(known & ~(np.abs(ours - theirs) <= allowed)).tolist():
            at = tuple(wrong[0])
            return f"{name}{wrong[0]} is {ours[at]}, not {theirs[at]} ({len(wrong)}/{ours.size})"
    return None


def _narrowed(array: Array) -> Array:
    return (array.view(np.uint32) >> 16).astype(np.uint16) if array.dtype == _FLOAT else array
