import math

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from support.extent import some_combinations, some_of
from support.onnx_nodes import (
    Constant,
    assert_node_agrees,
    model_of,
    port,
    run_node,
)

import shapewright as sw
from shapewright import ShapewrightError

KINDS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def drawn(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(0.5, 4, shape).astype(dtype)


@pytest.mark.parametrize("kind", some_of(KINDS, 4))
def test_axes_as_an_attribute_or_an_input(kind):
    name, x = f"Reduce{kind}", drawn(3, 4, 5)
    assert_node_agrees(name, x, axes=[2, 0], keepdims=0, opset=7, also=[[drawn(1, 9, 2)]])
    assert_node_agrees(name, drawn(3, 4, dtype=np.int32), Constant([-1]), opset=18)
    assert_node_agrees(name, drawn(), opset=18)


@pytest.mark.parametrize("kind", some_of(sorted(set(KINDS) - {"Mean"}), 3))
def test_reducing_nothing(kind):
    assert_node_agrees(
        f"Reduce{kind}", drawn(2, 3), Constant([1]), also=[[drawn(2, 0)], [drawn(0, 2)]]
    )


def test_no_axes_still_squares():
    assert run_node("ReduceSumSquare", [-2, 3], noop_with_empty_axes=1).tolist() == [4, 9]


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_extremes_of_integers(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([1, least, most, least, most], dtype)
    assert [run_node(name, x).item() for name in ("ReduceMin", "ReduceMax")] == [least, most]
    assert run_node("ArgMin", x, select_last_index=1).item() == 3
    assert run_node("TopK", x, Constant([5]), largest=0, outputs=2)[1].tolist() == [1, 3, 0, 2, 4]
    assert run_node("ReduceMin", x[:0]).item() == most


def test_log_sum_exp_of_great_and_infinite_values():
    x = np.float32([[1000, 1000], [-math.inf, -math.inf], [math.inf, 0]])
    got = run_node("ReduceLogSumExp", x, Constant([1]), keepdims=0)
    np.testing.assert_allclose(got, [1000 + math.log(2), -math.inf, math.inf], rtol=1e-7)


def test_shape_arithmetic_is_compiled_once(tmp_path):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("ReduceProd", ["shape"], ["count"]),
        make_node("Div", ["count", "two"], ["half"]),
        make_node("Equal", ["half", "none"], ["is_none"]),
        make_node("Where", ["is_none", "two", "half"], ["rows"]),
        make_node("ConstantOfShape", ["rows"], ["y"]),
    ]
    inputs = [port("x", np.float32, ["B", "T", 4])]
    model = model_of(nodes, inputs, ["y"], {"two": [2], "none": [-1]})
    onnx.save(model, tmp_path / "net.onnx")
    loaded = sw.load(tmp_path / "net.onnx")
    assert [loaded(drawn(b, t, 4)).shape for b, t in [(2, 3), (5, 7)]] == [(12,), (70,)]
    assert loaded.compilations == 1


@pytest.mark.parametrize(
    ("opset", "wanted"), [(11, [0.125, 0.375, 0.25, 0.25]), (13, [0.25, 0.75, 0.5, 0.5])]
)
def test_softmax_has_each_version_s_meaning(opset, wanted):
    got = run_node("Softmax", np.log(np.float32([[[1, 3], [2, 2]]])), opset=opset)
    np.testing.assert_allclose(got.ravel(), wanted, rtol=1e-6)


@some_combinations(3, {"op_type": ["Softmax", "LogSoftmax", "Hardmax"], "opset": [7, 13]})
def test_normalising_at_any_size(op_type, opset):
    calls = [[drawn(1, 7, 2)], [drawn(0, 2, 2)]]
    assert_node_agrees(op_type, drawn(2, 3, 4), axis=1, opset=opset, also=calls)


def test_a_log_probability_near_zero_keeps_its_digits():
    x = np.float32([[0, -30, -math.inf], [5, 5, -math.inf], [0, math.nan, 1]])
    wanted = [[-math.exp(-30), -30, -math.inf], [-math.log(2), -math.log(2), -math.inf]]
    np.testing.assert_allclose(run_node("LogSoftmax", x), [*wanted, [math.nan] * 3], rtol=1e-6)


@pytest.mark.parametrize("opset", [12, 13])
def test_a_loss_with_weights_and_an_ignored_class(opset):
    labels, options = [[0, 2], [-100, 1]], {"ignore_index": -100, "opset": opset}
    assert_node_agrees("SoftmaxCrossEntropyLoss", drawn(2, 3, 2), labels, drawn(3), **options)


def test_softmax_of_doubles():
    assert_node_agrees("Softmax", drawn(3, 50, dtype=np.float64), tolerance=1e-14)


@some_combinations(2, {"dtype": [np.float32, np.int64], ("exclusive", "reverse"): [(0, 0), (1, 1)]})
def test_running_sums(exclusive, reverse, dtype):
    first, *others = ([drawn(*shape, dtype=dtype)] for shape in [(2, 9, 3), (1, 1, 1), (2, 0, 3)])
    options = {"exclusive": exclusive, "reverse": reverse, "also": others}
    assert_node_agrees("CumSum", *first, Constant(-2), **options)
    assert_node_agrees("CumSum", *first, Constant(-2), exclusive=exclusive, reverse=reverse)


@some_combinations(1, {"largest": [0, 1], "dtype": [np.float32, np.float64]})
def test_top_k_keeps_ties_in_order_for_any_k(largest, dtype):
    x = (drawn(2, 200, 3, dtype=dtype) * 8 - 16).round()
    x[0, :3, 0] = math.inf, -math.inf, -0.0
    calls = [[x, [k]] for k in (1, 16, 17, 200, 0)] + [[x[:, :100], [70]]]
    assert_node_agrees("TopK", x, [5], axis=1, largest=largest, outputs=2, also=calls)


def test_an_old_top_k_takes_an_attribute():
    assert_node_agrees("TopK", drawn(2, 9), k=3, outputs=2, opset=9)


def test_too_great_a_k_is_refused():
    with pytest.raises(ShapewrightError, match=r"E_CONSTRAINT.*can't take \[4\]"):
        run_node("TopK", drawn(3), Constant([4]), outputs=2)
