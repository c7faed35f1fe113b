"""Maths, activations and logic, against NumPy in more precision and Python's integers."""

import math
import operator

import numpy as np
import pytest
from support.extent import costly, some_combinations, some_of
from support.onnx_nodes import Constant, assert_node_agrees, run_node

from shapewright import ShapewrightError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 0.5, -0.5, 2, -2, 2.5, 3, -3, 89, 710]
INTEGERS = [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def floats(dtype, count=3000, seed=0):
    rng = np.random.default_rng(seed)
    anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    near_one = 1 + rng.standard_normal(count) * 10.0 ** rng.uniform(-9, 0, count)
    return np.concatenate([SPECIAL, anything, near_one, rng.normal(0, 3, count)]).astype(dtype)


def pairs(values):
    return [each.ravel() for each in np.meshgrid(values, values)]


def integers(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = [least, least + 1, most, most - 1, most // 2, most // 2 + 1, *range(-3, 9), 31, 63, 64]
    drawn = np.random.default_rng(0).integers(least, most, 12, dtype).tolist()
    return np.array([each for each in (*edges, *drawn) if least <= each <= most], dtype)


def assert_within_ulp(got, precise, ulp):
    wanted = precise.astype(got.dtype)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite])
    np.testing.assert_array_max_ulp(got[finite], wanted[finite], ulp)
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(wanted[finite]))


@some_combinations(
    12,
    {
        "dtype": [np.float32, np.float64],
        ("op_type", "function", "ulp"): [
            *((name, getattr(np, name.lower()), 6) for name in ("Tan", "Sinh", "Cosh")),
            *((name, getattr(np, name.lower()), 6) for name in ("Asin", "Acos", "Atan")),
            *((name, getattr(np, name.lower()), 6) for name in ("Asinh", "Acosh", "Atanh")),
            *((name, getattr(np, name.lower()), 0) for name in ("Abs", "Floor", "Ceil", "Round")),
        ],
    },
)
def test_functions_are_accurate_for_every_argument(op_type, function, ulp, dtype):
    x = floats(dtype)
    assert_within_ulp(run_node(op_type, x), function(x.astype(np.float64)), ulp)


@pytest.mark.parametrize("dtype", [costly(np.float16), np.float32, np.float64])
def test_a_power_is_accurate_up_to_overflow(dtype):
    x, y = pairs(np.array(SPECIAL, dtype))
    bases = floats(dtype)
    reach = np.log(np.finfo(dtype).max) * np.random.default_rng(1).uniform(-1, 1, bases.size)
    exponents = (reach / np.log(np.abs(bases))).astype(dtype)
    x, y = np.concatenate([x, bases, -bases]), np.concatenate([y, exponents, exponents.round()])
    assert_within_ulp(run_node("Pow", x, y), np.float64(x) ** np.float64(y), 16)


@pytest.mark.parametrize("exponent", [0, costly(3), costly(1.5), -0.5, 0.3, costly(100)])
def test_a_constant_power(exponent):
    x = np.float32([0, 1e-3, 0.9, 1, 2, -2, math.nan])
    assert_node_agrees("Pow", x, Constant([[exponent]], np.float32))


def test_powers_of_integers_are_exact():
    x, y = [3, -3, 2, -1, 1, 0, 7], [39, 39, -1, -3, -5, 0, 1]
    assert run_node("Pow", x, y).tolist() == [3**39, -(3**39), 0, -1, 1, 1, 7]
    assert run_node("Pow", [3, -2], Constant(39)).tolist() == [3**39, -(2**39)]
    assert run_node("Pow", [0, 0, 1, -1], [-3, *[-(2**63)] * 3]).tolist() == [0, 0, 1, 1]
    roots = np.arange(2000)
    np.testing.assert_array_equal(run_node("Pow", roots**2, np.float32(0.5)), roots)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_a_remainder_of_floats_is_exact(fmod, function, dtype):
    a, b = pairs(np.concatenate([floats(dtype, 50), [np.finfo(dtype).smallest_subnormal * 3]]))
    assert_within_ulp(run_node("Mod", a, b, fmod=fmod, opset=28), function(a, b), 0)


def test_integer_division_truncates():
    a, b = [-9, 9, 2**53 + 1], [4, -4, 1]
    assert run_node("Div", a, b).tolist() == [-2, -2, 9007199254740993]
    assert run_node("Mod", a, b).tolist() == [3, -3, 0]
    assert run_node("Mod", a, b, fmod=1).tolist() == [-1, 1, 0]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@some_combinations(
    20,
    {
        "dtype": INTEGERS,
        ("op_type", "attributes", "function"): [
            ("Sub", {}, operator.sub),
            ("Mul", {}, operator.mul),
            ("Div", {}, truncated),
            ("Mod", {}, operator.mod),
            ("Mod", {"fmod": 1}, lambda a, b: a - truncated(a, b) * b),
            ("Min", {}, min),
            ("Max", {}, max),
            ("LessOrEqual", {}, operator.le),
            ("BitwiseAnd", {}, operator.and_),
            ("BitwiseOr", {}, operator.or_),
            ("BitShift", {"direction": "LEFT"}, lambda a, b: a << (b if 0 <= b < 64 else 64)),
            ("BitShift", {"direction": "RIGHT"}, lambda a, b: a >> (b if 0 <= b < 64 else 64)),
        ],
    },
)
def test_integers_over_their_whole_range(op_type, attributes, function, dtype):
    a, b = pairs(integers(dtype))
    b = np.where(b == 0, 1, b) if op_type in ("Div", "Mod") else b
    got = run_node(op_type, a, b, opset=28, **attributes)
    wanted = [function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    np.testing.assert_array_equal(got, np.array(wanted, np.uint64).astype(got.dtype))


@pytest.mark.parametrize(
    ("op_type", "function"),
    [("Equal", np.equal), ("GreaterOrEqual", np.greater_equal), ("Min", np.minimum)],
)
def test_comparisons_with_nan(op_type, function):
    a, b = pairs(np.float32(SPECIAL))
    np.testing.assert_array_equal(run_node(op_type, a, b), function(a, b))


def test_bools_are_compared_and_chosen():
    a, b = pairs([False, True])
    assert_node_agrees("Equal", a, b)
    np.testing.assert_array_equal(run_node("Where", a, b, ~b), a == b)


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


@some_combinations(
    6,
    {
        ("dtype", "tolerance"): [(np.float32, 2e-6), (np.float64, 1e-13)],
        ("op_type", "attributes", "function"): [
            ("Sigmoid", {}, logistic),
            ("Swish", {"alpha": 2.0}, lambda x: x * logistic(2 * x)),
            ("Softplus", {}, lambda x: np.logaddexp(0, x)),
            ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(0, x))),
            ("Softsign", {}, lambda x: x / (1 + abs(x))),
            (
                "Selu",
                {"alpha": 2.0, "gamma": 3.0},
                lambda x: 3 * np.where(x > 0, x, 2 * np.expm1(x)),
            ),
            ("Celu", {"alpha": 2.0}, lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2))),
        ],
    },
)
def test_activations_are_accurate_in_their_tails(op_type, attributes, function, dtype, tolerance):
    sizes = np.concatenate([10.0 ** np.arange(-30, 30), np.arange(40)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    got = run_node(op_type, x, opset=28, **attributes)
    np.testing.assert_allclose(got, function(np.float64(x)), rtol=tolerance, atol=1e-37)


@pytest.mark.parametrize("opset", [7, 10])
def test_an_old_clip_takes_attributes(opset):
    x = np.float32([-2, 0, 2, math.nan])
    assert_node_agrees("Clip", x, min=-1.0, opset=opset)
    assert_node_agrees("Clip", np.float16(x), min=-1.0, max=0.1, opset=opset)


@pytest.mark.parametrize("op_type", some_of(["Div", "Pow", "Max", "Less", "Sum", "PRelu"], 2))
def test_scalars_empty_tensors_and_free_axes(op_type):
    def ramp(*shape):
        return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)

    shapes = [((2, 3), (1,)), ((0, 3), (3,))]
    assert_node_agrees(op_type, ramp(4, 5), ramp(5), also=[[ramp(*a), ramp(*b)] for a, b in shapes])
    assert_node_agrees(op_type, ramp(), ramp())


def test_a_direction_is_checked():
    with pytest.raises(ShapewrightError, match=r"E_CONSTRAINT.*no direction 'UP'"):
        run_node("BitShift", np.uint8([1]), np.uint8([1]), direction="UP")
