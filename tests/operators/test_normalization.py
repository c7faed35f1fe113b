"""Each option of the norms and of `linear`, on every back end, against plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support.backends import assert_matches, plan_of

import shapewright as sw

IMAGE, TOKENS = ("B", 4, "H", 3), ("B", "T", 4)


def affine(state):
    return {"weight": state.get("weight"), "bias": state.get("bias")}


def batch_norm(state, x, **options):
    mean, variance = state.get("running_mean"), state.get("running_var")
    return F.batch_norm(x, mean, variance, **affine(state), training=mean is None, **options)


def grn(state, x):
    g = (x.square().sum((2, 3), keepdim=True) + 0.5).sqrt()
    return state["gamma"] * x * g / (g.mean(1, keepdim=True) + 0.5) + state["beta"] + x


def spectral_linear(state, x):
    weight, u, v = (state[f"parametrizations.weight.{end}"] for end in ("original", "0._u", "0._v"))
    return F.linear(x, weight / (u @ weight @ v), state["bias"])


@pytest.mark.parametrize(
    ("source", "shape", "reference"),
    [
        ("layer_norm(eps=0.5)", IMAGE, lambda s, x: F.layer_norm(x, (3,), **affine(s), eps=0.5)),
        ("layer_norm(bias=False)", TOKENS, lambda s, x: F.layer_norm(x, (4,), s["weight"])),
        ("layer_norm(affine=False)", ("B", "D"), lambda s, x: F.layer_norm(x, x.shape[1:])),
        ("rms_norm(eps=0.5)", TOKENS, lambda s, x: F.rms_norm(x, (4,), s["weight"], 0.5)),
        ("rms_norm(affine=False)", ("B", "D"), lambda s, x: F.rms_norm(x, x.shape[1:], eps=1e-6)),
        (
            "rms_norm(zero_centered=True)",
            TOKENS,
            lambda s, x: F.rms_norm(x, (4,), 1 + s["weight"], 1e-6),
        ),
        ("l2_norm()", TOKENS, lambda s, x: F.normalize(x, dim=-1)),
        ("l2_norm(1, eps=2)", IMAGE, lambda s, x: F.normalize(x, dim=1, eps=2)),
        ("batch_norm(eps=0.5)", ("B", 4), lambda s, x: batch_norm(s, x, eps=0.5)),
        ("batch_norm(affine=False)", ("B", 2, 3, 2, 3), batch_norm),
        ("batch_norm(track_running_stats=False)", IMAGE, batch_norm),
        ("instance_norm(eps=0.5)", ("B", "C", 5), lambda s, x: F.instance_norm(x, eps=0.5)),
        ("instance_norm(affine=True)", IMAGE, lambda s, x: F.instance_norm(x, **affine(s))),
        ("instance_norm(affine=True)", ("B", 2, "T"), lambda s, x: F.instance_norm(x, **affine(s))),
        ("instance_norm()", ("B", 2, 2, 3, 2), lambda s, x: F.instance_norm(x)),
        ("instance_norm(eps=0.5)", (1, 2, 1, 1), lambda s, x: 0 * x),
        ("group_norm(2, eps=0.5)", IMAGE, lambda s, x: F.group_norm(x, 2, **affine(s), eps=0.5)),
        ("group_norm(2, affine=False)", ("B", 6), lambda s, x: F.group_norm(x, 2)),
        ("group_norm(3, eps=0.5)", (1, 3), lambda s, x: s["bias"][None]),
        ("grn(eps=0.5)", IMAGE, grn),
        ("linear(3, bias=False)", ("B", 2, 1, 2, 4), lambda s, x: F.linear(x, s["weight"])),
        ("linear(3, equalized=True)", TOKENS, lambda s, x: F.linear(x, s["weight"] / 2, s["bias"])),
        ("linear(3, spectral_norm=True)", TOKENS, spectral_linear),
    ],
)
def test_one_input(source, shape, reference):
    assert_matches(reference, source, shape)


def test_adaptive_norm_of_an_image():
    def reference(_, x, p):
        return F.instance_norm(x, eps=0.5) * (1 + p[:, :4, None, None]) + p[:, 4:, None, None]

    assert_matches(reference, "adaptive_norm(x, p, eps=0.5)", {"x": IMAGE, "p": ("B", 8)})


def test_adaptive_norm_of_a_sequence():
    def reference(_, x, p):
        return F.layer_norm(x, (4,)) * (1 + p[:, None, :4]) + p[:, None, 4:]

    assert_matches(reference, "adaptive_norm(x, p)", {"x": TOKENS, "p": ("B", 8)})


@pytest.mark.parametrize(
    "source",
    ["h, g = adaln_zero(x, c, eps=0.5)\nconcat(h, g)", "adaln_zero(x, c, eps=0.5, gate=False)"],
)
def test_adaln_zero(source):
    def reference(state, x, c):
        modulation = F.linear(F.silu(c), state["modulation.weight"], state["modulation.bias"])
        shift, scale, *gate = modulation[:, None].split(4, 2)
        out = F.layer_norm(x, (4,), eps=0.5) * (1 + scale) + shift
        return torch.cat([out, *(each.expand_as(x) for each in gate)], 1)

    assert_matches(reference, source, {"x": TOKENS, "c": ("B", 3)})


def test_batch_norm_in_training_updates_its_statistics():
    module = sw.torch.build(plan_of("batch_norm(momentum=0.25)", ("B", 1))).train()
    y = module(torch.tensor([[1.0], [3.0]]))
    torch.testing.assert_close(y, torch.tensor([[-1.0], [1.0]]))
    buffers = [buffer.item() for buffer in module.buffers()]
    assert buffers == [0.25 * 2, 0.75 + 0.25 * 2, 1]
