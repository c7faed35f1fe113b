"""Weights that are held in 16 bits, and widened in registers."""

import numpy as np
import pytest
from support.native import tensors

import shapewright as sw
from shapewright.compiler.llvm import functions
from shapewright.ir.nodes import DType
from shapewright.native import run_program
from shapewright.weights import load_state, widen
from shapewright.weights.modules import narrowest

MATRIX = np.random.default_rng(0).standard_normal((300, 256), np.float32)


def as_float16(array):
    return array.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("has_instruction", [True, False])
def test_every_float16_is_widened_truly(has_instruction, monkeypatch, tmp_path):
    if not has_instruction:
        monkeypatch.setattr(functions, "host_features", frozenset)
        monkeypatch.setenv("SHAPEWRIGHT_CACHE", str(tmp_path))
    halves = np.arange(2**16 + 3).astype(np.uint16).view(np.float16).astype(np.float32)
    program, _ = tensors(lambda x: x.cast(DType.F16).cast(DType.F32), [halves.shape])
    actual = run_program(program, {"x0": halves})["y"]
    np.testing.assert_array_equal(actual, halves)
    assert (np.signbit(actual) == np.signbit(halves)).all()


@pytest.mark.parametrize(
    ("matrix", "dtype"),
    [
        (MATRIX, np.float32),
        (as_float16(MATRIX * 1e-3), np.float16),
        ((MATRIX.view(np.uint32) >> 16 << 16).view(np.float32), np.uint16),
        (np.vstack([as_float16(MATRIX), np.full((1, 256), 2**16, np.float32)]), np.float32),
    ],
)
def test_a_matrix_is_narrowed_only_if_it_loses_nothing(matrix, dtype):
    assert narrowest(matrix).dtype == dtype
    np.testing.assert_array_equal(widen(narrowest(matrix)), matrix)


def test_a_step_in_16_bits_gives_the_logits_of_a_whole_call():
    plan = sw.zoo("gpt", vocabulary=2100, positions=9, width=32, layers=1, heads=2)
    state = {key: as_float16(array) for key, array in load_state(plan, seed=0).items()}
    model, ids = sw.compile(plan, state), np.array([[5, 2099, 7]])
    np.testing.assert_allclose(model.session().feed(ids), model(ids)[:, -1], atol=1e-5)
    assert any(array.dtype == np.float16 for array in model._decoder._weights.values())
