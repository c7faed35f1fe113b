"""Convolutions, pools, norms and recurrences, against ONNX Runtime."""

import numpy as np
import pytest
from support.extent import costly
from support.onnx_nodes import Constant, assert_node_agrees, run_node
from support.seeded import normal

from shapewright import ShapewrightError


def stored(*shape):
    return Constant(normal(*shape))


@pytest.mark.parametrize(("mode", "wanted"), [("SAME_UPPER", [3, 7, 5]), ("SAME_LOWER", [1, 5, 9])])
def test_same_padding_puts_its_odd_cell_at_the_stated_end(mode, wanted):
    x, ones = np.float32([[[1, 2, 3, 4, 5]]]), np.ones((1, 1, 2), np.float32)
    assert run_node("Conv", x, ones, strides=[2], auto_pad=mode).ravel().tolist() == wanted


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_LOWER", "strides": [2, 3], "opset": 7}),
        ("Conv", {"pads": [0, 1, 2, 3], "dilations": [2, 1], "group": 2}),
        ("ConvTranspose", {"auto_pad": "SAME_UPPER", "strides": [2, 2], "opset": 10}),
        costly(
            "ConvTranspose", {"pads": [1, 0, 0, 2], "strides": [2, 3], "output_padding": [1, 2]}
        ),
    ],
)
def test_convolutions_at_free_sizes(op_type, attributes):
    operands = normal(2, 4, 7, 8), stored(4, 4 // attributes.get("group", 1), 3, 2), stored(4)
    assert_node_agrees(op_type, *operands, also=[[normal(1, 4, 10, 6)]], **attributes)


def test_a_convolution_over_four_axes_is_refused_by_name():
    with pytest.raises(ShapewrightError, match="over three spatial axes is not supported"):
        run_node("Conv", normal(1, 1, 2, 2, 2, 2), normal(1, 1, 1, 1, 1, 1))


def test_col2im_adds_overlapping_blocks():
    shapes = Constant([6, 7]), Constant([2, 3])
    options = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    assert_node_agrees("Col2Im", normal(2, 12, 16), *shapes, **options)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("MaxPool", {"auto_pad": "SAME_UPPER", "opset": 7}),
        ("MaxPool", {"ceil_mode": 1, "pads": [1, 0, 1, 1], "outputs": 2, "storage_order": 1}),
        costly("AveragePool", {"ceil_mode": 1, "pads": [1, 1, 1, 1], "count_include_pad": 1}),
        ("AveragePool", {"ceil_mode": 1, "pads": [1, 0, 2, 1], "dilations": [2, 1]}),
        costly("LpPool", {"p": 3, "pads": [1, 0, 0, 1], "opset": 11}),
    ],
)
def test_pools_at_free_sizes(op_type, attributes):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], **attributes}
    assert_node_agrees(op_type, normal(2, 3, 7, 8), also=[[normal(1, 3, 10, 5)]], **window)


def test_unpooling_keeps_the_last_value_for_a_cell():
    operands = np.float32([[[1, 2, 3]]]), np.int64([[[1, 4, 4]]])
    assert_node_agrees("MaxUnpool", *operands, kernel_shape=[3], strides=[2], pads=[1, 0], opset=9)


def test_an_average_that_onnx_and_its_runtime_disagree_on_is_refused():
    options = {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1}
    with pytest.raises(ShapewrightError, match="count_include_pad with both"):
        run_node("AveragePool", normal(1, 1, 6), count_include_pad=1, **options)


def test_padding_never_wins_a_pool_of_integers():
    x = np.int8([[[-128, -7, -100, -128]]])
    assert_node_agrees("MaxPool", x, kernel_shape=[2], pads=[1, 1], outputs=2)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes"),
    [
        costly("BatchNormalization", [(4,)] * 4, {"opset": 9}),
        ("BatchNormalization", [(4, 3, 5)] * 4, {"opset": 7, "spatial": 0}),
        ("InstanceNormalization", [(4,)] * 2, {"opset": 7}),
        costly("GroupNormalization", [(4,)] * 2, {"num_groups": 2}),
        ("LayerNormalization", [(3, 5)] * 2, {"axis": 2, "outputs": 3}),
        ("LayerNormalization", [(5,), (3, 1)], {"axis": 2}),
        ("SimplifiedLayerNormalization", [(5,)], {"opset": 14, "epsilon": 0.1}),
        costly("LpNormalization", [], {"axis": 1, "p": 1}),
        costly("LRN", [], {"size": 3, "alpha": 0.5}),
    ],
)
def test_norms_at_free_sizes(op_type, shapes, attributes):
    weights = [Constant(normal(*shape) ** 2 + k) for k, shape in enumerate(shapes)]
    x, other = normal(2, 4, 3, 5), normal(3, 4, 3, 5)
    assert_node_agrees(op_type, x, *weights, also=[[other]], **attributes)


def test_group_normalization_once_scaled_by_group():
    x, scale, bias = normal(2, 4, 3), np.float32([2, 3]), np.float32([5, 7])
    old = run_node("GroupNormalization", x, scale, bias, num_groups=2, opset=18)
    new = run_node("GroupNormalization", x, scale.repeat(2), bias.repeat(2), num_groups=2)
    np.testing.assert_allclose(old, new, rtol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        costly("RNN", {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
        ("GRU", {"opset": 7, "clip": 0.8}),
        costly("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"opset": 7, "clip": 0.8}),
        costly("LSTM", {"input_forget": 1}),
    ],
)
def test_recurrences_run_both_ways_over_sequences_of_unequal_length(op_type, attributes):
    rows, states = {"RNN": (4, 1), "GRU": (12, 1), "LSTM": (16, 2)}[op_type]
    weights = stored(2, rows, 5), stored(2, rows, 4), stored(2, 2 * rows)

    def fed(steps, *lengths):
        initial = [normal(2, len(lengths), 4) + k for k in range(states)]
        return [normal(steps, len(lengths), 5), np.int32(lengths), *initial]

    x, *others = fed(4, 4, 2, 0)
    peepholes = [stored(2, 12)] * (op_type == "LSTM")
    options = {"direction": "bidirectional", "hidden_size": 4, "outputs": 1 + states, **attributes}
    assert_node_agrees(op_type, x, *weights, *others, *peepholes, also=[fed(6, 3, 6)], **options)


@pytest.mark.parametrize("layout", [0, 1])
def test_a_recurrence_over_no_steps_gives_zeros(layout):
    x, first = (normal(3, 0, 5), normal(3, 1, 4)) if layout else (normal(0, 3, 5), normal(1, 3, 4))
    operands = x, stored(1, 16, 5), stored(1, 16, 4), None, None, first
    hidden, *lasts = run_node("LSTM", *operands, hidden_size=4, layout=layout, outputs=3, free=True)
    assert hidden.shape == ((3, 0, 1, 4) if layout else (0, 1, 3, 4))
    np.testing.assert_array_equal(lasts, np.zeros((2, *first.shape), "f4"), strict=True)
