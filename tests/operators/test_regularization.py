"""Dropout in training: by PyTorch's generator, and by the IR's counter-based bits."""

import numpy as np
import pytest
import torch
from support.backends import plan_of

import shapewright as sw
from shapewright import tensor
from shapewright.dims import symbol
from shapewright.ir.composites.randomness import random_bits
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import interpret
from shapewright.ir.program import Program

KEY = tensor.placeholder("key", (), tensor.DType.I64)
X = tensor.placeholder("x", (symbol("B"), 8))
ONES = np.ones((2000, 8), np.float32)


def run(result, key):
    program = Program({"x": X.node, "key": KEY.node}, {"out": result.node})
    return interpret(program, {"x": ONES, "key": np.int64(key)})["out"]


def test_the_bits_are_splitmix64():
    def slow(state, count):
        for _ in range(count):
            z = state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    for key in (0, 7, -(2**63)):
        bits = run(random_bits(KEY, shape=(5, 7)), key)
        assert bits.view(np.uint64).ravel().tolist() == list(slow(key, 35))


@pytest.mark.parametrize("backend", ["torch", "ir"])
@pytest.mark.parametrize(
    ("source", "traced", "share", "kept_value"),
    [
        ("dropout(0.75)", tensor.dropout(X, KEY, p=0.75), 0.25, 4),
        ("dropout(0)", tensor.dropout(X, KEY, p=0), 1, 1),
        ("drop_path(0.5)", tensor.drop_path(X, KEY, p=0.5), 0.5, 2),
        (
            "drop_path(0.25, scale_by_keep=False)",
            tensor.drop_path(X, KEY, p=0.25, scale_by_keep=False),
            0.75,
            1,
        ),
        ("drop_path(1)", tensor.drop_path(X, KEY, p=1), 0, 0),
    ],
)
def test_training(source, traced, share, kept_value, backend):
    if backend == "ir":
        y = run(traced, 1)
        gradient = run(tensor.Tensor(gradients(traced.sum().node, [X.node])[0]), 1)
    else:
        torch.manual_seed(0)
        x = torch.tensor(ONES, requires_grad=True)
        result = sw.torch.build(plan_of(source, ("B", 8))).train()(x)
        y, gradient = result.detach().numpy(), torch.autograd.grad(result.sum(), x)[0].numpy()
    assert set(np.unique(y)) <= {0, kept_value}
    assert (y != 0).mean() == pytest.approx(share, abs=0.04)
    assert (y == y[:, :1]).all() == (source != "dropout(0.75)")
    np.testing.assert_array_equal(gradient, y)


def test_neighbouring_keys_give_unrelated_masks():
    first, again, second = (run(tensor.dropout(X, KEY, p=0.5), key) for key in (1, 1, 2))
    assert (first == again).all()
    assert (first == second).mean() == pytest.approx(0.5, abs=0.02)
