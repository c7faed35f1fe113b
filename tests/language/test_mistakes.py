"""What we say about common mistakes. UPDATE_SNAPSHOTS=1 rewrites the files: then read them."""

import re
from pathlib import Path

import pytest
from support.snapshots import assert_matches

import shapewright as sw

SNAPSHOTS = Path(__file__).parent / "snapshots"
IMAGE = ("B", 3, 8, 8)
VECTOR = ("B", 4)

MISTAKES = {
    "pytorch_names": ("conv2d(4, kernel_size=3)\nConv2d(4, 3)\nReLU()\nnn.MaxPool2d(2)", IMAGE),
    "no_brackets": ("linear(8)\nrelu\nlinear(2)", VECTOR),
    "lower_case_false": ("linear(8, bias=false)", VECTOR),
    "input_width_given": ("linear(4, 8)", VECTOR),
    "third_macro_call": (
        "def block(width):\n    linear(width)\n    relu()\n\nblock(8)\nblock(4)\nblock(-2)",
        VECTOR,
    ),
    "lookalike_characters": (
        "linear(8, name=\u201cfc\u201d)\nlinear(8,\u00a0bias=False)\nsoftmax(dim=\u22121)",
        VECTOR,
    ),
    "file_name_as_text": ("models/net.hndl", VECTOR),
    "three_unrelated": ("hidden = linear(8, bais=False)\nrleu()\nadd(hiden, linear(8))", VECTOR),
    "name_argument_and_shape": (
        "h = linear(2.0)\nadd(linear(h, 3), linear(h, 5))\nlinear(WIDTH)\nWIDTH = 8",
        VECTOR,
    ),
    "argument_on_a_later_line": ("conv(\n    8,\n    kernel_size=3,\n    stride=0,\n)", IMAGE),
    "python_habits": (
        "import torch\nh = linear(4)\nh += relu(h)\nwhile True:\n    relu()\nconcat([x, x])",
        VECTOR,
    ),
    "other_frameworks": (
        "h = Dense(4)\nh = linear(4)(h)\nh.relu()\ncat(h, h)\nlinear(h.size(1))",
        VECTOR,
    ),
    "unquoted_word": ("conv(4, kernel_size=3, padding=same)", IMAGE),
    "list_of_layers": ("linear(4),\nrelu()", VECTOR),
    "faulty_call_of_wrong_rank": ("attention(1, relative_position_bias=True)", IMAGE),
    "pasted_fence": ("```python\nrelu()\n```", VECTOR),
    "tuple_left_unused": ("a, b = split(2)\nrelu()", VECTOR),
    "unclosed_bracket": ("    linear(8\n    relu()", VECTOR),
}


def refusal(source, shape):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve(source, input_shape=shape)
    return caught.value


@pytest.mark.parametrize("name", MISTAKES)
def test_message(name):
    text = f"{refusal(*MISTAKES[name])}\n"
    assert_matches(SNAPSHOTS / f"{name}.txt", text)


@pytest.mark.parametrize(
    "name",
    [
        "no_brackets",
        "lower_case_false",
        "input_width_given",
        "lookalike_characters",
        "three_unrelated",
    ],
)
def test_the_edits_repair_the_config(name):
    source, shape = MISTAKES[name]
    error = refusal(source, shape)
    edits = [edit for fault in error.errors for edit in fault.edits]
    assert sw.resolve(error.span.source.edited(edits).text, input_shape=shape).nodes


@pytest.mark.parametrize(
    ("written", "rank", "meant"),
    [
        ("conv_transpose(4, kernel_size=2)", 3, "deconv1d"),
        ("conv_transpose(4, kernel_size=2)", 4, "deconv"),
        ("nn.ConvTranspose(4, kernel_size=2)", 5, "deconv3d"),
        ("Conv2DTranspose(4, kernel_size=2)", 4, "deconv"),
        ("transposed_convolution(x, 4, kernel_size=2)", 3, "deconv1d"),
        ("deconv2d(4, kernel_size=2)", 4, "deconv"),
        ("decnov(4, kernel_size=2)", 5, "deconv3d"),
        ("maxpool(2)", 3, "max_pool1d"),
        ("AveragePooling3D(2)", 5, "avg_pool3d"),
        ("GlobalAveragePooling2D()", 4, "global_avg_pool"),
        ("BatchNorm1d()", 3, "batch_norm"),
    ],
)
def test_the_operator_that_is_offered_suits_the_rank(written, rank, meant):
    shape = ("B", *[4] * (rank - 1))
    error = refusal(f"{written}\nReLU()", shape)
    assert error.fix == f"write {meant}"
    edits = [edit for fault in error.errors for edit in fault.edits]
    assert sw.resolve(error.span.source.edited(edits).text, input_shape=shape).nodes


@pytest.mark.parametrize(
    "source",
    [
        "lstm(0)",
        "embedding(9, dmi=2)",
        "nope()\nembedding(9, 2)",
        "linear(3, bais=False)\nconv1d(2, 1)",
        "add(x, global_avg_pool(keep=True))",
        'linear(0)\nlinear(2, tie={"weight": "failed.weight"})',
    ],
)
def test_a_faulty_call_goes_by_the_name_that_the_user_wrote(source):
    assert not re.search("failed_call|faulty|spare_", str(refusal(source, IMAGE)))


def test_an_unknown_operator_in_a_network_with_ties():
    source = 'linear(4, name="a")\nnope()\nlinear(4, in_features=4, tie={"weight": "a.weight"})'
    with pytest.raises(sw.ShapewrightError, match="nope"):
        sw.resolve(source, input_shape=VECTOR)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("squeeze(x, 1)", "h[:, 0]"),
        ("x.squeeze(1)", "h[:, 0]"),
        ("torch.stack(x, x)", "concat(a[:, None], b[:, None])"),
        ("x / math.sqrt(2 * 4)", "write ((2 * 4) ** 0.5)"),
        ("x / sqrt(8)", "n ** 0.5"),
        ("linear(max(2, 8))", "a if a > b else b"),
        ("sum(x, 1) / x.shape[1]", "mean(h, dim)"),
    ],
)
def test_a_habit_from_python_gets_advice_that_can_be_followed(source, advice):
    assert advice in refusal(source, ("B", "T", 4)).fix
