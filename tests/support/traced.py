"""Runs a function of traced tensors on the interpreter and as generated PyTorch code."""

import numpy as np
import torch

from shapewright.ir.composites.arithmetic import DTYPES
from shapewright.ir.interpreter import interpret
from shapewright.ir.program import Program
from shapewright.plan.torch_source.classes import RootOptions, module_source
from shapewright.tensor import placeholder, trace
from shapewright.tensor.tracing import trace_module


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def placeholders(arrays, shapes=None):
    """A tensor for each array, with the array's shape unless `shapes` has symbolic ones."""
    shapes = shapes or [array.shape for array in arrays]
    return {
        f"x{index}": placeholder(f"x{index}", shape, DTYPES[array.dtype.name])
        for index, (array, shape) in enumerate(zip(arrays, shapes, strict=True))
    }


def interpreted(function, *arrays, shapes=None, state=None):
    inputs = placeholders(arrays, shapes)
    (output,) = trace(lambda: function(*inputs.values())).outputs
    program = Program({name: tensor.node for name, tensor in inputs.items()}, {"out": output})
    return interpret(program, dict(zip(inputs, arrays, strict=True)) | (state or {}))["out"]


def source_of(function, *arrays, shapes=None):
    inputs = placeholders(arrays, shapes)
    traced = trace(
        lambda: trace_module("model", lambda given: function(*given.values()), inputs),
        keep_modules=True,
    )
    return module_source(traced, RootOptions())


def torch_module(function, *arrays, shapes=None):
    namespace = {}
    exec(source_of(function, *arrays, shapes=shapes), namespace)
    return namespace["Model"]().eval()


def assert_both_give(expected, function, *arrays, shapes=None):
    """Check the interpreter and the generated module against `expected`."""
    expected = np.asarray(expected)
    module = torch_module(function, *arrays, shapes=shapes)
    for actual in (
        interpreted(function, *arrays, shapes=shapes),
        module(*map(torch.from_numpy, arrays)).detach().numpy(),
    ):
        assert actual.shape == expected.shape
        assert actual.dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)


def assert_matches_torch(function, reference, *arrays, shapes=None):
    """Check both ways of running `function` against a function written in plain PyTorch."""
    expected = reference(*map(torch.from_numpy, arrays))
    assert_both_give(expected, function, *arrays, shapes=shapes)
