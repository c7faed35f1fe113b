"""Questions that the solver answers, and those that it must refuse."""

import pytest
from support.backends import BACKENDS, random_inputs, random_state, run

import shapewright as sw

U_NET = (
    "a = identity(); b = max_pool(2); max_pool(2); concat(b, upsample(2)); concat(a, upsample(2))"
)
GENERATOR = 'linear(); reshape(8); deconv(4, policy="up2"); deconv(3, policy="up2")'
DOWN_AND_UP = "conv1d(1,3,stride=2,padding=1); deconv1d(1,3,stride=2,padding=1,output_padding=...)"
TWO_WIDTHS = "a = linear(x); b = linear(x); "
SQUARE = "add(x, transpose(2, 3)); flatten()"


def resolve(source, input_shape, output_shape=None, **options):
    def batched(shape):
        if isinstance(shape, dict):
            return {name: batched(each) for name, each in shape.items()}
        return shape and ("B", *shape)

    return sw.resolve(
        source, input_shape=batched(input_shape), output_shape=batched(output_shape), **options
    )


def refusal(function, *arguments, **options):
    with pytest.raises(sw.ShapewrightError) as caught:
        function(*arguments, **options)
    return caught.value


@pytest.mark.parametrize(
    ("source", "shapes", "node", "name", "value"),
    [
        (
            "conv(4, kernel_size=3); max_pool(2); flatten(); linear(3)",
            [(1, 12, 12)],
            "n3",
            "in_features",
            100,
        ),
        ("a = linear(x); concat(a, a)", [(3,), (16,)], "a", "out_features", 8),
        (DOWN_AND_UP, [(1, 8), (1, 8)], "n1", "output_padding", 1),
        (DOWN_AND_UP, [(1, 7), (1, 7)], "n1", "output_padding", 0),
        (GENERATOR, [(5,), (3, 12, 20)], "n0", "out_features", 120),
        (
            TWO_WIDTHS + "u = concat(a, a, b, b, b); v = concat(a, a, a, b, b)",
            [(3,), {"u": (13,), "v": (12,)}],
            "b",
            "out_features",
            3,
        ),
        (TWO_WIDTHS + "concat(a, a, a, b, b)", [(3,), (7,)], "b", "out_features", 2),
        ("conv1d(1, 5, padding=...)", [(1, "T"), (1, "T")], "n0", "padding", 2),
        ("conv1d(1, kernel_size=...)", [(1, 9), (1, 5)], "n0", "kernel_size", 5),
        ("conv1d(1, 3, dilation=...)", [(1, "T"), (1, "T - 4")], "n0", "dilation", 2),
        ("conv1d(1, 3, padding=1, stride=...)", [(1, 32), (1, 16)], "n0", "stride", 2),
        ("conv1d(1, 3, padding=1, stride=...)", [(1, "2*T"), (1, "T")], "n0", "stride", 2),
        ("pad(..., 1)", [("T",), ("T + 3",)], "n0", "padding", (2, 1)),
    ],
)
def test_an_argument_is_solved(source, shapes, node, name, value):
    solved = resolve(source, *shapes)[node]
    assert solved.args[name] == value
    assert solved.provenance[name] == "inferred"


@pytest.mark.parametrize(
    ("source", "given", "output", "expected"),
    [
        ("conv1d(4,3); conv1d(8,3); flatten(); linear(1, in_features=48)", (1, "?"), None, (1, 10)),
        (SQUARE, (1, "?", "?"), (49,), (1, 7, 7)),
        ("conv1d(1, 3)", (1, ...), (1, "T"), (1, "T + 2")),
    ],
)
def test_an_input_size_is_solved(source, given, output, expected):
    assert resolve(source, given, output).input_shape == ("B", *expected)


@pytest.mark.parametrize(
    ("source", "shapes", "code", "words"),
    [
        ("a = linear(x); add(a, pad(a,1,1))", [(3,)], "E_CONSTRAINT", "n + 2"),
        (GENERATOR, [(5,), (3, 10, 20)], "E_CONSTRAINT", "[B, 3, 8, 20] or [B, 3, 12, 20]"),
        (TWO_WIDTHS + "concat(a, a, a, b, b)", [(3,), (6,)], "E_CONSTRAINT", "[B, 5] or [B, 7]"),
        (SQUARE, [(1, "?", "?"), (50,)], "E_RESHAPE", "[B, 49] or [B, 64]"),
        ("relu()", [("T",), (4,)], "E_CONSTRAINT", "works only if it is 4"),
        (DOWN_AND_UP, [(1, "T"), (1, "T")], "E_CONSTRAINT", "output_padding to be fixed"),
        ("attention(...)", [("T", 7)], "E_AMBIGUOUS", "1 or 7"),
        ("pad(..., ...)", [(4,), (6,)], "E_AMBIGUOUS", "(0, 2), (1, 1) or (2, 0)"),
        ("broadcast_add(x, linear())", [(4,), (4,)], "E_AMBIGUOUS", "1 or 4"),
        ("deconv1d(1, 3, stride=...)", [(1, "?"), (1, 14)], "E_AMBIGUOUS", "2 or 12"),
        ("upsample(...); flatten(); linear(1)", [(1, 2, 2)], "E_AMBIGUOUS", "scale_factor"),
        ("for _ in range(40): upsample(4)", [(1, 4, 4)], "E_RESOURCE", "at most"),
        (
            "for _ in range(99): concat(relu(), max_pool1d(3, stride=2), axis=2)",
            [(1, "T")],
            "E_RESOURCE",
            "formula",
        ),
    ],
)
def test_it_is_refused(source, shapes, code, words):
    error = refusal(resolve, source, *shapes)
    assert error.code == code
    assert words in str(error)


@pytest.mark.parametrize(
    ("source", "shape", "requirements"),
    [
        (U_NET, (1, "H", "W"), ["H % 4 == 0", "W % 4 == 0"]),
        ("conv1d(4, 400, stride=160)", (1, "T"), ["T >= 400"]),
        ("pos_embed(8)", ("T", 4), ["T <= 8"]),
        ("reshape(-1, 4)", ("T", 6), ["T % 2 == 0"]),
        ("add(x, transpose(2, 3))", (1, "H", "W"), ["W == H"]),
        ("conv(1, kernel_size=3, stride=2, padding=1)", (1, "H", "W"), []),
    ],
)
def test_requirements(source, shape, requirements):
    assert list(resolve(source, shape).requirements) == requirements


def test_bind_gives_the_plan_of_the_fixed_sizes_and_names_the_nearest():
    plan = resolve(U_NET, (1, "H", "W"))
    assert plan.output_shape == ("B", 3, "H", "W")
    assert plan.bind(H=8).requirements == ("W % 4 == 0",)
    assert plan.bind(H=8).bind(W=12) == resolve(U_NET, (1, 8, 12))
    error = refusal(plan.bind, H=10)
    assert (error.code, error.fix) == (
        "E_CONSTRAINT",
        "the nearest sizes that work are H = 8 or 12",
    )


@pytest.mark.parametrize("values", [{"h": 8}, {"H": 8.0}, {"H": True}, {"H": 0}, {"H": 2**63}])
def test_bind_refuses_what_is_not_a_size_of_the_plan(values):
    assert refusal(resolve(U_NET, (1, "H", "W")).bind, **values).code in (
        "E_ARGUMENT",
        "E_CONSTRAINT",
    )


def test_binding_one_symbol_fixes_or_limits_another():
    square = resolve("add(x, transpose(2, 3))", (1, "H", "W"))
    assert square.bind(W=5).input_shape == ("B", 1, 5, 5)
    joined = resolve("concat(a, b); pos_embed(10)", {"a": ("S", 4), "b": ("T", 4)})
    assert joined.bind(S=4).requirements == ("T <= 6",)
    assert refusal(joined.bind, S=6, T=6).code == "E_CONSTRAINT"


def test_a_call_is_matched_against_the_requirements():
    plan = resolve(U_NET, (1, "2*H", "W"))
    assert plan.match({"x": (0, 1, 8, 4)}) == {"B": 0, "H": 4, "W": 4}
    error = refusal(plan.match, {"x": (1, 1, 8, 10)})
    assert error.code == "E_RUNTIME"
    assert "W = 8 or 12" in error.fix


def test_a_tie_carries_its_shape_and_is_checked_at_once():
    source = 'embedding(5, 2, name="e"); linear({}bias=False, tie={{"weight": "e.weight"}})'
    assert resolve(source.format(""), ("T",), input_dtype="int64").output_shape == ("B", "T", 5)
    assert refusal(resolve, source.format("6, "), ("T",), input_dtype="int64").code == "E_SCHEMA"


def test_equal_calls_on_equal_inputs_may_be_solved_differently():
    plan = resolve("u = linear(x); v = linear(x)", (3,), {"u": (4,), "v": (5,)})
    assert [node.args["out_features"] for node in plan.nodes] == [4, 5]
    plan = resolve("a = linear(x); b = linear(x); concat(add(a, x), b)", (3,), (8,))
    assert [plan[name].args["out_features"] for name in "ab"] == [3, 5]


def test_a_long_chain_is_solved_backwards():
    plan = resolve("for _ in range(3000): conv1d(1, 3)", (1, "?"), (1, 5))
    assert plan.input_shape == ("B", 1, 6005)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("source", "given", "output"),
    [
        ("conv(4, kernel_size=3); max_pool(2); flatten(); linear(3)", (1, 12, 12), (3,)),
        ("conv1d(4,3); conv1d(8,3); flatten(); linear(1, in_features=48)", (1, "?"), (1,)),
        ("a = linear(x); concat(a, a)", (3,), (16,)),
        (DOWN_AND_UP, (1, 8), (1, 8)),
        (DOWN_AND_UP, (1, 7), (1, 7)),
        (U_NET, (1, "H", "W"), (3, "H", "W")),
        (GENERATOR, (5,), (3, 12, 20)),
    ],
)
def test_what_was_solved_runs(source, given, output, backend):
    plan = resolve(source, given, output)
    inputs = random_inputs(plan)
    sizes = plan.match({"x": inputs["x"].shape})
    result = run(backend, plan, random_state(plan), inputs)["output"]
    assert result.shape == plan.bind(**sizes).output_shape
