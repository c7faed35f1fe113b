"""One network for each kind of fault that resolving valid and invalid networks has shown."""

import sys

import numpy as np
import pytest
import torch

import shapewright as sw
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import post_order
from shapewright.ir.passes import to_primitives


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("rope(heads=1)", ("B", 2, 4)),
        ("rope(heads=2)", ("B", 2, 4)),
        ("drop_path()", ("B", 2, 4)),
        ("dy_tanh()", ("B", 2, 4)),
        ("snake()", ("B", 2, 4)),
        ("snake(channels=2)", ("B", 2, 4)),
        ("transpose(1, 3)", ("B", 2, 4, 1)),
    ],
)
def test_a_rank_that_nothing_gives_is_the_one_that_hndl_assumes(call, shape):
    source = f"reshape(2, 4); {call}; reshape(8)"
    plan = sw.resolve(source, input_shape=("B", 8), output_shape=("B", 8))
    assert plan.nodes[0].output_shapes["out"] == shape


def test_a_rank_that_is_given_later_or_by_a_last_resort_comes_first():
    later = sw.resolve("reshape(2, 2); rope(); max_pool(1)", input_shape=("B", 8))
    assert later.output_shape == ("B", 2, 2, 2)
    source = "h = transpose(reshape(2, 2), 1, 3); flatten(matmul(h, h))"
    with pytest.raises(sw.ShapewrightError, match="not an axis of a tensor of rank 3"):
        sw.resolve(source, input_shape=("B", 4))


@pytest.mark.parametrize(
    ("source", "shape", "output"),
    [
        ("adaptive_avg_pool(3)", (5,), (5,)),
        ("adaptive_avg_pool1d(3)", (5, 2, 2), (5, 2, 2)),
        (
            "broadcast_add(conv(x, 2, kernel_size=1), conv(x, 2, kernel_size=3))",
            (2, 5, 5),
            (2, 5, 5),
        ),
    ],
)
def test_a_wrong_rank_or_size_is_a_broken_constraint(source, shape, output):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve(source, input_shape=("B", *shape), output_shape=("B", *output))
    assert caught.value.code == "E_CONSTRAINT"


def test_the_largest_float_is_an_argument_as_in_hndl():
    plan = sw.resolve(f"layer_norm(eps={sys.float_info.max})", input_shape=("B", 4))
    assert plan.nodes[0].args["eps"] == sys.float_info.max


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        (f'conv1d(2, kernel_size=5, padding="same", dilation={2**62})', (2, 4)),
        (f"conv1d(2, kernel_size=1, padding={2**62}, stride={2**62})", (2, 4)),
        (f"mamba2(heads=2, head_dim=1, d_state={2**62})", (1, 1)),
        (f"deconv(1, kernel_size=3, stride={2**20})", (1, 2, 2)),
    ],
)
def test_what_is_too_large_inside_a_layer_is_refused_as_such(source, shape):
    with pytest.raises(sw.ShapewrightError, match="E_RESOURCE"):
        sw.resolve(source, input_shape=("B", *shape)).lower()


@pytest.mark.parametrize("factor", [64, 65, 2**20])
def test_an_enlargement_by_any_factor_is_a_short_program(factor):
    source = f'resize({3 * factor}, mode="linear")'
    program = sw.resolve(source, input_shape=(1, 1, 3)).lower()
    assert len(post_order(to_primitives(program).roots)) < 2000
    x = torch.tensor([[[1.0, 4.0, 2.0]]])
    expected = torch.nn.functional.interpolate(x, scale_factor=factor, mode="linear")
    np.testing.assert_allclose(interpret(program, {"x": x.numpy()})["output"], expected, atol=1e-5)
