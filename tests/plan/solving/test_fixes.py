"""A fix must be right: with its edits the config resolves, to the network that was meant."""

import random

import pytest
from support.extent import EVERYTHING

import shapewright as sw

DOWN = "kernel_size=3, stride=2, padding=1"
GATE = "sigmoid(linear(global_avg_pool(x), 8))"

# What the fix says, then configs with the shape that each gives once mended. `;` ends a line.
FIXES = {
    "leave the batch out": {
        "input([B, 784]); reshape(B, 1, 28, 28)": "B, 1, 28, 28",
        "input([B, 784]); reshape(x, (-1, 1, 28, 28)); max_pool(2)": "B, 1, 14, 14",
        "input([B, 8]); output([B, 2, 2, 2]); reshape(shape=[-1, 2, 2, 2])": "B, 2, 2, 2",
        "input([32, 784]); reshape(32, 1, 28, 28)": "32, 1, 28, 28",
        "input([B, 784]); reshape(x.shape[0], 28, 28)": "B, 28, 28",
        "input([B, 4, 5, 5]); reshape(B, -1); linear(10)": "B, 10",
        "input([B, 4, 5, 5]); output([B, 10]); reshape(-1, 4 * 5 * 5); linear()": "B, 10",
        "input([B, T, 8]); reshape(B, T, 4, 2); relu(); reshape(B, T, 8); linear(3)": "B, T, 3",
        "input([B, 2, 2, 2]); reshape(linear(flatten(), 8), x.shape)": "B, 2, 2, 2",
        "input([B, 8]); reshape(-1, 1, 1, 1, 1, 2, 2, 2)": "B, 1, 1, 1, 1, 2, 2, 2",
        "input([B, 4, 8]); permute(0, 2, 1)": "B, 8, 4",
    },
    "transpose(": {
        "input(int64[B, 20]); embedding(9, 32); conv1d(6, 3, in_channels=32)": "B, 6, 18",
        "input(int64[B, T]); embedding(9, 4); max_pool1d(1); conv1d(6, 1); lstm(8)": "B, T, 8",
        "input(int64[B, T]); output([B, 3]); embedding(9, 4); conv1d(6, 3); linear()": "B, 3",
        "input([B, T, 8]); h = lstm(4); concat(conv1d(h, 2, 1), conv1d(h, 3, 1))": "B, 5, T",
        "input([B, T, 8]); h = lstm(4); h + conv1d(4, 3, padding=1)": "B, 4, T",
        "input([B, T, 8]); lstm(4); global_avg_pool1d(); linear(2)": "B, 2",
        "input([B, T, 8]); batch_norm()": "B, 8, T",
        "input([B, 8, T]); conv1d(4, 1); linear(3)": "B, T, 3",
        "input([B, 8, T]); h = conv1d(16, 1); attention(h, 2)": "B, T, 16",
        "input([B, T, 8]); relu(;     conv1d(4, 1); )": "B, 4, T",
    },
    "permute(": {
        "input([B, H, W, 8]); conv(4, kernel_size=1)": "B, 4, H, W",
        "input([B, D, H, W, 8]); conv3d(4, kernel_size=1)": "B, 4, D, H, W",
    },
    "in place of": {
        "input([B, 8, 4]); conv(4, kernel_size=3)": "B, 4, 2",
        "input([B, 2, 4, 4]); max_pool1d(2)": "B, 2, 2, 2",
    },
    "declare the input as int64[B, T]": {
        "input(ids=[B, T]); embedding(ids, 9, 8) + embedding(ids, 9, 8)": "B, T, 8",
        "input(int32[B, T]); embedding(9, 8)": "B, T, 8",
        "input((B, T)); embedding(x[:, :], 9, 8)": "B, T, 8",
    },
    "declare the input as bool[B, T]": {
        "input(h=[B, T, 8], real=[B, T]); pool_tokens(h, mask=real)": "B, 8",
    },
    "project the skip": {
        f"input([B, 4, 8, 8]); x + conv(8, {DOWN})": "B, 8, 4, 4",
        f"input([B, 4, 2 * H, 2 * W]); add(x, relu(conv(4, {DOWN})))": "B, 4, H, W",
        f"input([B, 4, 9]); h = conv1d(8, {DOWN}); x - h": "B, 8, 5",
        "input([B, 4, 4, 4, 4]); conv3d(8, kernel_size=1, stride=(1, 2, 2)) + x": "B, 8, 4, 2, 2",
        f"input([B, 4, 8, 8]); conv(8, {DOWN}) + identity(x)": "B, 8, 4, 4",
        "input([B, 4, 8, 8]); max_pool(2) + x": "B, 4, 4, 4",
        'input([B, 4, 8, 8]); deconv(2, policy="up2") + x': "B, 2, 16, 16",
        f"input([B, 4, 8, 8]); for _ in range(2):;     x = conv(x, 8, {DOWN}) + x": "B, 8, 2, 2",
    },
    "only at equal ranks": {
        f"input([B, 8, H, W]); {GATE} * x": "B, 8, H, W",
        f"input([B, 8, 4, 4]); gate = {GATE}; mul(gate, x, name='scaled')": "B, 8, 4, 4",
        "input([B, T, 8]); x - mean(x, 1)": "B, T, 8",
        "input([B, T, 8]); x / sum(x, 2)": "B, T, 8",
        "input([B, 8, T]); h = conv1d(8, 1); (h + x) * global_avg_pool1d(h)": "B, 8, T",
    },
    "pool_tokens()": {
        "input([B, 5, 8]); output([B, 3]); gru(4); layer_norm(); linear(3); softmax()": "B, 3",
        "input([B, T, 8]); output([B, 3]); lstm(3)": "B, 3",
        "input([B, T, 8]); output([B, 3]); h = x + attention(2); linear(h)": "B, 3",
    },
    "global_avg_pool": {
        "input([B, 8, T]); output([B, 3]); conv1d(4, 3); relu(); linear()": "B, 3",
        "input([B, 3, H, W]); conv(4, kernel_size=3); linear(3)": "B, 3",
        "input([B, 3, 4, 4, 4]); output([B, 5]); conv3d(5, kernel_size=3)": "B, 5",
    },
}


def refusal(source, **keywords):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve(source.replace("; ", "\n"), **keywords)
    return caught.value


def mended(error):
    return error.span.source.edited(edit for fault in error.errors for edit in fault.edits).text


@pytest.mark.parametrize(
    ("advice", "source", "shape"),
    [(advice, *case) for advice, cases in FIXES.items() for case in cases.items()],
)
def test_the_edits_give_the_network_that_was_meant(advice, source, shape):
    error = refusal(source)
    assert advice in error.fix
    assert ", ".join(map(str, sw.resolve(mended(error)).output_shape)) == shape


LINES = (
    f"""
linear(4)|linear()|relu()|lstm(4)|attention(2)|batch_norm()|layer_norm()|flatten()|max_pool(2)
conv(8, {DOWN})|conv1d(8, {DOWN})|conv(1, kernel_size=1)|conv1d(4, 1, channels_last=True)
h = relu()|h = mean(1)|h = global_avg_pool(x)|x * h|h + x|h / x|add(x, relu())|concat(x, h)
x + conv(8, {DOWN})|linear(h, 4) - x|reshape(B, -1)|reshape(-1, 4, 2, 2)|reshape(h, x.shape)
transpose(1, 2)|embedding(9, 4)|h, _ = split(2)|h[:, 0]|nope()|linear(0)|parameter(B, 4)
""".strip()
    .replace("\n", "|")
    .split("|")
)
INPUTS = [
    "B, 16",
    "B, T",
    "B, T, 4",
    "B, 4, T",
    "B, 4, 4",
    "B, 4, 4, 4",
    "B, 4, H, W",
    "2, 4, 2, 2",
]


def test_an_edit_never_leaves_a_random_config_with_its_conflict():
    chance, edited = random.Random(0), 0
    for _ in range(6000 if EVERYTHING else 200):
        lines = [f"input([{chance.choice(INPUTS)}])", *["output([B, 4])"] * chance.randrange(2)]
        source = "\n".join([*lines, "h = x", *chance.choices(LINES, k=chance.randint(1, 4))])
        try:
            sw.resolve(source)
        except sw.ShapewrightError as error:
            if error.edits and not error.others and error.code != "E_SYNTAX":
                edited += 1
                assert codes_of(mended(error)) <= {"E_AMBIGUOUS"} or error.code == "E_DTYPE", source
    assert edited > 5


def codes_of(source):
    try:
        sw.resolve(source)
    except sw.ShapewrightError as error:
        return {fault.code for fault in error.errors}
    return set()


def test_a_projection_does_not_become_the_input_of_the_other_branch():
    plan = sw.resolve(mended(refusal(f"input([B, 4, 8, 8]); x + conv(8, {DOWN})")))
    assert [node.args["in_channels"] for node in plan.nodes[:2]] == [4, 4]


def test_a_gate_goes_on_the_channels_although_every_axis_would_fit():
    assert ", 8)), 2), 3)" in mended(refusal(f"input([B, 8, 8, 8]); x * {GATE}"))


@pytest.mark.parametrize(
    "source",
    [
        f"input([B, 4, 8, 8]); x - conv(8, {DOWN})",
        "input([B, 4, 8, 8]); def conv(h):;     return max_pool(h, 2); conv(x) + x",
        "input([B, 4, 8, 8]); def block(h, stride):;     return h + conv(h, 4, kernel_size=1, "
        "stride=stride); block(block(x, 1), 2)",
    ],
    ids=["the current tensor would change", "a macro shadows it", "it suits one call of two"],
)
def test_there_is_advice_but_no_edit_where_the_edit_would_be_wrong(source):
    error = refusal(source)
    assert "project the skip" in error.fix
    assert not error.edits


def test_no_projection_is_sought_at_a_rank_that_has_no_convolution():
    assert refusal("input([B, 2, 3, 3, 3, 3]); x + concat(x, x)").code == "E_CONSTRAINT"


def test_the_edits_of_several_faults_never_overlap():
    error = refusal(f"input([B, 4, 8, 8]); relu(conv(8, {DOWN}, bais=True)) * global_avg_pool(x)")
    assert "bias=True" in mended(error)
    compile(mended(error), "mended", "exec")


def test_a_dtype_is_declared_where_the_shape_is():
    shapes = {"h": ("B", "T", 8), "real": ("B", "T")}
    error = refusal("pool_tokens(h, mask=real)", input_shape=shapes)
    assert 'input_dtype={"real": "bool"}' in error.fix


def shifted_by_argument(s):
    if shape := s.shape("x"):
        s.rank("out", 2)
        s.axis("out", 0, shape[0])
        s.axis("out", 1, shape[1] and shape[1] + s.args["k"])


def refusing_other_values(s):
    if s.args.get("k") != 2:
        raise RuntimeError("only 2 was tested")
    shifted_by_argument(s)


def trusting_its_input(s):
    s.axis("out", 1, s.shape("x")[1])


@pytest.mark.parametrize(
    ("relation", "source"),
    [
        (shifted_by_argument, "widen(k=2)"),
        (refusing_other_values, "widen(k=2)"),
        (trusting_its_input, "global_avg_pool(); permute(1, 2); widen(k=2)"),
    ],
)
def test_what_a_users_relation_raises_does_not_hide_the_fault(relation, source):
    torch = pytest.importorskip("torch")
    registry = sw.Registry.builtins()
    arguments = {"k": sw.Arg(int, help="Cells added.")}
    declaration = {"summary": "Widens.", "shape": "x -> out", "args": arguments}

    @registry.operator("widen", relation=relation, **declaration)
    class Widen(torch.nn.Module):
        """Widens."""

        def __init__(self, k):
            super().__init__()

    error = refusal(source, input_shape=("B", 4), output_shape=("B", 9), registry=registry)
    assert error.code == "E_CONSTRAINT"
