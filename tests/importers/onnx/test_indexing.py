import numpy as np
import pytest
from onnx.helper import make_node
from support.onnx_nodes import (
    Constant,
    assert_model_agrees,
    assert_node_agrees,
    model_of,
    port,
    run_node,
)
from support.seeded import ramp

import shapewright as sw
from shapewright.ir.nodes import post_order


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


def composites(session):
    return {
        node.attrs.get("name") for node in post_order(session._network.whole()[0].program.roots)
    }


@pytest.mark.parametrize(
    ("indices", "is_slice"),
    [
        ([[[1, 2], [1, 3]], [[2, 2], [2, 3]]], True),
        ([[-1, 0], [-1, 1]], True),
        ([[3]], True),
        ([[[1, 2], [2, 2]], [[1, 3], [2, 3]]], False),
        ([[0, 0], [1, 1]], False),
        ([[-1], [0]], False),
        ([[0], [2]], False),
        ([[1], [1]], False),
    ],
)
def test_a_scatter_to_stored_positions(indices, is_slice):
    x, indices = ramp(4, 5, 2), np.array(indices)
    updates = -ramp(*indices.shape[:-1], *x.shape[indices.shape[-1] :])
    session = assert_node_agrees("ScatterND", x, Constant(indices), updates)
    assert ("scatter_max" not in composites(session)) == is_slice


def test_an_assignment_to_the_last_column_needs_no_scatter():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "zero"], ["rows"]),
        make_node("Gather", ["shape", "one"], ["columns"]),
        make_node("Range", ["zero", "rows", "one"], ["each"]),
        make_node("Reshape", ["each", "column"], ["row"]),
        make_node("Sub", ["columns", "one"], ["last"]),
        make_node("Shape", ["row"], ["grid"]),
        make_node("Expand", ["last", "grid"], ["place"]),
        make_node("Concat", ["row", "place"], ["indices"], axis=-1),
        make_node("ScatterND", ["x", "indices", "new"], ["y"]),
    ]
    ports = [port("x", "f4", ["B", "T"]), port("new", "f4", ["B"])]
    model = model_of(nodes, ports, ["y"], {"zero": 0, "one": 1, "column": [-1, 1]})
    calls = ({"x": ramp(b, t), "new": -ramp(b) - 1} for b, t in [(3, 4), (1, 1), (2, 9)])
    assert "scatter_max" not in composites(assert_model_agrees(model, *calls))


@pytest.mark.parametrize(
    ("hot", "classes", "is_lookup"),
    [
        ("OneHot", [0, 1], True),
        ("OneHot", [1, 2], False),
        ("Equal", range(5), True),
        ("Equal", [0, 1, 2, 4, 3], False),
    ],
)
def test_a_one_hot_product_picks_rows(hot, classes, is_lookup):
    constants = {"w": ramp(5, 3), "depth": 5, "last": [-1]}
    nodes = [make_node("OneHot", ["x", "depth", "classes"], ["hot"])]
    if hot == "Equal":
        nodes = [
            make_node("Unsqueeze", ["x", "last"], ["column"]),
            make_node("Equal", ["column", "classes"], ["is"]),
            make_node("Cast", ["is"], ["hot"], to=1),
        ]
    constants["classes"] = np.array(classes, "i8" if hot == "Equal" else "f4")
    nodes.append(make_node("MatMul", ["hot", "w"], ["y"]))
    model = model_of(nodes, [port("x", "i8", ["B", "T"])], ["y"], constants)
    session = assert_model_agrees(model, {"x": np.array([[0, 4, 5], [-1, -9, 3]])})
    assert ("matmul" not in composites(session)) == is_lookup


@pytest.mark.parametrize("is_centred", [0, 1])
def test_boxes_are_suppressed_as_onnx_runtime_does(is_centred):
    def call(batch, classes, count, most, overlap, least):
        random = np.random.default_rng(count)
        boxes = random.integers(0, 9, (batch, count, 4)).astype("f4")  # With ties and flat boxes.
        scores = random.integers(0, 50, (batch, classes, count)).astype("f4")
        return [boxes, scores, np.array([most]), np.float32([overlap]), np.float32([least])]

    others = [
        (1, 1, 400, 999, 0.5, -1),
        (1, 2, 9, 0, 0.5, 0),
        (3, 1, 9, 5, 0, 99),
        (1, 1, 50, 9, 0, 3),
    ]
    also = [call(*each) for each in others]
    first = call(2, 3, 300, 40, 0.3, 10)
    assert_node_agrees("NonMaxSuppression", *first, center_point_box=is_centred, also=also)
    assert_node_agrees("NonMaxSuppression", *first[:3], center_point_box=is_centred)
    with pytest.raises(sw.ShapewrightError, match=r"E_CONSTRAINT.*iou_threshold"):
        run_node("NonMaxSuppression", *call(1, 1, 3, 1, 1.5, 0))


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


def test_an_empty_threshold_is_one_that_is_left_out():
    boxes, scores = np.float32([[[0, 0, 1, 1], [0, 0, 1, 9], [5, 5, 6, 6]]]), -ramp(1, 1, 3)
    rows = run_node("NonMaxSuppression", boxes, scores, [3], ramp(0), Constant(ramp(0)))
    assert rows[:, 2].tolist() == [0, 2]
    assert run_node("NonMaxSuppression", boxes, scores, np.int64([])).shape == (0, 3)
