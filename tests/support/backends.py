"""Runs a plan, with given state and inputs, on PyTorch, the IR interpreter and native code.

State and inputs are NumPy arrays by key and by name. Results are NumPy arrays by output name.
"""

import math

import numpy as np
import torch

import shapewright as sw
from shapewright.dims import evaluate
from shapewright.ir.interpreter import interpret
from shapewright.tensor import State, initial_values

BACKENDS = ("torch", "interpreter", "native")


def plan_of(source, input_shape, output_shape=None, **options):
    return sw.resolve(source, input_shape=input_shape, output_shape=output_shape, **options)


def sizes_for(plan, **chosen):
    """A small value for each symbol that is not `chosen`, such that the plan accepts them all."""
    sizes = dict(chosen)
    for position, name in enumerate(plan.symbols):
        # Symbols get different values where they can, so that mixing two up shows.
        for value in () if name in sizes else (*range(2 + 2 * position, 600), 2, 1):
            try:
                plan.bind(**sizes, **{name: value})
            except sw.ShapewrightError:
                continue
            sizes[name] = value
            break
    return sizes


def random_inputs(plan, seed=0, **chosen):
    """Normal floats, ids of 0 and 1 (which fit any table), and bools that are mostly true."""
    rng, sizes, inputs = np.random.default_rng(seed), sizes_for(plan, **chosen), {}
    for name, port in plan.inputs.items():
        shape = [evaluate(size, sizes) for size in port.sizes]
        if port.dtype == "bool":
            inputs[name] = rng.random(shape) < 0.7
        elif port.dtype.startswith("int"):
            inputs[name] = rng.integers(0, 2, shape).astype(port.dtype)
        else:
            inputs[name] = rng.standard_normal(shape).astype(np.float32)
    return inputs


def random_state(plan, seed=0):
    """The default state, disturbed so that no gain of 1 or gate of 0 hides a mistake."""
    rng = np.random.default_rng(seed)
    owners = {key: entry for key, entry in plan.state.items() if not entry.tied_to}
    state = initial_values((State(k, e.shape, e.init, e.dtype) for k, e in owners.items()), rng)
    for key, entry in owners.items():
        if entry.init.kind == "constant" and state[key].dtype.kind == "f":
            spread = 0.4 / math.sqrt(math.prod(entry.shape[1:]))
            noise = rng.uniform(-spread, spread, entry.shape)
            state[key] = np.asarray(state[key] + noise, np.float32)
    return {key: state[entry.tied_to or key] for key, entry in plan.state.items()}


def constant_state(plan, value=1.0):
    """Every entry filled with `value`."""
    return {key: np.full_like(array, value) for key, array in random_state(plan).items()}


def torch_module(plan, state):
    """The plan's module in eval mode, holding `state`."""
    module = sw.torch.build(plan).eval()
    module.load_state_dict({key: torch.from_numpy(array) for key, array in state.items()})
    return module


def call_module(module, inputs):
    """The module's tensors by output name, for tensors by input name."""
    result = module(*(inputs[name] for name in module.plan.inputs))
    return result if isinstance(result, dict) else dict.fromkeys(module.plan.outputs, result)


def run(backend, plan, state, inputs):
    """The outputs by name. `inputs` may be a lone array."""
    inputs = _by_name(plan, inputs)
    if backend == "interpreter":
        return interpret(plan.lower(), {**state, **inputs})
    if backend == "native":
        result = sw.compile(plan, weights=state, threads=1)(**inputs)
        return result if isinstance(result, dict) else dict.fromkeys(plan.outputs, result)
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    with torch.no_grad():
        results = call_module(torch_module(plan, state), tensors)
    return {name: tensor.numpy() for name, tensor in results.items()}


def assert_close(actual, expected, what="", tolerance=2e-5):
    """Equal shapes, and values within `tolerance` of the largest finite one (or of 1)."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, what
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def assert_gives(expected, plan, state, inputs, backends=BACKENDS):
    """Each back end gives `expected`: an array or a tensor, or those by output name."""
    wanted = expected if isinstance(expected, dict) else dict.fromkeys(plan.outputs, expected)
    for backend in backends:
        results = run(backend, plan, state, inputs)
        assert results.keys() == wanted.keys()
        for name, value in wanted.items():
            assert_close(results[name], value, f"{name} on {backend}")


def assert_matches(reference, source, input_shape, backends=BACKENDS, *, sizes=None, **options):
    """Each back end runs the one-line config `source` as `reference(state, *inputs)` does.

    The reference is plain PyTorch. Its `state` holds the first node's tensors by relative path.
    """
    plan = plan_of(source, input_shape, **options)
    state, inputs = random_state(plan), random_inputs(plan, **sizes or {})
    first = plan.nodes[0].id
    own = {e.path: torch.from_numpy(state[k]) for k, e in plan.state.items() if e.node == first}
    expected = reference(own, *map(torch.from_numpy, inputs.values()))
    assert_gives(expected, plan, state, inputs, backends)


def _by_name(plan, inputs):
    if isinstance(inputs, dict):
        return inputs
    ((name, port),) = plan.inputs.items()
    return {name: np.asarray(inputs, port.dtype)}
