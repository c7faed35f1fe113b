"""Shapes solved backwards, run-time requirements and refusals of the basic operators."""

import pytest
from support.backends import plan_of

import shapewright as sw


@pytest.mark.parametrize(
    ("source", "output", "hidden"),
    [
        ("split(2, dim=2)[1]", (3, 5), (3, 7)),
        ("chunk(3, dim=2)[0]", (3, 5), (3, 15)),
        ("concat(x, x, axis=2)", (3, 16), (3, 8)),
        ("permute(2, 1)", (5, 3), (3, 5)),
        ("transpose(1, 3)", (4, 3, 2), (2, 3, 4)),
        ("pad(1, 2)", (3, 8), (3, 5)),
        ("circular_pad(1, 2, 1, 0)", (3, 8), (2, 5)),
        ("crop(1, 2)", (3, 8), (3, 11)),
        ("x[:, 1:-2]", (3, 8), (6, 8)),
        ("x[:, :3] + x[:, 3:]", (3,), (6,)),
        ("snake(3)", (3, 8), (3, 8)),
        ('einsum(x, x, "bij,bik->bkij")', (4, 2, 4), (2, 4)),
    ],
)
def test_the_input_is_solved_from_the_output(source, output, hidden):
    plan = plan_of(f"identity({source})", ("B", *"?" * len(hidden)), ("B", *output))
    assert plan.inputs["x"].sizes[1:] == hidden


@pytest.mark.parametrize(
    ("source", "shape", "output", "name", "value"),
    [
        ("a, b = split()\nrelu(b)", (7,), (3,), "size", 4),
        ("slice(1, start=...)", (7,), (3,), "start", 4),
        ("slice(1, 2, ...)", (7,), (3,), "stop", 5),
        ("slice(1, step=...)", (9,), (5,), "step", 2),
        ("crop(..., 1)", (7,), (3,), "amounts", (3, 1)),
        ("circular_pad(1, ...)", (7,), (10,), "padding", (1, 2)),
        ("constant()", (7,), (2, 3, 4, 5), "shape", (2, 3, 4, 5)),
        ("parameter(..., 3)", (7,), (2, 3), "shape", (2, 3)),
        ("prelu(...)", (7, 2), (7, 2), "num_parameters", 7),
        ("snake(dim=2)", (7, 2), (7, 2), "channels", 2),
        ("dy_tanh()", (7, 2), (7, 2), "dim", 2),
        ("group_norm(7)", (7, 2), (7, 2), "num_channels", 7),
    ],
)
def test_an_argument_is_solved_and_saved(source, shape, output, name, value):
    plan = plan_of(source, ("B", *shape), ("B", *output))
    for each in (plan, sw.Plan.from_json(plan.to_json())):
        assert each.nodes[0].args[name] == value


@pytest.mark.parametrize(
    ("source", "shapes", "output", "first"),
    [
        ("linear()\nsnake(5)\nlinear()", ("B", 4), ("B", 4), (5,)),
        ("linear()\nsnake(5)\nlinear()", ("B", 3, 4), ("B", 3, 4), (3, 5)),
        ("linear()\nsnake(5)\nmean(1)", ("B", "?", 4), ("B", 2), (5, 2)),
    ],
)
def test_snake_finds_its_axis(source, shapes, output, first):
    assert plan_of(source, shapes, output).nodes[0].output_shapes["out"][1:] == first


def test_matmul_assumes_rank_3_when_nothing_gives_a_rank():
    plan = plan_of("matmul(reshape(x, 2), reshape(x, 3))\nflatten()", ("B", 6))
    assert plan.nodes[2].output_shapes["out"] == ("B", 2, 2)


@pytest.mark.parametrize(
    ("source", "requirement"),
    [
        ("x[:, :5]", "T >= 5"),
        ("x[:, -5:]", "T >= 5"),
        ("x[:, 2:-1]", "T >= 4"),
        ("x[:, 3]", "T >= 4"),
        ("x[:, -3]", "T >= 3"),
        ("split(2)[0]", "T >= 3"),
        ("chunk(2)[0]", "T % 2 == 0"),
        ("crop(0, 0, 1, 1)", "T >= 3"),
        ("circular_pad(0, 0, 3, 1)", "T >= 3"),
        ("group_norm(4, affine=False)", "T % 4 == 0"),
    ],
)
def test_requirements(source, requirement):
    assert list(plan_of(f"identity({source})", ("B", "T", 2)).requirements) == [requirement]


@pytest.mark.parametrize(
    ("source", "shape", "code", "words"),
    [
        ("log_softmax(0)", (4,), "E_ARGUMENT", "batch axis"),
        ("l2_norm(-3)", (4,), "E_ARGUMENT", "not an axis"),
        ("prelu(3)", (4,), "E_CONSTRAINT", "channels to be 3"),
        ("snake(3)", (4, 5), "E_CONSTRAINT", "channels"),
        ("snake(3)", (), "E_CONSTRAINT", "rank of x to be at least 2"),
        ("dy_tanh(3)", (4,), "E_CONSTRAINT", "3"),
        ("constant(1, 2, 3, 4)", (4,), "E_ARGUMENT", "at most 3"),
        ("parameter(1, 2, 3, 4, 5, 6, 7, 8)", (4,), "E_CONSTRAINT", "rank 9"),
        ("x + parameter(x)", ("T",), "E_CONSTRAINT", "T"),
        ("layer_norm()", ("T",), "E_CONSTRAINT", "T"),
        ("instance_norm()", (4,), "E_CONSTRAINT", "layer_norm"),
        ("grn()", (4, 4), "E_CONSTRAINT", "rank"),
        ("adaptive_norm(x, x)", (4,), "E_CONSTRAINT", "not rank 2"),
        ("adaptive_norm(x, mean(1))", (3, 4), "E_CONSTRAINT", "scales and shifts"),
        ("matmul(x, x)", (4,), "E_CONSTRAINT", "rank"),
        ("permute(2, 1)", (2, 3, 4), "E_ARGUMENT", "1 to 3"),
        ("permute()", (2,), "E_ARGUMENT", "each axis"),
        ("concat(x, x, axis=2)", (4,), "E_ARGUMENT", "not an axis"),
        ("concat(x, x, input_count=3)", (4,), "E_BINDING", "2 inputs"),
        ("a, b = split(4)\nconcat(a, b)", (4,), "E_CONSTRAINT", "rest"),
        ("sum(3)", (4, 2), "E_ARGUMENT", "not an axis"),
        ("argmax()", (), "E_ARGUMENT", "batch"),
        ("argmax()\nrelu()", (4, 2), "E_DTYPE", "int64"),
        ('pad(1, 1, mode="circular")', (2, 4), "E_ARGUMENT", "mode"),
        ("circular_pad(5, 0)", (4,), "E_CONSTRAINT", "at most once"),
        ("circular_pad(1)", (4,), "E_ARGUMENT", "pair"),
        ("crop(2, 2)", (4,), "E_CONSTRAINT", "must be left"),
        ("crop(1, 1, 1, 1)", (4,), "E_ARGUMENT", "batch"),
        ("x[..., 0]", (), "E_ARGUMENT", "batch"),
        ("x[:, 4]", (4, 2), "E_CONSTRAINT", "indexed axis"),
        ("x[:, -5]", (4, 2), "E_CONSTRAINT", "indexed axis"),
        ("x[:, ::-1]", (4,), "E_ARGUMENT", "step"),
        ('einsum(x, "bi")', (4,), "E_ARGUMENT", "names its result"),
        ('einsum(x, "bi,bj->bij")', (4,), "E_ARGUMENT", "2 inputs"),
        ('einsum(x, "bii->bi")', (4, 4), "E_ARGUMENT", "twice"),
        ('einsum(x, "bi->bj")', (4,), "E_ARGUMENT", "no input has"),
        ('einsum(x, x, "bij,bjk->bik")', (3, 4), "E_CONSTRAINT", "axis j"),
    ],
)
def test_refusals(source, shape, code, words):
    with pytest.raises(sw.ShapewrightError) as caught:
        plan_of(source, ("B", *shape))
    assert caught.value.code == code
    assert words in f"{caught.value.message} {caught.value.fix}"
