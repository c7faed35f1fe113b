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


@pytest.mark.parametrize(
    ("start", "end", "step", "wanted"),
    [(-1, -(2**63), -2, [15, 13, 11]), (4, 1, -1, [14, 13, 12]), (0, 3, -1, [])],
)
@pytest.mark.parametrize("free", [False, True])
def test_slices_backwards(start, end, step, wanted, free):
    bounds = (Constant([each]) for each in (start, end, 0, step))
    assert run_node("Slice", np.arange(10, 16), *bounds, free=free).tolist() == wanted


def test_a_slice_is_clamped_at_every_size():
    calls = [[ramp(size)] for size in (3, 1, 2, 0, 20)]
    assert_node_agrees("Slice", ramp(9), Constant([2]), Constant([7]), also=calls)


def test_free_axes_broadcast_either_way():
    shapes = [((4, 3), (4, 3)), ((1, 3), (4, 1)), ((4, 1), (1, 1)), ((0, 3), (1, 3))]
    calls = [[ramp(*a), ramp(*b)] for a, b in shapes]
    assert_node_agrees("Add", ramp(1, 1), ramp(1, 1), also=calls)


def test_a_shape_is_computed_from_another():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "one"], ["length"]),
        make_node("Add", ["length", "length"], ["double"]),
        make_node("Unsqueeze", ["double", "axes"], ["last"]),
        make_node("Concat", ["rest", "last"], ["wanted"], axis=0),
        make_node("Reshape", ["x", "wanted"], ["y"]),
    ]
    constants = {"one": 1, "axes": [0], "rest": [-1]}
    model = model_of(nodes, [port("x", np.float32, ["B", "T", 4])], ["y", "wanted"], constants)
    assert_model_agrees(model, *({"x": ramp(b, t, 4)} for b, t in [(1, 5), (3, 2)]))


def test_skewed_scores_and_scatters_need_no_code_for_each_size():
    """Both pad or index an axis that merges free ones."""
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Reshape", ["x", "flat"], ["line"]),
        make_node("Pad", ["line", "shift"], ["moved"]),
        make_node("Reshape", ["moved", "shape"], ["skewed"]),
        make_node("ScatterND", ["x", "places", "new"], ["y"]),
    ]
    constants = {"flat": [-1], "shift": [1, -1], "places": [[0, 1, 2]], "new": np.float32([-1])}
    model = model_of(nodes, [port("x", np.float32, ["B", "T", 3])], ["skewed", "y"], constants)
    session = assert_model_agrees(model, *({"x": ramp(b, t, 3)} for b, t in [(2, 5), (3, 2)]))
    (runner,) = set(session._network._runners.values())
    assert len(runner.traces) == session._network.compiler.compilations == 1


def test_grids_are_joined_with_no_code_for_each_size():
    nodes = [
        make_node("MaxPool", ["x"], ["small"], kernel_shape=[2, 2], strides=[2, 2]),
        *(make_node("Reshape", [name, "flat"], [f"{name} cells"]) for name in ("x", "small")),
        make_node("Concat", ["x cells", "small cells"], ["y"], axis=2),
    ]
    model = model_of(nodes, [port("x", np.float32, [1, 3, "H", "W"])], ["y"], {"flat": [1, 3, -1]})
    session = assert_model_agrees(model, {"x": ramp(1, 3, 4, 6)}, {"x": ramp(1, 3, 7, 5)})
    assert session._network.compiler.compilations == 1


def test_a_pyramid_has_one_code_for_all_multiples_of_its_stride():
    halved = {"kernel_shape": [3], "strides": [2], "pads": [1, 1]}
    nodes = [
        make_node("MaxPool", ["x"], ["half"], **halved),
        make_node("MaxPool", ["half"], ["quarter"], **halved),
        make_node("Resize", ["quarter", "", "scales"], ["doubled"]),
        make_node("Add", ["half", "doubled"], ["y"]),
    ]
    ports, constants = [port("x", np.float32, [1, 2, "T"])], {"scales": np.float32([1, 1, 2])}
    model = model_of(nodes, ports, ["y"], constants)
    session = assert_model_agrees(model, *({"x": ramp(1, 2, length)} for length in (8, 20, 12)))
    assert session._network.compiler.compilations == 1
    assert_model_agrees(model, *({"x": ramp(1, 2, length)} for length in (8, 7, 12)))


def test_axes_that_are_cut_into_windows_stay_free():
    nodes = [
        make_node("Shape", ["x"], ["front"], end=2),
        make_node("Div", ["front", "divisors"], ["counts"]),
        make_node("Concat", ["counts", "rest"], ["shape"], axis=0),
        make_node("Reshape", ["x", "shape"], ["windows"]),
        make_node("Transpose", ["windows"], ["y"], perm=[0, 1, 3, 2, 4]),
    ]
    constants = {"divisors": [1, 2], "rest": [2, -1, 3]}
    model = model_of(nodes, [port("x", np.float32, ["B", 4, "W"])], ["y"], constants)
    calls = ({"x": ramp(b, 4, w)} for b, w in [(2, 6), (1, 3), (3, 12)])
    assert assert_model_agrees(model, *calls)._network.compiler.compilations == 1


def test_a_quotient_of_a_size_broadcasts_where_it_is_one():
    nodes = [
        make_node("AveragePool", ["x"], ["gate"], kernel_shape=[4], strides=[4]),
        make_node("Shape", ["x"], ["shape"]),
        make_node("Mul", ["x", "gate"], ["product"]),
        make_node("Expand", ["gate", "shape"], ["spread"]),
        make_node("Einsum", ["x", "gate"], ["sums"], equation="bct,bct->bc"),
    ]
    model = model_of(nodes, [port("x", np.float32, [1, 2, "T"])], ["product", "spread", "sums"])
    assert_model_agrees(model, {"x": ramp(1, 2, 5)}, {"x": ramp(1, 2, 7)})


def test_an_input_that_is_declared_a_scalar_takes_an_array():
    assert_node_agrees("Neg", np.float32(2), also=[[ramp(1)], [np.float32(3)]], free=False)
