"""The form of a quantised weight, and the search for its scales."""

import numpy as np
import pytest
from support.quantized import random_weight

from shapewright.ir.interpreter import interpret
from shapewright.ir.program import Program
from shapewright.ir.tensor import placeholder
from shapewright.quantization import products, rounding


@pytest.mark.parametrize(
    ("bits", "block", "has_offsets"), [(4, 32, True), (5, 32, False), (6, 16, False), (8, 64, True)]
)
def test_arrays_graphs_and_products_agree(bits, block, has_offsets):
    weight, arrays = random_weight(5, 64, bits, block, has_offsets), {}
    declared, x = weight.declare("w", arrays), placeholder("x", (3, 64))
    # Whole numbers with an extreme in each block lose nothing in bytes.
    arrays["x"] = np.random.default_rng(0).integers(-127, 128, (3, 64)).astype(np.float32)
    arrays["x"][:, ::16] = 127
    outputs = {"w": declared.values().node, "y": products.linear_by_blocks(x, declared, block).node}
    results = interpret(Program({"x": x.node}, outputs), arrays)
    np.testing.assert_array_equal(results["w"], weight.values())
    expected = arrays["x"].astype(np.float64) @ weight.values().T
    np.testing.assert_allclose(results["y"], expected, atol=1e-6 * np.abs(expected).max())


def test_searched_scales_beat_that_of_the_extreme_value():
    matrix = np.random.default_rng(0).standard_t(5, (64, 128)).astype(np.float32)
    blocks = matrix.reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = np.rint(blocks / scales).clip(-8, 7) * scales
    searched = rounding.in_blocks(matrix, 4).values()
    assert np.sum((searched - matrix) ** 2) < 0.93 * np.sum((plain - blocks) ** 2)


def test_important_columns_lose_less():
    matrix = np.random.default_rng(0).standard_normal((256, 32), np.float32)
    importance = np.where(np.arange(32) < 2, 1000, 1)
    losses = [
        np.sum((rounding.in_blocks(matrix, 4, each).values() - matrix)[:, :2] ** 2)
        for each in (None, importance)
    ]
    assert losses[1] < 0.5 * losses[0]


@pytest.mark.parametrize("size", [0, 1e-25, 1e25])
def test_weights_of_any_size(size):
    matrix = np.random.default_rng(0).standard_normal((4, 64), np.float32) * np.float32(size)
    np.testing.assert_allclose(rounding.in_blocks(matrix, 4).values(), matrix, atol=0.4 * size)
    np.testing.assert_allclose(rounding.per_channel(matrix, 8).values(), matrix, atol=0.02 * size)
