"""The operators that move, cut, join and reduce, on every back end, against plain PyTorch."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import backends
from support.backends import assert_gives, assert_matches, plan_of

import shapewright as sw

TOKENS, IMAGE, VOLUME = ("B", "T", 6), ("B", 2, "H", 5), ("B", 2, 3, 4, 5)


@pytest.mark.parametrize(
    ("source", "shape", "reference"),
    [
        ("flatten()", IMAGE, lambda x: x.flatten(1)),
        ("reshape(3, -1)", TOKENS, lambda x: x.reshape(len(x), 3, -1)),
        ("permute(4, 1, 3, 2)", VOLUME, lambda x: x.permute(0, 4, 1, 3, 2)),
        ("permute(1)", ("B", 3), lambda x: x),
        ("transpose(3, 1)", VOLUME, lambda x: x.transpose(1, 3)),
        ("transpose(2, 2)", TOKENS, lambda x: x),
        (
            "pad(1, 0, 0, 2, 1, 1, value=-3)",
            IMAGE,
            lambda x: F.pad(x, (1, 0, 0, 2, 1, 1), value=-3),
        ),
        ('pad(4, 0, 1, 2, mode="reflect")', IMAGE, lambda x: F.pad(x, (4, 0, 1, 2), "reflect")),
        ('pad(0, 9, mode="replicate")', TOKENS, lambda x: F.pad(x, (0, 9), "replicate")),
        ("circular_pad(5, 1, 0, 2)", IMAGE, lambda x: F.pad(x, (5, 1, 0, 2), "circular")),
        ("circular_pad(2, 1)", ("B", 3), lambda x: x[:, [1, 2, 0, 1, 2, 0]]),
        ("crop(1, 2, 0, 1)", IMAGE, lambda x: x[..., :-1, 1:-2]),
        ("crop(0, 0, x.shape[1] - 2, 0)", TOKENS, lambda x: x[:, -2:]),
        ("concat(x, -x, x[..., :1], axis=2)", TOKENS, lambda x: torch.cat([x, -x, x[..., :1]], 2)),
        ("concat(x, -x, axis=0)", TOKENS, lambda x: torch.cat([x, -x])),
        ("a, b = split(2)\nconcat(b, a)", TOKENS, lambda x: x.roll(-2, 1)),
        ("a, b, c = chunk(3, dim=2)\nconcat(c, a, b, axis=2)", TOKENS, lambda x: x.roll(2, 2)),
        ("(a,) = chunk(1)\nrelu(a)", TOKENS, F.relu),
        ("a, b = chunk(2, dim=0)\nsub(a, b)", (4, 3), lambda x: x[:2] - x[2:]),
        ("sum(4)", VOLUME, lambda x: x.sum(4)),
        ("sum(1, keepdim=True)", TOKENS, lambda x: x.sum(1, keepdim=True)),
        ("mean(2)", IMAGE, lambda x: x.mean(2)),
        ("mean(1, keepdim=True)", ("B", "D"), lambda x: x.mean(1, keepdim=True)),
        ("max(-2)", IMAGE, lambda x: x.amax(-2)),
        ("max(1, keepdim=True)", TOKENS, lambda x: x.amax(1, keepdim=True)),
        ("argmax()", TOKENS, lambda x: x.argmax(-1)),
        ("argmax(-2, keepdim=True)", IMAGE, lambda x: x.argmax(-2, keepdim=True)),
        ("x[:, -1]", TOKENS, lambda x: x[:, -1]),
        ("x[:, 1, ..., -2]", VOLUME, lambda x: x[:, 1, ..., -2]),
        ("x[:, x.shape[1] // 2]", TOKENS, lambda x: x[:, x.shape[1] // 2]),
        ("x[:, 1::3]", TOKENS, lambda x: x[:, 1::3]),
        ("x[:, -3:-1, :99]", TOKENS, lambda x: x[:, -3:-1]),
        ("x[:, : x.shape[1] // 2]", TOKENS, lambda x: x[:, : x.shape[1] // 2]),
        ("x[:, -(x.shape[1] // 2) :]", TOKENS, lambda x: x[:, -(x.shape[1] // 2) :]),
    ],
)
def test_values(source, shape, reference):
    sizes = {name: 7 for name in ("T", "H") if name in shape}
    assert_matches(lambda _, x: reference(x), source, shape, sizes=sizes)


@pytest.mark.parametrize("dtype", ["int64", "int32", "bool"])
def test_ids_and_masks_keep_their_dtype(dtype):
    source = "circular_pad(crop(x[:, -1, 1::2], 0, 1), 1, 0)"
    plan = plan_of(source, ("B", "T", 7), input_dtype=dtype)
    x = (np.arange(28).reshape(2, 2, 7) % 3).astype(dtype)
    for backend in backends.BACKENDS:
        actual = backends.run(backend, plan, {}, x)["output"]
        np.testing.assert_array_equal(actual, x[:, -1, [3, 1, 3]], strict=True)


def test_slices_of_a_fixed_axis_are_pythons():
    x, ends = np.arange(4, dtype=np.float32)[None], ("", -6, -4, -1, 0, 1, 4, 6)
    for start, stop, step in itertools.product(ends, ends, (1, 3)):
        source = f"x[:, {start}:{stop}:{step}]"
        if (expected := eval(source)).size:
            assert_gives(expected, plan_of(source, ("B", 4)), {}, x, ["interpreter"])
        else:
            with pytest.raises(sw.ShapewrightError, match="E_CONSTRAINT"):
                plan_of(source, ("B", 4))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('pad(2, 1, mode="reflect")', [1, 3, 2]),
        ('pad(2, 1, mode="replicate")', [3, 1, 2]),
        ("circular_pad(2, 1)", [2, 2, 2]),
        ("crop(1, 0)", [0, 1, 1]),
        ("max(2)", [0, 0.5, 0.5]),
    ],
)
def test_gradients_gather_on_their_sources(source, expected):
    x = torch.tensor([[[1.0, 2, 2]]], requires_grad=True)
    backends.torch_module(plan_of(source, ("B", 1, 3)), {})(x).sum().backward()
    assert x.grad.flatten().tolist() == expected
