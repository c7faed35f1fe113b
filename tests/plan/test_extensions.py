"""Registries, plugins, subgraphs and HNDL's way of writing relations."""

import pickle
import pkgutil
import textwrap

import numpy as np
import pytest
import torch

import shapewright as sw
from shapewright import relations
from shapewright.ir.interpreter import interpret
from shapewright.torch import build


@sw.declare("double", shape="x[B, ...] -> out[B, ...]")
def double(args, x):
    return x * 2


@sw.operator("plain", shape="x[B, ...] -> out[B, ...]", summary="Does nothing.")
class Plain(torch.nn.Identity):
    pass


def code_of(function, *arguments, **options):
    with pytest.raises(sw.ShapewrightError) as caught:
        function(*arguments, **options)
    return caught.value.code


def with_class(source, input_shape, output_shape=None, shape="x -> out", **declaration):
    registry = sw.Registry.builtins()
    registry.operator("own", shape=shape, summary="A test.", **declaration)(type("Own", (), {}))
    return sw.resolve(source, input_shape=input_shape, output_shape=output_shape, registry=registry)


def test_a_registry_is_a_fresh_copy_that_takes_each_name_and_identity_once():
    registry = sw.Registry.builtins()
    assert registry.add(double) is registry.get("double") is registry.by_identity("double@1")
    assert registry.by_identity("conv2d@1").alias == "conv"
    assert "double" not in sw.Registry.builtins().aliases
    twin = sw.declare("twin", identity="conv2d", shape=double.shape)(double.forward)
    assert [code_of(registry.add, each) for each in (double, twin, int, len)] == ["E_REGISTRY"] * 4
    assert code_of(registry.get, "dubble") == "E_OPERATOR"


def test_a_saved_plan_needs_the_registry_of_its_operators():
    registry = sw.Registry.builtins()
    registry.add(double)
    plan = sw.resolve_callable(registry.ops.double, input_shape=("B", 2), registry=registry)
    assert plan.has_custom_operators
    assert sw.Plan.from_json(plan.to_json(), registry=registry) == plan
    assert code_of(sw.Plan.from_json, plan.to_json()) == "E_STATE_VERSION"


def test_a_plan_pickles_whatever_else_its_registry_holds():
    registry = sw.Registry.builtins()
    registry.add(Plain)
    registry.add(sw.declare("local", shape=double.shape)(lambda args, x: x))
    registry.pretrained_provider("local", lambda: None)
    plan = sw.resolve("plain()", input_shape=("B", 2), registry=registry)
    assert pickle.loads(pickle.dumps(plan)).nodes[0].operator is registry.get("plain")


@pytest.mark.parametrize(
    "name",
    [
        "diff:PlanDiff",
        "profile:NodeProfile",
        "profile:PlanProfile",
        "state:StateEntry",
        "subgraph:_forward",
        "subgraph:_relate",
    ],
)
def test_what_released_pickles_name_stays_in_its_place(name):
    assert callable(pkgutil.resolve_name(f"shapewright.plan.{name}"))


def test_plugins(tmp_path, monkeypatch):
    (tmp_path / "some_plugin.py").write_text(
        textwrap.dedent("""
            import shapewright as sw

            first = sw.declare("first", shape="x[B, D] -> out[B, D]")(lambda args, x: x)

            def install(registry):
                registry.add(sw.declare("second", shape=first.shape)(first.forward))
        """)
    )
    info = tmp_path / "some_plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: some-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[shapewright.operators]\nall = some_plugin\none = some_plugin:first\n"
        "[hndl.operators]\nhook = some_plugin:install\n[broken]\ngone = some_plugin:missing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry = sw.Registry()
    registry.discover_plugins()
    assert registry.aliases == ("first", "second")
    with pytest.raises(sw.ShapewrightError, match="the plugin gone"):
        registry.discover_plugins("broken")


def test_a_subgraph_keeps_its_state_overrides_and_requirements():
    source = 'a = linear(4, init={"bias": 0.5}, trainable={"bias": False})\npos_embed(6)\n'
    inner = sw.resolve(source + 'linear(4, tie={"weight": "a.weight"})', input_shape=("N", "L", 4))
    registry = sw.Registry.builtins()
    registry.subgraph("block", inner)
    plan = sw.resolve("linear()\nblock()", input_shape=("B", "T", 3), registry=registry)
    assert plan.requirements == ("T <= 6",)
    assert plan.parameter_count == 16 + inner.parameter_count
    module, alone = build(plan).eval(), build(inner).eval()
    state, prefix = module.state_dict(), "nodes.n_n1.submodel."
    assert state[prefix + "nodes.n_n0.bias"].tolist() == [0.5] * 4
    assert not module.get_parameter(prefix + "nodes.n_n0.bias").requires_grad
    alone.load_state_dict({key: state[prefix + key] for key in inner.state})
    x = torch.randn(2, 5, 3)
    expected = alone(module["n0"](x)).detach()
    torch.testing.assert_close(module(x), expected)
    arrays = {"x": x.numpy(), **{key: value.numpy() for key, value in state.items()}}
    np.testing.assert_allclose(interpret(plan.lower(), arrays)["output"], expected, atol=1e-5)


def test_a_relation_runs_again_as_sizes_become_known():
    def relation(view):
        x, out = view.rank("x", 2), view.rank("out", 2)
        view.axis("out", 1, x[1] and x[1] * view.args["times"])
        view.axis("x", 1, out[1] and out[1] // view.args["times"])
        view.arg("width", x[1])

    args = {"times": sw.Arg(int), "width": sw.Arg(int, inferable=True)}
    plan = with_class("linear()\nown(3)", ("B", 2), ("B", 12), relation=relation, args=args)
    assert plan["n1"].args == {"times": 3, "width": 4}
    options = {"relation": relation, "args": args}
    assert code_of(with_class, "own(3, 5)", ("B", 2), **options) == "E_CONSTRAINT"


def test_an_argument_that_nothing_gives_is_unresolved():
    options = {"shape": double.shape, "args": {"k": sw.Arg(int, inferable=True)}}
    assert code_of(with_class, "own()", ("B", 2), **options) == "E_UNRESOLVED"


def test_validate_and_finalize():
    def validate(args):
        if args["k"] == 13:
            raise ValueError("unlucky")

    options = {
        "shape": double.shape,
        "args": {"k": sw.Arg(int, 0)},
        "validate": validate,
        "finalize": lambda args, inputs, outputs: {"k": args["k"] or inputs["x"][1]},
    }
    assert with_class("own()", ("B", 7), **options)["n0"].args == {"k": 7}
    assert code_of(with_class, "own(13)", ("B", 7), **options) == "E_ARGUMENT"


WINDOW = {"kernel_size": sw.Arg("pair", 3), "stride": sw.Arg("pair", 2)}
CHANNELS = {"out_channels": sw.Arg(int, 5), "in_channels": sw.Arg(int, inferable=True)}
SIGNAL = {"shape": "x[B, C, L] -> out[B, C, M]"}
PAIR = {"shape": "a, b -> out"}


@pytest.mark.parametrize(
    ("relation", "source", "given", "expected", "options"),
    [
        (relations.spatial("conv2d"), "own()", (2, 9, 7), (5, 4, 3), {"args": WINDOW | CHANNELS}),
        (
            relations.spatial("conv_transpose2d"),
            "own()",
            (2, 4, "W"),
            (5, 9, "2*W + 1"),
            {"args": WINDOW | CHANNELS},
        ),
        (lambda s: relations.conv_axis(s, 2, 3, 2, 1), "own()", (2, 8), (2, 4), SIGNAL),
        (lambda s: relations.conv_transpose_axis(s, 2, 4, 2, 1), "own()", (2, 8), (2, 16), SIGNAL),
        (lambda s: relations.broadcast(s, "own"), "own(linear(1), x)", (3, 4), (3, 4), PAIR),
        (relations.elementwise_join("a", "b"), "own(x, linear())", (3, 4), (3, 4), PAIR),
        (lambda s: (s.rank("out", 2), s.product("x", "out")), "own()", (3, 4), (12,), {}),
        (lambda s: (s.rank("out", 2), s.interval("out", 1, 5, 5)), "own()", (3, 4), (5,), {}),
    ],
)
def test_ready_made_relations(relation, source, given, expected, options):
    plan = with_class(source, ("B", *given), relation=relation, **options)
    assert plan.output_shape == ("B", *expected)


def test_a_relation_may_change_the_batch_only_if_it_says_so():
    def relation(view):
        view.rank("out", 2)
        view.axis("out", 0, f"2*{view.batch('x')}")
        view.axis("out", 1, 3)

    plan = with_class("own()", ("B", 3), relation=relation, batch="relation")
    assert plan.output_shape == ("2*B", 3)
    assert code_of(with_class, "own()", ("B", 3), relation=relation) == "E_CONSTRAINT"


def test_the_solver_searches_the_integers_that_an_argument_accepts():
    open_ends = {"exclusive_min": True, "exclusive_max": True}
    assert sw.Arg(int, min=0.5, max=3.5, **open_ends).integer_range == (1, 3)
    assert sw.Arg(int, min=0, max=4, **open_ends).integer_range == (1, 3)
    assert sw.Arg(int, min=-np.inf, max=np.inf).integer_range == sw.Arg(int).integer_range


def test_a_relation_may_ask_for_an_argument_that_its_operator_lacks():
    def relation(s):
        s.equal(s["D_out"], s["D"] * getattr(s.args, "factor", 1), "the width")

    registry = sw.Registry.builtins()
    declared = sw.declare("keep", shape="x[B, D] -> out[B, D_out]", relation=relation)
    registry.add(declared(lambda args, x: x))
    assert sw.resolve("keep()", input_shape=("B", 3), registry=registry).output_shape == ("B", 3)


@pytest.mark.parametrize(
    ("fields", "words"), [({"shape": double.shape, "arg": {}}, "takes no arg"), ({}, "a shape")]
)
def test_a_declaration_with_the_wrong_fields_is_refused(fields, words):
    with pytest.raises(sw.ShapewrightError, match=f"E_REGISTRY.*{words}"):
        sw.declare("odd", **fields)(double.forward)
