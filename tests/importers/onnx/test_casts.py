import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node, np_dtype_to_tensor_dtype
from support.extent import some_combinations
from support.onnx_nodes import assert_node_agrees, model_of, port, run_node

from shapewright.onnx import InferenceSession

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)


def code(dtype):
    return np_dtype_to_tensor_dtype(np.dtype(dtype))


def there_and_back(x, dtype, opset=25, **attributes):
    nodes = [
        make_node("Cast", ["x"], ["narrow"], to=code(dtype), **attributes),
        make_node("Cast", ["narrow"], ["y"], to=TensorProto.FLOAT),
    ]
    model = model_of(nodes, [port("x", x.dtype, x.shape)], ["y"], opset=opset)
    return InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@some_combinations(
    8,
    {
        "source": [np.int64, np.uint64],
        "target": [
            bool,
            np.int8,
            np.uint16,
            np.int32,
            np.uint32,
            np.float16,
            np.float32,
            np.float64,
        ],
    },
)
def test_integers_wrap_or_round_once(source, target):
    just_above_ties = [2**63 + 2**39 + 1, 2**63 + 2**10 + 1, 2**62 + 2**38 + 1]
    x = np.uint64([0, 1, 200, 2049, 65520, 2**31, 2**32, 2**63, 2**64 - 1, *just_above_ties])
    x = x.astype(source)
    np.testing.assert_array_equal(run_node("Cast", x, to=code(target)), x.astype(target))


def test_floats_truncate():
    assert_node_agrees("Cast", np.float32([-1.9, -0.5, 0.5, 127.9]), to=TensorProto.INT8)
    assert_node_agrees("Cast", np.float64([0.9, 2**32 - 0.5]), to=TensorProto.UINT32)
    assert_node_agrees("Cast", np.float32([1.5, 2**63, 1.8e19]), to=TensorProto.UINT64)
    assert_node_agrees("Cast", np.float32([0, -0.0, 1e-30, math.nan]), to=TensorProto.BOOL)


def test_a_double_is_rounded_once_to_float16():
    values = np.float64(EVERY_FLOAT16[:0x7C01])
    ties = np.append((values[1:] + values[:-1]) / 2, 65520)
    x = np.concatenate([ties, -np.nextafter(ties, 0), np.nextafter(ties, math.inf), [math.nan]])
    np.testing.assert_array_equal(run_node("Cast", x, to=TensorProto.FLOAT16), np.float16(x))


@some_combinations(3, {"name": ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"], "saturate": [0, 1]})
def test_floats_of_eight_bits(name, saturate):
    dtype, x = getattr(ml_dtypes, f"float8_{name}"), np.float32(EVERY_FLOAT16)
    greatest = float(ml_dtypes.finfo(dtype).max) if saturate else math.inf
    wanted = np.clip(x, -greatest, greatest).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(there_and_back(x, dtype, saturate=saturate), wanted)


def test_infinity_did_not_always_saturate():
    x = np.float32([math.inf, 1000])
    got = there_and_back(x, ml_dtypes.float8_e4m3fnuz, opset=21)
    np.testing.assert_array_equal(got, [math.nan, 240])


def test_floats_of_four_bits_always_saturate():
    x = np.float32([0.25, 0.26, -2.5, 5, 7, 1e9, -math.inf])
    wanted = [0, 0.5, -2, 4, 6, 6, -6]
    assert there_and_back(x, ml_dtypes.float4_e2m1fn, saturate=0).tolist() == wanted


@pytest.mark.parametrize(
    ("round_mode", "wanted"), [("up", [1, 2, 2]), ("down", [1, 1, 1]), ("nearest", [1, 1, 2])]
)
def test_powers_of_two(round_mode, wanted):
    x = np.float32([1, 1.4, 1.5, 0, math.inf])
    got = there_and_back(x, ml_dtypes.float8_e8m0fnu, round_mode=round_mode)
    assert got.tolist() == [*wanted, 2.0**-127, 2.0**127]


def test_the_bits_of_float16():
    x = EVERY_FLOAT16[~np.isnan(EVERY_FLOAT16)]
    bits = run_node("BitCast", x, to=TensorProto.INT16, opset=26)
    np.testing.assert_array_equal(bits, x.view(np.int16))
    np.testing.assert_array_equal(run_node("BitCast", bits, to=TensorProto.FLOAT16, opset=26), x)
