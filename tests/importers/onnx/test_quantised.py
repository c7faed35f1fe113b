import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from support.extent import costly, some_combinations, some_of
from support.onnx_nodes import Constant, assert_node_agrees, node_model, run_node
from support.seeded import codes, scales

from shapewright import ShapewrightError
from shapewright.importers.onnx.operators.packed import FORMATS


def test_quantising_rounds_to_even_before_the_zero_point():
    x = np.float32([1, 3, 5, -1, 600])
    assert run_node("QuantizeLinear", x, np.float32(2), np.uint8(3)).tolist() == [3, 5, 5, 3, 255]


def test_scales_may_lie_along_a_free_axis():
    x, scale = np.uint8([[1, 2, 3], [4, 5, 6]]), Constant([1, 2, 4], np.float32)
    assert_node_agrees("DequantizeLinear", x, scale, Constant([0, 9, 1], np.uint8), free=True)


def test_integer_products_do_not_saturate():
    a, b = np.full((1, 4), 250, np.uint8), np.full((4, 1), 120, np.int8)
    assert run_node("MatMulInteger", a, Constant(b)).item() == 120000


def test_padding_is_the_zero_point():
    x, w = np.full((1, 1, 3), 101, np.uint8), np.ones((1, 1, 3), np.uint8)
    assert run_node("ConvInteger", x, w, np.uint8(100), pads=[1, 1]).tolist() == [[[2, 3, 2]]]


@some_combinations(
    3,
    {
        "dtype": [np.int8, np.uint16],
        ("shape", "attributes"): [
            ((), {}),
            ((3,), {"axis": 0}),
            ((3, 3, 2), {"axis": -2, "block_size": 4}),
        ],
    },
)
def test_each_granularity(shape, attributes, dtype):
    x = np.random.default_rng(0).normal(0, 2, (3, 10, 2)).astype(np.float32)
    parameters = scales(*shape), codes(dtype, *shape)
    assert_node_agrees("QuantizeLinear", x, *parameters, free=True, **attributes)
    assert_node_agrees("DequantizeLinear", codes(dtype, *x.shape), *parameters, **attributes)


def test_dynamic_ranges():
    x = np.random.default_rng(0).normal(0, 2, 500).astype(np.float32)
    assert_node_agrees("DynamicQuantizeLinear", x, outputs=3, also=[[abs(x)], [-abs(x)], [x * 0]])


def test_zero_points_of_rows_and_columns():
    a, b = codes(np.uint8, 5, 700), codes(np.int8, 700, 5)
    of_rows, of_columns = codes(np.uint8, 5), codes(np.int8, 5)
    wanted = (np.int32(a) - of_rows[:, None]) @ (np.int32(b) - of_columns)
    np.testing.assert_array_equal(run_node("MatMulInteger", a, b, of_rows, of_columns), wanted)


def test_a_quantised_product_with_a_scale_for_each_column():
    a = codes(np.uint8, 2, 5, 30), scales(), np.uint8(120)
    b = map(Constant, (codes(np.uint8, 30, 7), scales(7), codes(np.uint8, 7)))
    assert_node_agrees("QLinearMatMul", *a, *b, np.float32(0.2), np.uint8(100), opset=10)


@pytest.mark.parametrize("group", [1, costly(2), costly(32)])
def test_a_quantised_convolution(group):
    x = codes(np.uint8, 1, 32, 20, 20), scales(), np.uint8(120)
    w = codes(np.uint8, 32, 32 // group, 3, 3), scales(32), np.full(32, 128, np.uint8)
    rest = *map(Constant, w), np.float32(0.4), np.uint8(100), Constant(codes(np.int32, 32))
    assert_node_agrees("QLinearConv", *x, *rest, pads=[1, 1, 1, 1], group=group)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", some_of(FORMATS, 4))
def test_packed_blocks(name):
    data = codes(np.uint8, 6 * FORMATS[name].bytes)
    options = {"format": f"gguf:{name}", "shape": [3, 2 * FORMATS[name].elements], "opset": 29}
    model, feeds = node_model("DequantizePacked", data, **options)
    (wanted,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(run_node("DequantizePacked", data, **options), wanted)


def test_an_unknown_format_is_named():
    with pytest.raises(ShapewrightError, match=r"E_UNSUPPORTED.*gguf:iq1_s"):
        run_node(
            "DequantizePacked", codes(np.uint8, 50), format="gguf:iq1_s", shape=[256], opset=29
        )


def test_an_output_dtype_without_a_zero_point():
    x = np.float32([-300, 2.5])
    got = run_node("QuantizeLinear", x, np.float32(1), output_dtype=TensorProto.INT8)
    assert (got.dtype, got.tolist()) == (np.int8, [-128, 2])
