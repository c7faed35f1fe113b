"""The vector functions against NumPy's in double precision, over every kind of float."""

import math
from operator import methodcaller

import numpy as np
import pytest
from support.native import tensors

from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import maximum
from shapewright.native import run_program

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 1e-45, 3.4e38, -3.4e38, 88.72, -103.9]
FUNCTIONS = {
    name: getattr(np, name)
    for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sqrt")
} | {"erf": np.vectorize(math.erf), "exp + 1": lambda x: np.exp(x) + 1}


def floats():
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, 30_000, np.uint32).view(np.float32)
    usual = rng.standard_normal(30_000) * 10.0 ** rng.uniform(-3, 2, 30_000)
    return np.concatenate([np.float32(SPECIAL), anything[~np.isnan(anything)], np.float32(usual)])


def natively(function, *arrays, numerics="fast"):
    program, _ = tensors(function, [array.shape for array in arrays])
    inputs = {f"x{number}": array for number, array in enumerate(arrays)}
    return run_program(program, inputs, numerics=numerics)["y"], program, inputs


@pytest.mark.parametrize("numerics", ["fast", "exact"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_a_few_ulp_for_every_argument(name, numerics):
    x = floats()
    function = (lambda each: each.exp() + 1) if name == "exp + 1" else methodcaller(name)
    actual, *_ = natively(function, x, numerics=numerics)
    with np.errstate(all="ignore"):
        precise = FUNCTIONS[name](x.astype(np.float64))
        rounded = precise.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    ulp = np.spacing(np.minimum(np.abs(rounded[finite]), np.float32(3e38)))
    assert (np.abs(actual[finite] - precise[finite]) / ulp).max() <= 6


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"exp + 1"}))
def test_doubles_are_within_a_few_ulp_for_every_argument(name):
    rng = np.random.default_rng(0)
    anything = rng.integers(-(2**63), 2**63, 20_000).view(np.float64)
    near_zeros_of_sine = [6381956970095103 * 2.0**797, *(np.arange(1, 500) * (np.pi / 2))]
    usual = [*rng.uniform(-7, 7, 5000), *rng.uniform(-750, 750, 5000), 5e-324, 709.78]
    x = np.concatenate([SPECIAL, anything[~np.isnan(anything)], near_zeros_of_sine, usual])
    program, _ = tensors(methodcaller(name), [x.shape], dtype=DType.F64)
    actual = run_program(program, {"x0": x})["y"]
    with np.errstate(all="ignore"):
        precise = FUNCTIONS[name](x)
    finite = np.isfinite(precise)
    np.testing.assert_array_equal(actual[~finite], precise[~finite])
    np.testing.assert_array_max_ulp(actual[finite], precise[finite], 8)


@pytest.mark.parametrize("numerics", ["fast", "exact"])
def test_a_maximum_keeps_nan_from_either_side(numerics):
    a, b = (each.ravel() for each in np.meshgrid(np.float32(SPECIAL), np.float32(SPECIAL)))
    np.testing.assert_array_equal(natively(maximum, a, b, numerics=numerics)[0], np.maximum(a, b))
    rows = np.ones((41, 41), np.float32)
    np.fill_diagonal(rows, np.nan)
    for axis in (0, 1):
        assert np.isnan(
            natively(lambda x, axis=axis: x.max(axis), rows, numerics=numerics)[0]
        ).all()


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16, DType.I32, DType.I64, DType.BOOL])
def test_casts_there_and_back(dtype):
    actual, program, inputs = natively(lambda x: x.cast(dtype).cast(DType.F32), floats())
    np.testing.assert_array_equal(actual, interpret(program, inputs)["y"])
