"""The fluent tensor, on the interpreter and in generated PyTorch code, against NumPy."""

import numpy as np
import pytest
from support.traced import assert_both_give, random

import shapewright.tensor as st
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import symbol

B, T = symbol("B"), symbol("T")
X, Y = random(2, 5, 6), random(5, 1)

AS_IN_NUMPY = [
    lambda x, y: (1 - x) * y - y / 3 + 2 / (x * x + 1) - (-x),
    lambda x, y: y - x,
    lambda x, y: x / x.shape[1] + x.shape[0],
    lambda x, y: (x < y) | ~(x >= 0.5) & (y > 0) ^ (x <= y),
    lambda x, y: x.sum((0, 2)) + x.max((0, -1)) * x.min((2, 0)) - x.mean(),
    lambda x, y: x[:, 1:, None, ::2],
    lambda x, y: x[..., -1] + x[:, :, 0],
    lambda x, y: x[:, -3:-1, 1:99:3],
    lambda x, y: x[:, -1],
    lambda x, y: x[:, 1::2],
    lambda x, y: x.reshape(-1, 3, 2),
]

OURS_AND_NUMPY = [
    (lambda x, y: x.sum(1, keepdim=True), X.sum(1, keepdims=True)),
    (lambda x, y: x.permute(2, 0, 1).max(1), X.transpose(2, 0, 1).max(1)),
    (lambda x, y: x.moveaxis(0, -1).transpose(0, 1).flip(1), X.transpose(2, 1, 0)[:, ::-1]),
    (lambda x, y: x.unflatten(2, (2, -1)).flatten(1, 2), X.reshape(2, 10, 3)),
    (lambda x, y: y.expand(x.shape) + 1, np.broadcast_to(Y + 1, X.shape)),
    (lambda x, y: x.pad({1: (1, 2)}, 7), np.pad(X, [(0, 0), (1, 2), (0, 0)], constant_values=7)),
    (lambda x, y: x.window(1, 2, 2, 2), np.stack([X[:, [0, 2]], X[:, [2, 4]]], -1)),
    (lambda x, y: st.concat(x.chunk(3, -1)[::-1], 2), X[..., [4, 5, 2, 3, 0, 1]]),
    (lambda x, y: st.concat(x.split([1, x.shape[1] - 1], 1)[::-1], 1), np.roll(X, -1, 1)),
    (lambda x, y: st.stack([x, st.full(x.shape, 2)], 1), np.stack([X, X * 0 + 2], 1)),
    (lambda x, y: st.where(x > 0, y, 0), np.where(X > 0, Y, 0)),
    (lambda x, y: st.where(x > 0, 1.5, 0), np.where(X > 0, 1.5, 0)),
    (lambda x, y: st.minimum(st.maximum(0, x), y), np.minimum(np.maximum(X, 0), Y)),
    (lambda x, y: (st.arange(x.shape[1]) - 3) // 2 * 10 % 7, (np.arange(5) - 3) // 2 * 10 % 7),
    (lambda x, y: y.gather(st.arange(4) // 2), Y[[0, 0, 1, 1]]),
    (lambda x, y: x.gather(st.arange(3) % 2), X[[0, 1, 0]]),
    (lambda x, y: x * st.scalar(x.shape[1]).sqrt(), X * 5**0.5),
    (lambda x, y: (x * 3).cast(st.DType.I32).sum(0), (X * 3).astype(np.int32).sum(0)),
    (
        lambda x, y: x.exp().log1p() + x.expm1().sin() + abs(x).sqrt().log() * x.cos().tanh(),
        np.log1p(np.exp(X)) + np.sin(np.expm1(X)) + np.log(abs(X)) / 2 * np.tanh(np.cos(X)),
    ),
]


@pytest.mark.parametrize("shapes", [None, [(B, T, 6), (T, 1)]])
@pytest.mark.parametrize(
    ("function", "expected"), [(each, each(X, Y)) for each in AS_IN_NUMPY] + OURS_AND_NUMPY
)
def test_agrees_with_numpy(function, expected, shapes):
    assert_both_give(expected, function, X, Y, shapes=shapes)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_least_integer_is_the_minimum(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[least, 0], [most, -1], [most, most]], dtype)
    assert_both_give(x.min(1), lambda x: x.min(1), x)
    assert_both_give(np.minimum(x, 0), lambda x: st.minimum(x, 0), x)
    assert_both_give(np.minimum(x, least), lambda x: st.minimum(least, x), x)


def test_scan_carries_state_and_sees_outer_values():
    def recurrence(x, y):
        gain = y.sum().tanh()

        def body(carries, items, position):
            total, previous = carries
            moved = total * gain + items[0] * position.cast(st.DType.F32)
            return [moved, total], moved * moved + previous

        zeros = st.full((x.shape[0], 6), 0)
        return st.scan(body, [zeros, zeros], [x.moveaxis(1, 0)]) + gain

    total = previous = np.zeros((2, 6), np.float32)
    gain, expected = np.tanh(Y.sum()), []
    for position in range(5):
        moved = total * gain + X[:, position] * position
        expected.append(moved * moved + previous + gain)
        total, previous = moved, total
    assert_both_give(expected, recurrence, X, Y, shapes=[(B, T, 6), (T, 1)])


def test_movement_that_changes_nothing_adds_no_node():
    x = st.placeholder("x", (B, 4, 6))
    same = x.transpose(1, 2).permute(0, 2, 1).flatten(1).reshape(x.shape)[:, :].pad({1: (0, 0)})
    assert same.node is x.node


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda x: x + x.transpose(1, 2), "can't broadcast"),
        (lambda x: x + st.arange(6), "one dtype"),
        (lambda x: x.sum(3), "no axis 3"),
        (lambda x: x.unflatten(1, (3, -1)), "can't arrange"),
        (lambda x: x.chunk(4, 2), "do not fill"),
        (lambda x: x.chunk(0, 2), "into 0 parts"),
        (lambda x: x[0, 0, 0, 0], "too many indices"),
        (lambda x: x[1.5], "must be an integer"),
        (lambda x: x[:, :1.5], "must be an integer"),
        (lambda x: x[::1.5], "must be an integer"),
        (lambda x: x & x, "take bools"),
        (lambda x: x if x > 0 else -x, "no value to branch on"),
    ],
)
def test_mistakes_are_explained(mistake, complaint):
    with pytest.raises(ShapewrightError, match=complaint):
        mistake(st.placeholder("x", (B, 4, 6)))
