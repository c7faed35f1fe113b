"""What we say about wrong shapes. UPDATE_SNAPSHOTS=1 rewrites the files: then read them."""

from pathlib import Path

import pytest
from support.snapshots import assert_matches

import shapewright as sw

SNAPSHOTS = Path(__file__).parent / "snapshots"
IMAGE = ("B", 3, 8, 8)
CONV = "conv(4, kernel_size=3)"

# A config, its input shape and its output shape.
REPAIRABLE = {
    "residual_without_padding": (
        f"skip = conv(4, kernel_size=1)\n{CONV}\nh = relu()\nadd(h, skip)",
        IMAGE,
        None,
    ),
    "two_without_padding": (
        f"skip = {CONV}\n{CONV}\nrelu()\nh = {CONV}\nh + skip",
        ("B", 3, "H", "W"),
        None,
    ),
    "wrong_width_far_back": ("linear(64)\n" + "relu()\n" * 1000, ("B", 3), ("B", 10)),
    "image_not_flattened": (f"{CONV}\nrelu()\nlinear(10)", IMAGE, ("B", 10)),
    "signal_not_flattened": (
        "h = conv1d(4, 3)\nlinear(relu(h), 32)\nlinear(10)\nsoftmax()",
        ("B", 3, 8),
        ("B", 10),
    ),
    "wrong_input_width": ("conv1d(4, 3)\nflatten()\nlinear(1, in_features=50)", ("B", 1, 14), None),
    "in_a_macro": (
        "input([B, 3, 8, 8])\n\ndef block(h):\n"
        "    return relu(conv(\n        h,\n        4,\n        kernel_size=3,\n    ))\n\n"
        "h: [B, 4, 8, 8] = block(x)\nblock(h)",
        None,
        None,
    ),
    "in_a_loop": (f"h = {CONV}\nfor _ in range(50):\n    h = h + {CONV}", IMAGE, None),
    "batch_in_reshape": ("reshape(-1, 1, 28, 28)\nconv(4, kernel_size=3)", ("B", 784), None),
    "tokens_into_convolution": (
        "input(int64[B, T])\nembedding(100, 32)\nconv1d(64, 3)",
        None,
        None,
    ),
    "ids_as_floats": ("input([B, T])\nembedding(100, 8)", None, None),
    "skip_not_projected": ("conv(8, kernel_size=3, stride=2, padding=1) + x", IMAGE, None),
    "gate_not_broadcast": ("x * sigmoid(linear(global_avg_pool(x), 3))", IMAGE, None),
    "sequence_not_pooled": ("lstm(32)\nlinear()", ("B", "T", 8), ("B", 3)),
    "two_unrelated": (
        "a = add(linear(x, 3), linear(x, 4))\nb = attention(reshape(x, 2, -1), 5)\n"
        "concat(a, flatten(b))",
        ("B", 12),
        None,
    ),
}
OTHERS = {
    "channels_last": (
        f"{CONV}\nmax_pool(2)\n{CONV}\nflatten()\nlinear(10)",
        ("B", 32, 32, 3),
        ("B", 10),
    ),
    "between_two_sizes": (
        "a = identity()\nb = max_pool(2)\nmax_pool(2)\nup = upsample(2)\nconcat(b, up)\n"
        "concat(a, upsample(2))",
        ("B", 1, 10, 10),
        None,
    ),
    "unreachable_output": (
        'linear()\nreshape(8)\ndeconv(4, policy="up2")\ndeconv(3, policy="up2")',
        ("B", 5),
        ("B", 3, 10, 20),
    ),
    "impossible_at_any_width": ("a = linear(x)\nb = pad(a, 1, 1)\nadd(a, b)", ("B", 3), None),
    "wrong_element_count": ("reshape(4, 5, 2)", ("B", 48), None),
    "long_chain": ("pad(1, 0)\n" * 9 + "reshape(-1, 7)", ("B", 3), None),
    "weights_would_vary": ("flatten()\nlinear(3)", ("B", 1, "H", "W"), None),
    "no_size_works": ("pos_embed(8)\npermute(2, 1)\nconv1d(2, 12)", ("B", "T", 4), None),
    "symbol_is_forced": ("linear(3, in_features=16)", ("B", "T"), None),
    "argument_dtype_and_shape": (
        "a = add(x, linear(5))\nb = embedding(x, 9, 2)\nconcat(a, flatten(b), softmax(x, 4))",
        ("B", 4),
        None,
    ),
    "two_open_widths": ("linear()\nrelu()\nlinear()", ("B", 3), None),
    "coupled_widths": ("a = linear(x)\nb = linear(x)\nconcat(a, b)", ("B", 3), ("B", 10)),
    "open_rank": ("grid = reshape(2, 3)\nflatten()", ("B", 6), None),
    "open_input": ("conv1d(4, 3, stride=2)", ("B", 1, "?"), ("B", 4, 5)),
}
MISTAKES = REPAIRABLE | OTHERS


def refusal(source, input_shape, output_shape):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve(source, input_shape=input_shape, output_shape=output_shape)
    return caught.value


@pytest.mark.parametrize("name", MISTAKES)
def test_message(name):
    text = f"{refusal(*MISTAKES[name])}\n"
    assert_matches(SNAPSHOTS / f"{name}.txt", text)


@pytest.mark.parametrize("name", REPAIRABLE)
def test_the_edits_repair_the_config(name):
    source, input_shape, output_shape = REPAIRABLE[name]
    error = refusal(source, input_shape, output_shape)
    mended = error.span.source.edited(edit for fault in error.errors for edit in fault.edits)
    assert sw.resolve(mended.text, input_shape=input_shape, output_shape=output_shape).nodes


def test_a_value_that_differs_between_calls_is_advised_on_but_not_edited():
    source = "def block(width):\n    linear(width)\n\nblock(8)\nblock(5)"
    error = refusal(source, ("B", 3), ("B", 4))
    assert error.fix.startswith("out_features=4 would fit")
    assert "second call of block" in str(error)
    assert not error.edits


def test_a_python_function_gets_the_same_advice():
    def residual(x):
        return sw.ops.add(x, sw.ops.conv(x, 3, kernel_size=3))

    with pytest.raises(sw.ShapewrightError, match="padding=1 would fit"):
        sw.resolve_callable(residual, input_shape=IMAGE)
