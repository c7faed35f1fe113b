"""The checks pass a sound operator, and catch each kind of unsound one."""

import copy

import pytest
import torch
from support.extent import some_of
from torch import nn

import shapewright as sw
from shapewright import testing
from shapewright.ir.composites import COMPOSITES, composite


def registry_with(function, reference=lambda x: 2 * x, **changes):
    registry = sw.Registry.builtins()
    fields = {
        "shape": "x[B, D] -> out[B, D]",
        "summary": "Doubles.",
        "examples": [sw.Example("twice()", ("B", 3), ("B", 3))],
        "reference": lambda module: reference,
    }

    @registry.operator("twice", **fields | changes)
    class Twice(nn.Module):
        """Computes `2 * x`."""

        def forward(self, x):
            return function(x)

    return registry


def test_sound_operators_pass():
    testing.check_operator(registry_with(lambda x: x + x), "twice", dtypes=["float32", "bfloat16"])
    testing.check_operator(sw.Registry.builtins(), "linear")


@pytest.mark.parametrize(
    ("function", "changes", "words"),
    [
        (lambda x: 3 * x, {}, "differs from its reference"),
        (lambda x: x + x.detach(), {}, "differs from its reference"),
        (lambda x: x / 0, {}, "output is not finite"),
        (lambda x: 2 * x + (0 * x).sqrt(), {}, "a gradient is not finite"),
        (lambda x: 2 * x.double(), {}, "float64"),
        (lambda x: 2 * x, {"examples": []}, "no examples"),
        (lambda x: 2 * x, {"examples": [sw.Example("relu()", ("B", 3))]}, "never calls twice"),
        (lambda x: 2 * x, {"args": {"k": sw.Arg(int, 1)}}, "k of twice has no help"),
    ],
)
def test_unsound_operators_fail(function, changes, words):
    with pytest.raises(AssertionError, match=words):
        testing.check_operator(registry_with(function, **changes), "twice")


def test_a_pytorch_spelling_that_is_not_the_decomposition_fails():
    @composite(torch="3 * {x}")
    def misspelt_twice(x):
        return 2 * x

    @sw.declare("twice", shape="x[B, D] -> out[B, D]", examples=[sw.Example("twice()", ("B", 3))])
    def twice(args, x):
        """Doubles.

        Computes `2 * x`.
        """
        return misspelt_twice(x)

    (registry := sw.Registry.builtins()).add(twice)
    try:
        with pytest.raises(AssertionError, match="on PyTorch differs from the interpreter"):
            testing.check_operator(registry, "twice")
    finally:
        del COMPOSITES["misspelt_twice"]


def test_parameters_for_pytest():
    registry = registry_with(abs)
    (param,) = testing.example_params(registry, ["twice"])
    assert (param.id, param.values) == ("twice-0", testing.example_cases(registry, ["twice"])[0])
    assert [each.id for each in testing.operator_params(registry)] == list(registry.aliases)
    assert testing.example_cases(registry, ["pretrained"], network=False) == []


def test_example_inputs():
    shapes = {"ids": ("B", "T"), "x": ("B", 3)}
    example = sw.Example("", shapes, input_dtype={"ids": "int64"})
    inputs = testing.example_input(example, 4, "cpu", torch.float16)
    found = [(x.shape, x.dtype) for x in inputs.values()]
    assert found == [((4, 8), torch.int64), ((4, 3), torch.float16)]


@pytest.mark.parametrize(
    ("device", "dtype"), [("cpu", "bfloat16"), (torch.device("cpu"), torch.bfloat16)]
)
def test_one_device_dtype_or_name_needs_no_list(device, dtype):
    seen = set()
    registry = registry_with(lambda x: seen.add(x.dtype) or 2 * x)
    testing.check_operator(registry, "twice", devices=device, dtypes=dtype)
    assert torch.bfloat16 in seen
    assert len(testing.example_cases(registry, "twice")) == 1


BUILTINS = sw.Registry.builtins()


def test_every_built_in_operator_with_a_forward_has_a_reference():
    assert [each.alias for each in BUILTINS.operators if not each.reference] == ["pretrained"]


@pytest.mark.parametrize("case", some_of(testing.example_cases(BUILTINS, network=False), 20))
def test_a_built_in_operator_agrees_with_its_reference(case):
    assert testing.check_reference(BUILTINS, *case)


def test_a_built_in_reference_follows_the_layers_state_and_mode_but_not_its_code():
    layer = copy.deepcopy(sw.torch.network("batch_norm()", input_shape=("B", 3)))[0]
    reference, x = BUILTINS.get("batch_norm").reference(layer), torch.arange(12.0).reshape(4, 3)
    for training in True, False:
        torch.testing.assert_close(layer.train(training)(x), reference(x))
    layer.eps = 10
    assert not torch.allclose(layer(x), reference(x))
    with pytest.raises(sw.ShapewrightError, match="not a layer that was built"):
        BUILTINS.get("relu").reference(nn.ReLU())
