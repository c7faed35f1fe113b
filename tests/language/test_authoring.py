"""Networks written as Python functions."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import shapewright as sw
from shapewright import ops
from shapewright.language import stubs

SHAPES = {"input_shape": ("B", 4), "output_shape": ("B", 4)}


def test_a_function_gives_the_plan_of_the_same_config():
    def network(x):
        hidden = ops.linear(8, name="fc", init={"weight": sw.normal(std=0.5)})
        first, rest = ops.split(ops.relu(hidden), 2)
        ops.concat(rest, first)
        ops.add(x, ops.linear())

    config = (
        'linear(8, name="fc", init={"weight": normal(std=0.5)})\nrelu()\n'
        "a, b = split(2)\nconcat(b, a)\nadd(x, linear())"
    )
    plan = sw.resolve_callable(network, **SHAPES)
    assert plan.semantic_digest == sw.resolve(config, **SHAPES).semantic_digest


def test_scopes_prefix_ids():
    def network(x):
        with ops.scope("enc"):
            ops.relu()
            with ops.scope("a"):
                ops.relu(name="k")
        return ops.relu()

    plan = sw.resolve_callable(network, **SHAPES)
    assert [node.id for node in plan.nodes] == ["enc_n0", "enc_a_k", "n2"]


@pytest.mark.parametrize("output_shape", [None, {"total": ("B", 4), "same": ("B", 4)}])
def test_named_inputs_and_outputs(output_shape):
    plan = sw.resolve_callable(
        lambda *, a, b: {"total": ops.add(a, b), "same": a},
        input_shape={"a": ("B", 4), "b": ("B", 4)},
        output_shape=output_shape,
    )
    assert list(plan.outputs) == ["total", "same"]


@pytest.mark.parametrize(
    ("network", "code"),
    [
        (lambda x: x + x, "E_CAPTURE"),
        (bool, "E_CAPTURE"),
        (list, "E_CAPTURE"),
        (lambda x: ops.linear(x=3), "E_CAPTURE"),
        (lambda x: 3, "E_OUTPUT"),
        (lambda x: ops.split(2), "E_OUTPUT"),
        (lambda x: {"output": x}, "E_OUTPUT"),
        (lambda x: ops.split(2) and None, "E_CURRENT"),
        (lambda x: ops.nope(), "E_OPERATOR"),
        (lambda x: ops.scope("Enc"), "E_NAME"),
        (lambda x: ops.linear(out_features=x), "E_ARGUMENT"),
        (lambda x: ops.concat((x, x)), "E_BINDING"),
        ("relu()", "E_CAPTURE"),
    ],
)
def test_refusals(network, code):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve_callable(network, **SHAPES)
    assert caught.value.code == code


def test_symbols_and_ops_work_only_in_their_own_capture():
    kept = []
    sw.resolve_callable(kept.append, **SHAPES)
    for misuse in (
        ops.relu,
        lambda: sw.resolve_callable(lambda x: ops.relu(kept[0]), **SHAPES),
        lambda: sw.resolve_callable(lambda x: kept[0], **SHAPES),
    ):
        with pytest.raises(sw.ShapewrightError, match="E_CAPTURE"):
            misuse()


def test_threads_capture_apart():
    together = Barrier(2)

    def width_of(width):
        def network(x):
            together.wait(10)
            ops.linear(width)
            together.wait(10)

        return sw.resolve_callable(network, input_shape=("B", 4)).output_shape[1]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(width_of, (3, 5))) == [3, 5]


def test_an_error_shows_the_python_line():
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve_callable(lambda x: ops.relu(ops.linear(0)), **SHAPES)
    assert caught.value.span.text == "ops.linear(0)"


def test_ops_can_be_explored():
    assert "linear" in dir(ops)
    assert not hasattr(ops, "nope")
    assert list(inspect.signature(ops.linear).parameters)[:2] == ["x", "out_features"]


def test_the_type_stubs_are_current():
    assert stubs.PATH.read_text("utf-8") == stubs.render(), (
        "run: python -m shapewright.language.stubs"
    )


def test_a_faulty_call_that_has_a_name_is_blamed_by_it():
    def function(x):
        with sw.ops.scope("head"):
            sw.ops.linear(x, name="fc", bad=1)

    text = 'for _ in range(2):\n    add(x, name="sum")'
    for resolve, network, node in (
        (sw.resolve_callable, function, "head_fc"),
        (sw.resolve, text, "sum0"),
    ):
        with pytest.raises(sw.ShapewrightError) as caught:
            resolve(network, input_shape=("B", 3))
        assert caught.value.node == node
