import numpy as np
import pytest
from support.onnx_nodes import Constant, assert_node_agrees, run_node

import shapewright as sw


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize(
    ("op_type", "shape", "updates", "attributes"),
    [
        ("Gather", [1], (), {"axis": 1}),
        ("GatherElements", [1, 1], (), {"axis": 1}),
        ("GatherND", [1, 2], (), {}),
        ("ScatterElements", [1, 1], (ramp(1, 1),), {"axis": 1}),
        ("ScatterND", [1, 2], (ramp(1),), {}),
    ],
)
def test_an_index_out_of_range_is_an_error(op_type, shape, updates, attributes, index):
    indices = np.zeros(shape, np.int64)
    indices.flat[-1] = index
    with pytest.raises(sw.ShapewrightError, match="E_RUNTIME"):
        run_node(op_type, ramp(5, 3), indices, *updates, **attributes)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_updates_of_one_place(reduction):
    other = [ramp(3, 1), np.array([[-1], [2]]), ramp(2, 1) - 5]
    inputs = ramp(4, 2), np.array([[1], [3], [1]]), ramp(3, 2) + 0.5
    assert_node_agrees("ScatterND", *inputs, reduction=reduction, also=[other])


def test_a_scatter_of_constants():
    indices = Constant([[1, 0, 1]])
    assert_node_agrees("ScatterElements", Constant(ramp(2, 3)), indices, Constant(-ramp(1, 3)))


def test_nonzero_finds_any_number():
    masks = [[np.array(each, bool)] for each in ([[0, 0]], [[1], [1], [0]], np.ones((0, 2)))]
    assert_node_agrees("NonZero", np.array([[0, 1, 1], [1, 0, 0]], bool), also=masks)


def test_compress_keeps_any_number():
    also = [[ramp(2, 2), np.array([False, False])], [ramp(1, 4), np.array([True, False, True])]]
    assert_node_agrees("Compress", ramp(2, 3), np.array([False, True]), axis=1, also=also)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_at_every_size(mode):
    pads = Constant([0, 2, 1, 1])
    assert_node_agrees("Pad", ramp(2, 5), pads, mode=mode, also=[[ramp(3, 3)], [ramp(2, 9)]])


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_may_be_wider_than_the_axis(mode):
    assert (
        run_node("Pad", ramp(3), Constant([7, 4]), mode=mode).tolist()
        == np.pad(ramp(3), (7, 4), mode).tolist()
    )


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "u4", "u8", "f2", "f8"])
def test_every_dtype_is_moved_whole(dtype):
    x = np.array([[0, -1, 200], [-128, 32768, 7]]).astype(dtype)
    assert_node_agrees("Concat", x, Constant(x), Constant(x[:1, 1:2].repeat(3, 1)), axis=0)
