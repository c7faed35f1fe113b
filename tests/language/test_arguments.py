"""Definitions that take arguments, optional inputs, and the `#map` rules that serve them."""

from functools import reduce

import numpy as np
import pytest
import torch
from support.cli import run

import shapewright as sw
from shapewright.torch import build
from shapewright.weights import load_state

STACK = """
arguments(
    layers=2, width=8,  # é
    hidden=2 * width, kind="relu" or "silu", note="", sizes=[1],
)
input([B, width])
for _ in range(layers):
    activate(linear(hidden, name="fc"), kind)
linear(sizes[-1])
"""


def test_defaults_follow_the_arguments_before_them():
    plan = sw.resolve(STACK, arguments={"width": np.int64(3), "layers": 1, "sizes": (4, 5)})
    assert (plan.input_shape, plan.output_shape) == (("B", 3), ("B", 5))
    assert plan.parameter_count == 4 * 6 + 7 * 5


@pytest.mark.parametrize("note", ['", layers=9, x="', "a\nb\\", "')\nlinear(1)#"])
def test_a_text_stays_text(note):
    assert (
        sw.resolve(STACK, arguments={"note": note}).semantic_digest
        == sw.resolve(STACK).semantic_digest
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"layer": 1}, "did you mean layers"),
        ({"layers": "1"}, "layers must be a number"),
        ({"layers": True}, "layers must be a number"),
        ({"note": -1}, "note must be a string"),
        ({"width": 10**5000}, "width is too large"),
        ({"sizes": reduce(lambda inner, _: [inner], range(250), 1)}, "sizes is too large"),
        ({"kind": "gelu"}, 'must be "relu" or "silu"'),
        ({"width": float("nan")}, "cannot be nan"),
        ({"sizes": [object]}, "sizes cannot be"),
        ([1], "must map names to values"),
    ],
)
def test_wrong_arguments_are_named(arguments, words):
    with pytest.raises(sw.ShapewrightError, match=words) as caught:
        sw.resolve(STACK, arguments=arguments)
    assert caught.value.code == "E_ARGUMENT"


def test_the_names_of_misplaced_arguments_cause_no_further_fault():
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve("input([B, 4])\narguments(width=8)\nlinear(width)")
    assert [each.code for each in caught.value.errors] == ["E_SYNTAX"]


def test_the_source_that_a_command_prints_gives_the_same_plan(tmp_path):
    (path := tmp_path / "stack.hndl").write_text(STACK, "utf-8")
    source = run("inspect", f'{path}(layers=3, kind="silu")', "--source").out
    expected = sw.resolve(STACK, arguments={"layers": 3, "kind": "silu"})
    assert (
        sw.resolve(source).semantic_digest
        == expected.semantic_digest
        != sw.resolve(STACK).semantic_digest
    )
    assert "E_SYNTAX" in run("inspect", f"{path}(layers=len(x))").err


def test_an_optional_input_is_filled_and_survives_json():
    plan = sw.resolve("input(x=[B, 3], shift=[B, 3] or 2)\nx + shift")
    model, x = sw.compile(sw.Plan.from_json(plan.to_json())), np.ones((2, 3), np.float32)
    assert [y[0, 0] for y in (model(x), model(x=x, shift=None), model(x, x))] == [3, 3, 2]


@pytest.mark.parametrize(
    ("written", "defaults"),
    [("(1, 3) or 2", {"b": 2}), ("SHAPES[0] or -2", {"b": -2}), ("SHAPES[0] or [1, 3]", {})],
)
def test_or_gives_a_default_however_the_shape_is_written(written, defaults):
    assert (
        sw.resolve(f"SHAPES = [[1, 3]]\ninput(a=[B, 3], b={written})\na + b").defaults == defaults
    )


def test_an_optional_input_need_not_be_read(tmp_path):
    plan, x = sw.resolve("input(x=[B, 3], spare=int64[B] or 0)\nrelu(x)"), np.ones((2, 3), "f4")
    sw.compile(plan).save(tmp_path / "net.safetensors")
    model = sw.load(tmp_path / "net.safetensors")
    for result in model(x), model(x, [7, 8]), build(model.plan)(torch.ones(2, 3), torch.arange(2)):
        np.testing.assert_array_equal(result, x)


def test_rules_compute_indices_and_pass_over_what_is_optional():
    plan = sw.resolve("""
input([B, 1])
linear(1, bias=False, name="fc1")
linear(1, bias=False, name="fc3")
#map layer.{i}.w -> fc{2*i + 1}.weight
#map spare       -> fc3.weight (fallback)
#map head.*      -> classifier.* (optional)
""")
    names = ["spare", "layer.0.w", "head.weight", "layer.1.w"]
    for count, expected in (4, [1, 3]), (3, [1, 0]):
        stored = {name: np.full((1, 1), n, np.float32) for n, name in enumerate(names[:count])}
        assert [array.item() for array in load_state(plan, stored).values()] == expected
