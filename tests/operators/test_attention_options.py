"""Biases per projection, `scale` and `score_bias`, against PyTorch's attention."""

import warnings

import pytest
import torch

import shapewright as sw
from shapewright.torch import build


def biased(call):
    keys = sw.resolve(call, input_shape=("B", "T", 8)).state
    return "".join(key.split("_proj")[0][-1] for key in keys if key.endswith("_proj.bias"))


@pytest.mark.parametrize("biases", ["", "qvo", "qkv", "k"])
@pytest.mark.parametrize("call", ["attention(2", "transformer_block(2, bias=False"])
def test_each_projection_has_its_own_choice(call, biases):
    assert biased(f'{call}, biases="{biases}")') == biases


def test_an_overruled_argument_keeps_its_state_and_warns():
    with pytest.warns(match="qkv_bias"):
        assert biased("transformer_block(2, bias=False, qkv_bias=True)") == ""
    with warnings.catch_warnings(action="error"):
        biased("transformer_block(2, bias=False)")


@pytest.mark.parametrize("heads", [1, 2])
def test_a_scale_and_an_additive_bias(heads):
    ports = f"input(x=[B, 5, 8], near=[B, {heads}, 5, 5])"
    plan = sw.resolve(f"{ports}\nattention(x, 2, score_bias=near, scale=0.7, bias=False)")
    module, x, near = build(plan), torch.randn(3, 5, 8), torch.randn(3, heads, 5, 5)
    *inner, outer = module.parameters()
    q, k, v = ((x @ each.T).unflatten(2, (2, 4)).transpose(1, 2) for each in inner)
    mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, near, scale=0.7)
    torch.testing.assert_close(module(x, near), mixed.transpose(1, 2).flatten(2) @ outer.T)
