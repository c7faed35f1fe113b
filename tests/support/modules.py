"""Modules that are built from the IR, as an importer builds them, and their PyTorch twins."""

import numpy as np
import torch
from torch.nn import functional

from shapewright import dims
from shapewright import tensor as t
from shapewright.ir import build
from shapewright.ir.nodes import DType
from shapewright.ir.program import Program
from shapewright.module import Guard, Module

BATCH, WIDTH = dims.symbol("batch size"), dims.symbol("W", 4, 64)


def weight(name, *shape, dtype=DType.F32):
    return t.Tensor(build.weight(name, dtype, shape))


def module_of(inputs, outputs, *guards, **options):
    inputs = {x.node.attrs["name"]: x.node for x in inputs}
    return Module.of(Program(inputs, {k: y.node for k, y in outputs.items()}), guards, **options)


def weights_for(module):
    rng = np.random.default_rng(0)
    owners = {key: each for key, each in module.state.items() if not each.tied_to}
    return {key: rng.standard_normal(each.shape, np.float32) for key, each in owners.items()}


def classifier():
    """Its names are no identifiers, one symbol has bounds, and one weight is frozen."""
    x = t.placeholder("input.1", (BATCH, 2, WIDTH))
    h = t.conv(x, weight("/stem/w", 5, 2, 2), stride=(2,), padding=(0, 0), dilation=(1,)).tanh()
    y = t.linear(h.mean(2), weight("head.w", 3, 5), weight("head.b", 3))
    return module_of([x], {"out": y}, Guard(WIDTH % 2, needed_by="the stem"), frozen=["head.b"])


def classify(weights, x):
    w = {key: torch.as_tensor(array) for key, array in weights.items()}
    h = functional.conv1d(torch.tensor(x), w["/stem/w"], stride=2).tanh()
    return functional.linear(h.mean(2), w["head.w"], w["head.b"])


def language_model():
    """Its head is its embedding, and it takes at most 12 positions."""
    length = dims.symbol("T", 1, 12)
    ids, table = t.placeholder("ids", (dims.symbol("B"), length), DType.I64), weight("wte", 11, 8)
    h = table.gather(ids) + weight("wpe", 12, 8).slice(0, 0, length)
    q, k, v = (t.linear(h, weight(name, 8, 8)).unsqueeze(1) for name in "qkv")
    h = h + t.attention(q, k, v, scale=0.1, causal=True).squeeze(1)
    return module_of([ids], {"logits": t.linear(h, table)}, ties={"head": "wte"})


def predict(weights, ids):
    w = {key: torch.tensor(array) for key, array in weights.items()}
    h = w["wte"][torch.tensor(ids)] + w["wpe"][: ids.shape[1]]
    q, k, v = (h @ w[name].T for name in "qkv")
    h = h + functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.1)
    return (h @ w["wte"].T).numpy()
