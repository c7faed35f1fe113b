"""What a user's `forward` means by comparisons and by random draws."""

import numpy as np
import pytest
import torch

import shapewright as sw
from shapewright import tensor

ONES = np.ones((2, 256), np.float32)


def plan_of(function):
    registry = sw.Registry.builtins()
    declare = sw.declare("mine", shape="x[B, D] -> out[B, D]", summary="A test's.")
    registry.add(declare(lambda args, x: function(x)))
    source = 'linear(256, init={"weight": 0, "bias": 1})\nmine()'
    return sw.resolve(source, input_shape=("B", 256), registry=registry)


def test_a_tensor_is_compared_with_a_number_element_by_element():
    plan = plan_of(lambda x: x * (tensor.arange(256) != 0).cast(x.dtype))
    assert sw.torch.build(plan)(torch.from_numpy(ONES)).sum() == 2 * 255


def test_a_branch_can_tell_a_number_from_a_tensor():
    plan = plan_of(lambda x: x * 2 if x != 0 and (x > 0) not in (0, -1, 0.5) else x)
    assert (sw.torch.build(plan)(torch.from_numpy(ONES)) == 2).all()


@pytest.mark.parametrize("weigh", [lambda mask: 1 - mask, lambda mask: mask * 2])
def test_bools_do_not_stand_for_numbers(weigh):
    with pytest.raises(sw.ShapewrightError, match="bools can't stand for numbers"):
        plan_of(lambda x: weigh(x > 0).cast(x.dtype)).lower()


def twice(draw):
    return lambda x: abs(draw(x) - draw(x))


def in_two_steps(x):
    steps = tensor.scan(
        lambda carries, items, _: ([], tensor.dropout(items[0], p=0.5)), [], [tensor.stack([x, x])]
    )
    return abs(steps[0] - steps[1])


@pytest.mark.parametrize(
    "function",
    [
        twice(lambda x: tensor.dropout(x, p=0.5)),
        twice(tensor.randn_like),
        lambda x: twice(tensor.Dropout("drop", 0.5))(x),
        twice(
            lambda x: tensor.attention(
                *[x.reshape(-1, 1, 256, 1)] * 3, scale=1, dropout=0.99
            ).reshape(x.shape)
        ),
        in_two_steps,
    ],
)
def test_each_draw_is_new_in_pytorch_and_in_native_code(function):
    plan = plan_of(function)
    assert sw.torch.build(plan)(torch.from_numpy(ONES)).mean() > 0.5
    assert sw.Trainer(plan, loss="mean", seed=0, threads=1).step(ONES, None) > 0.5
