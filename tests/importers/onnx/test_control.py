import numpy as np
import pytest
from onnx.helper import make_function, make_node, make_opsetid
from support.onnx_nodes import assert_model_agrees, graph_of, model_of, port
from support.seeded import ramp

import shapewright as sw
from shapewright.importers import runner
from shapewright.importers.stages import HostCall
from shapewright.onnx import InferenceSession

F32 = np.float32
STEP = [port("i", np.int64, []), port("go", bool, [])]


def traces(session):
    (only,) = set(session._network._runners.values())
    return only.traces


def is_driven_by_python(session):
    steps = (step for trace in traces(session) for stage in trace for step in stage.steps)
    return any(isinstance(step, HostCall) for step in steps)


def test_if_traces_each_branch_once():
    def branch(op_type, inputs, weight):
        node = make_node(op_type, inputs, ["z"], **({"axis": 0} if op_type == "Concat" else {}))
        return graph_of([node], [], ["z"], {"w": F32(weight)})

    branches = {
        "then_branch": branch("Add", ["x", "w"], [1, 2]),
        "else_branch": branch("Concat", ["x", "w"], [[3, 4]]),
    }
    ports = [port("c", bool, []), port("x", F32, ["B", 2])]
    model = model_of([make_node("If", ["c"], ["y"], **branches)], ports, ["y"])
    calls = [{"c": np.array(n % 2 == 0), "x": ramp(n, 2)} for n in range(1, 6)]
    session = assert_model_agrees(model, *calls)
    assert len(traces(session)) == 2
    again = [{"c": np.array(n % 3 == 0), "x": ramp(2, 2) + n} for n in range(6)]
    assert_model_agrees(model, *again)  # Calls of one shape take a shortcut for each branch.


def by_sign_of_sum(operand, ports, outputs):
    """`operand` if the sum of `z` is positive, and else its negative."""
    branches = {
        f"{name}_branch": graph_of([make_node(op_type, [operand], ["o"])], [], ["o"])
        for name, op_type in (("then", "Identity"), ("else", "Neg"))
    }
    nodes = [
        make_node("ReduceSum", ["z"], ["sum"], keepdims=0),
        make_node("Greater", ["sum", "zero"], ["is_positive"]),
        make_node("If", ["is_positive"], ["y"], **branches),
    ]
    return model_of(nodes, [port(name, F32, ["T"]) for name in ports], outputs, {"zero": F32(0)})


def test_no_shortcut_skips_a_branch_on_its_own_results():
    model = by_sign_of_sum("sum", "z", ["is_positive", "y"])
    assert_model_agrees(model, *({"z": np.full(40, sign, F32)} for sign in (1, 1, -1)))


def test_an_older_trace_with_fewer_guards_does_not_hide_a_newer_one():
    unequal = {"x": ramp(3), "z": ramp(2)}
    session = assert_model_agrees(by_sign_of_sum("x", "xz", ["y"]), unequal)
    session.run(None, equal := {"x": ramp(3), "z": -ramp(3)})
    session._network.latest._translate = None
    assert session.run(None, equal)[0].tolist() == [0, -1, -2]
    assert session.run(None, unequal)[0].tolist() == [0, 1, 2]


def test_a_computed_size_is_a_symbol_and_what_led_to_it_is_kept():
    nodes = [
        make_node("Relu", ["x"], ["h"]),
        make_node("Gather", ["h", "zero"], ["first"]),
        make_node("Cast", ["first"], ["n"], to=7),
        make_node("Range", ["zero", "n", "one"], ["r"]),
        make_node("Gather", ["h", "r"], ["y"]),
    ]
    model = model_of(nodes, [port("x", F32, ["T"])], ["y"], {"zero": 0, "one": 1})
    session = assert_model_agrees(model, *({"x": F32([n, -1, 7, 8, 9])} for n in (3, 1, 5)))
    (trace,) = traces(session)
    first, second = (step for stage in trace for step in stage.steps)
    assert first.inputs == ("x",) and set(second.inputs) < set(first.outputs)
    assert session.run(None, {"x": F32([0, 1])})[0].shape == (0,)


def test_only_the_latest_specialisations_are_kept(monkeypatch):
    monkeypatch.setattr(runner, "MAX_TRACES", 2)
    ports = [port("x", F32, [2, 3]), port("axes", np.int64, [1])]
    model = model_of([make_node("Unsqueeze", ["x", "axes"], ["y"])], ports, ["y"])
    calls = ({"x": ramp(2, 3), "axes": np.array([axis])} for axis in (0, 1, 2, 0))
    assert len(traces(assert_model_agrees(model, *calls))) == 2


def loop_model(body_nodes, count="n", condition="yes"):
    outputs = [port("more", bool, []), port("next", F32, None), port("row", F32, [2])]
    body = graph_of(body_nodes, [*STEP, port("state", F32, None)], outputs)
    node = make_node("Loop", [count, condition, "x"], ["last", "rows"], body=body)
    ports = [port("n", np.int64, []), port("x", F32, ["B", 2]), port("table", F32, [6, 2])]
    return model_of([node], ports, ["last", "rows"], {"yes": True, "zero": 0})


def loop_calls(*counts):
    return [{"n": np.array(n), "x": ramp(1, 2), "table": ramp(6, 2)[::-1].copy()} for n in counts]


ROW = make_node("Gather", ["table", "i"], ["row"])
ALWAYS = make_node("Identity", ["go"], ["more"])
ADD = make_node("Add", ["state", "row"], ["next"])


def test_a_counted_loop_is_one_scan_for_every_count():
    session = assert_model_agrees(loop_model([ROW, ALWAYS, ADD]), *loop_calls(3, 1, 6))
    assert len(traces(session)) == 1 and not is_driven_by_python(session)
    last, rows = session.run(None, loop_calls(0)[0])
    assert last.tolist() == [[0, 1]] and rows.shape == (0, 2)


def test_a_loop_of_no_steps_may_index_an_empty_table():
    model = loop_model([ROW, ALWAYS, ADD])
    model.graph.input[2].CopyFrom(port("table", F32, ["T", 2]))
    assert_model_agrees(model, {"n": np.array(0), "x": ramp(1, 2), "table": ramp(0, 2)})


def test_a_loop_may_grow_what_it_carries():
    grow = [
        make_node("Add", ["row", "x"], ["wide"]),
        make_node("Concat", ["state", "wide"], ["next"], axis=0),
    ]
    assert is_driven_by_python(
        assert_model_agrees(loop_model([ROW, ALWAYS, *grow]), *loop_calls(3, 5))
    )


def test_a_loop_ends_on_its_condition():
    until_zero = [
        make_node("Gather", ["row", "zero"], ["first"]),
        make_node("Cast", ["first"], ["more"], to=9),
    ]
    assert_model_agrees(loop_model([ROW, *until_zero, ADD], count=""), *loop_calls(0))
    assert_model_agrees(loop_model([ROW, *until_zero, ADD]), *loop_calls(2, 100, 2**63 - 1))


def test_only_the_body_may_end_a_loop():
    twice = make_node("LessOrEqual", ["i", "zero"], ["more"])
    assert_model_agrees(loop_model([ROW, twice, ADD], "", ""), *loop_calls(0))
    endless = InferenceSession(loop_model([ROW, ALWAYS, ADD], "", "").SerializeToString())
    with pytest.raises(sw.ShapewrightError, match="would never end"):
        endless.run(None, *loop_calls(0))


def test_a_counted_loop_may_break():
    twice = make_node("LessOrEqual", ["i", "zero"], ["more"])
    model = loop_model([ROW, twice, ADD], condition="")
    assert not is_driven_by_python(assert_model_agrees(model, *loop_calls(5)))


@pytest.mark.parametrize("split", [1, [1, 1, 1]])
def test_only_a_scalar_split_unbinds(split):
    nodes = [
        make_node("SplitToSequence", ["x", "split"], ["rows"], keepdims=0),
        make_node("SequenceAt", ["rows", "last"], ["y"]),
    ]
    model = model_of(nodes, [port("x", F32, [3, 2])], ["y"], {"split": split, "last": -1})
    assert_model_agrees(model, {"x": ramp(3, 2)})


def test_a_loop_builds_a_sequence():
    from onnx.helper import make_tensor_sequence_value_info as sequence

    nodes = [ROW, ALWAYS, make_node("SequenceInsert", ["list", "row"], ["longer"])]
    body = graph_of(
        nodes,
        [*STEP, sequence("list", 1, None)],
        [port("more", bool, []), sequence("longer", 1, None)],
    )
    nodes = [
        make_node("SplitToSequence", ["x"], ["start"], keepdims=0),
        make_node("Loop", ["n", "", "start"], ["all"], body=body),
        make_node("ConcatFromSequence", ["all"], ["y"], axis=1, new_axis=1),
    ]
    ports = [port("n", np.int64, []), port("x", F32, ["B", 2]), port("table", F32, [6, 2])]
    assert_model_agrees(model_of(nodes, ports, ["y"]), *loop_calls(2, 0, 3))


def test_a_scan_takes_any_axis_in_either_direction():
    nodes = [make_node("Add", ["state", "item"], ["next"]), make_node("Relu", ["next"], ["out"])]
    vectors = [port(name, F32, [2]) for name in ("state", "item", "next", "out")]
    ways = {
        f"scan_{side}_{what}": [1]
        for side in ("input", "output")
        for what in ("axes", "directions")
    }
    body = graph_of(nodes, vectors[:2], vectors[2:])
    node = make_node("Scan", ["h", "x"], ["last", "y"], body=body, num_scan_inputs=1, **ways)
    model = model_of([node], [port("h", F32, [2]), port("x", F32, [2, "T"])], ["last", "y"])
    session = assert_model_agrees(model, *({"h": F32([-9, 1]), "x": ramp(2, t)} for t in (4, 1, 7)))
    assert len(traces(session)) == 1 and not is_driven_by_python(session)


def function(name, nodes, **options):
    opsets = [make_opsetid("", 21), make_opsetid("local", 1)]
    return make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def test_a_local_function_takes_attributes():
    inner = make_node("Concat", ["a", "a"], ["b"])
    inner.attribute.add(name="axis", ref_attr_name="along", type=2)
    nodes = [
        make_node("Twice", ["x"], ["h"], domain="local", along=0),
        make_node("Twice", ["h"], ["y"], domain="local", along=1),
    ]
    twice = function("Twice", [inner], attributes=["along"])
    assert_model_agrees(
        model_of(nodes, [port("x", F32, [2, 3])], ["y"], functions=[twice]), {"x": ramp(2, 3)}
    )


@pytest.mark.parametrize(("levels", "limit"), [(0, "nest over 32"), (25, "over 1,000,000 nodes")])
def test_functions_that_multiply_are_refused_at_once(levels, limit):
    def twice(name, callee):
        return function(
            name, [make_node(callee, [a], [b], domain="local") for a, b in ("ah", "hb")]
        )

    functions = [twice(f"F{n}", f"F{n + 1}") for n in range(levels)]
    last = f"F{levels}"
    functions.append(
        function(last, [make_node("Relu", ["a"], ["b"])]) if levels else twice(last, last)
    )
    node = make_node("F0", ["x"], ["y"], domain="local")
    model = model_of([node], [port("x", F32, [2])], ["y"], functions=functions)
    with pytest.raises(sw.ShapewrightError, match=f"E_RESOURCE.*{limit}"):
        InferenceSession(model.SerializeToString())


def while_model(condition, first=0, stride=1):
    """As TensorFlow writes it: no count, and the counter, its bound and the weights are carried."""
    nodes = [
        make_node("Gather", ["table", "at"], ["row"]),
        make_node("Add", ["state", "row"], ["sum"]),
        make_node("MatMul", ["sum", "weight"], ["next"]),
        make_node("Add", ["at", "stride"], ["after"]),
        make_node("Identity", ["weight"], ["same"]),
        *(make_node("Cast", [name], [f"real {name}"], to=1) for name in ("after", "bound")),
        *condition,
    ]
    inputs, outputs = (
        [
            port(at, np.int32, []),
            port("bound", np.int32, []),
            port(w, F32, [2, 2]),
            port(x, F32, [2]),
        ]
        for at, w, x in (("at", "weight", "state"), ("after", "same", "next"))
    )
    stacks = [port("row", F32, [2])]
    body = graph_of(nodes, [*STEP, *inputs], [port("more", bool, []), *outputs, *stacks])
    results = ["steps", "last bound", "last weight", "last", "rows"]
    nodes = [
        make_node("Shape", ["table"], ["shape"]),
        make_node("Cast", ["shape"], ["narrow"], to=6),
        make_node("Gather", ["narrow", "zero"], ["length"]),
        make_node("Cast", ["length"], ["real length"], to=1),
        make_node("Less", ["nought", "real length"], ["starts"]),
        make_node("Loop", ["", "starts", "first", "length", "w", "x"], results, body=body),
    ]
    constants = {"first": np.int32(first), "stride": np.int32(stride), "w": ramp(2, 2) / 4}
    constants |= {"zero": 0, "nought": F32(0), "three": 3, "low": np.int32(-2)}
    return model_of(nodes, [port("x", F32, [2]), port("table", F32, ["T", 2])], results, constants)


BELOW = [make_node("Less", ["real after", "real bound"], ["more"])]
BOTH = [
    make_node("Less", ["after", "bound"], ["below"]),
    make_node("LessOrEqual", ["i", "three"], ["early"]),
    make_node("And", ["below", "early"], ["more"]),
]
DOWN = [make_node("GreaterOrEqual", ["after", "low"], ["more"])]


@pytest.mark.parametrize("counter", [(BELOW, 0, 1), (BELOW, 1, 3), (BOTH, 0, 1), (DOWN, 1, -1)])
def test_a_loop_that_counts_up_to_a_bound_is_a_scan(counter):
    calls = ({"x": ramp(2), "table": ramp(length, 2)} for length in (7, 2, 4, 9))
    session = assert_model_agrees(while_model(*counter), *calls)
    assert not is_driven_by_python(session)
    assert all(len(trace) == 1 for trace in traces(session))


def test_a_constant_that_python_was_given_stays_a_constant():
    """The loop's 0 is also the offset of the slice after it."""
    until_zero = [
        make_node("Gather", ["table", "at"], ["row"]),
        make_node("Add", ["at", "one"], ["after"]),
        make_node("Gather", ["row", "zero"], ["first"]),
        make_node("Cast", ["first"], ["more"], to=9),
    ]
    outputs = [port("more", bool, []), port("after", np.int32, []), port("row", F32, [2])]
    body = graph_of(until_zero, [*STEP, port("at", np.int32, [])], outputs)
    nodes = [
        make_node("Loop", ["", "yes", "zero"], ["steps", "rows"], body=body),
        make_node("Gather", ["rows", "zero"], ["y"]),
    ]
    constants = {"yes": True, "zero": np.int32(0), "one": np.int32(1)}
    model = model_of(nodes, [port("table", F32, [6, 2])], ["y"], constants)
    assert is_driven_by_python(assert_model_agrees(model, {"table": ramp(6, 2)[::-1].copy()}))


def test_sizes_that_are_multiplied_up_or_scaled_in_floats_reach_no_kernel():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("ReduceProd", ["shape"], ["count"], keepdims=0),
        make_node("Unsqueeze", ["count", "first"], ["counts"]),
        make_node("Cast", ["counts"], ["real"], to=1),
        make_node("Mul", ["real", "two"], ["twice"]),
        make_node("Floor", ["twice"], ["whole"]),
        make_node("Cast", ["whole"], ["size"], to=7),
        make_node("Concat", ["x", "x"], ["both"], axis=0),
        make_node("Reshape", ["both", "size"], ["y"]),
    ]
    model = model_of(nodes, [port("x", F32, ["B", "T"])], ["y"], {"first": [0], "two": F32(2)})
    (trace,) = traces(assert_model_agrees(model, {"x": ramp(2, 3)}, {"x": ramp(4, 5)}))
    assert len(trace) == 1
