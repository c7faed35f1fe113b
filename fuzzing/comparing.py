"""Runs a plan on every back end, and tells a fault from rounding."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from support import backends

from fuzzing.guards import guarded_copy, guarded_output, guarded_regions
from fuzzing.isolation import Fault
from shapewright import compiler  # noqa: F401 (loaded once, not after each crash)
from shapewright.dims import evaluate
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.gradient import pull_back
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.program import Program
from shapewright.module import Module
from shapewright.native.dispatch import UNCACHED, Dispatcher
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.plan import Plan
from shapewright.runtime import TARGETS
from shapewright.weights import widen

Arrays = dict[str, Array]

TOLERANCE = 1e-4
"""Of an array's largest value, beyond what the array's sensitivity to rounding explains."""
_JITTER = 2e-6
_JITTER_ROOM = 10
# Rounding may tip a value over relu's kink or argmax's tie, but not for several draws in a row.
_DRAWS = 4
_MAX_INTERPRETED_FLOPS = 5_000_000
_FLOAT = "float32"


class Options(NamedTuple):
    target: str = "avx2"
    numerics: str = "fast"
    threads: int = 1
    gradients: bool = False
    bfloat16: bool = False
    guard_at_end: bool = True
    compile_once: bool = False


def compare(
    plan: Plan, calls: Sequence[Mapping[str, int]], hints: Mapping[str, int], options: Options
) -> Fault | None:
    """Compile once, and check a call at each of these sizes against PyTorch."""
    torch.set_num_threads(1)
    stored = backends.random_state(plan)
    if options.bfloat16 and not options.gradients:
        stored = {k: _narrowed(a) if a.ndim == 2 else a for k, a in stored.items()}
    state = {
        key: widen(array) if array.dtype == np.uint16 else array for key, array in stored.items()
    }
    module = backends.torch_module(plan, state)
    program = _with_gradients(plan) if options.gradients else plan.lower()
    with guarded_regions(options.guard_at_end):
        runner = _runner(program, stored, Varying.of(plan, hints), options)
        if options.compile_once and not runner.compile_generic():
            return Fault("it is compiled again for each size")
        native = functools.partial(_run, program, runner, options.guard_at_end)
        for sizes in calls:
            runners = {"native": native}
            if sizes is calls[0] and plan.profile(**sizes).forward_flops <= _MAX_INTERPRETED_FLOPS:
                runners = {"interpreter": lambda given, _: interpret(program, given)} | runners
            for backend, run in runners.items():
                for draw in range(_DRAWS):
                    given = state | _drawn(plan, sizes, draw)
                    difference = _difference(run(given, sizes), module, given, options.gradients)
                    if difference is None:
                        break
                else:
                    return Fault(f"{backend} differs from PyTorch", f"at {sizes}: {difference}")
    return None


def _runner(program: Program, weights: Arrays, varying: Varying, options: Options) -> Dispatcher:
    settings = Settings.of(options.numerics, options.threads, TARGETS[options.target])
    guarded = {key: guarded_copy(weights[key], options.guard_at_end) for key in program.weights}
    return Dispatcher(Module.of(program), guarded, settings, varying, transform=UNCACHED)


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
    seeds = [
        (y, build.input(_seed_name(name), y.dtype, y.shape))
        for name, y in outputs.items()
        if y.dtype.is_float
    ]
    gradients = pull_back(seeds, list(leaves.values()))
    outputs |= zip(map(_gradient_name, leaves), gradients, strict=True)
    return Program({**program.inputs, **inputs_of(outputs.values())}, outputs)


def _gradient_name(leaf: str) -> str:
    return f"{leaf}.grad"


def _seed_name(output: str) -> str:
    return f"{output}.seed"


def _drawn(plan: Plan, sizes: Mapping[str, int], draw: int) -> Arrays:
    """The inputs, and the gradient that arrives at each output."""
    rng = np.random.default_rng(draw)
    shapes = {name: [evaluate(n, sizes) for n in p.sizes] for name, p in plan.outputs.items()}
    seeds = {_seed_name(k): rng.standard_normal(shape, np.float32) for k, shape in shapes.items()}
    for name in (name for name, port in plan.outputs.items() if port.dtype == "float64"):
        seeds[_seed_name(name)] = seeds[_seed_name(name)].astype(float)
    inputs: Arrays = backends.random_inputs(plan, draw + _DRAWS, **sizes)
    if any(node.args.get("num_embeddings") == 1 for node in plan.nodes):
        inputs = {k: a * 0 if a.dtype.kind == "i" else a for k, a in inputs.items()}
    return inputs | seeds


def _difference(actual: Arrays, module: Any, given: Arrays, gradients: bool) -> str | None:
    try:
        expected = _torch_results(module, given, gradients)
    except ValueError as error:
        if str(error).startswith("Expected more than 1"):
            return None  # PyTorch declines to normalise a lone value, which is 0 on the others.
        raise
    if not _first_excess(actual, expected, []):
        return None
    rng = np.random.default_rng(0)
    jittered = [
        {
            name: np.asarray(a * rng.normal(1, _JITTER, a.shape), a.dtype)
            if a.dtype == _FLOAT
            else a
            for name, a in given.items()
        }
        for _ in range(2)
    ]
    return _first_excess(actual, expected, [_torch_results(module, j, gradients) for j in jittered])


def _first_excess(actual: Arrays, expected: Arrays, jittered: Sequence[Arrays]) -> str | None:
    for name, ours in actual.items():
        theirs = expected.get(name, np.zeros_like(ours))
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{name} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        theirs = theirs.astype(float)
        if not np.isfinite(theirs).all():
            continue  # Fast numerics promise nothing once a value has overflowed.
        noise = max((np.abs(j[name] - theirs).max() for j in jittered if name in j), default=0)
        allowed = TOLERANCE * np.abs(theirs).max(initial=1) + _JITTER_ROOM * noise
        if wrong := np.argwhere(~(np.abs(ours - theirs) <= allowed)).tolist():
            at = tuple(wrong[0])
            return f"{name}{wrong[0]} is {ours[at]}, not {theirs[at]} ({len(wrong)}/{ours.size})"
    return None


def _torch_results(module: Any, given: Arrays, gradients: bool) -> Arrays:
    tensors = {name: torch.from_numpy(array) for name, array in given.items()}
    module.load_state_dict({key: tensors[key] for key in module.plan.state})
    leaves = {name: tensors[name] for name in module.plan.inputs} | dict(module.named_parameters())
    leaves = {name: x.requires_grad_() for name, x in leaves.items() if x.is_floating_point()}
    with torch.set_grad_enabled(gradients):
        results = backends.call_module(module, tensors)
    if moving := {name: y for name, y in results.items() if gradients and y.requires_grad}:
        seeds = [tensors[_seed_name(name)] for name in moving]
        found = torch.autograd.grad(
            [*moving.values()], [*leaves.values()], seeds, allow_unused=True
        )
        results |= {
            _gradient_name(n): g for n, g in zip(leaves, found, strict=True) if g is not None
        }
    return {name: tensor.detach().numpy().copy() for name, tensor in results.items()}


def _narrowed(array: Array) -> Array:
    return (array.view(np.uint32) >> 16).astype(np.uint16) if array.dtype == _FLOAT else array
