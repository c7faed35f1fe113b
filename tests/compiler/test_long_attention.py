"""Long attention in tiles, as machine code, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch
from support.native import kernels_of
from support.traced import placeholders, random

import shapewright as sw
from shapewright import tensor as st
from shapewright.compiler import Options
from shapewright.compiler.kernels.kernel import Band, kernels_in, usual
from shapewright.compiler.pipeline import to_loops
from shapewright.dims import Symbol
from shapewright.ir.gradient import gradients
from shapewright.ir.numerics import Numerics
from shapewright.ir.program import Program
from shapewright.native import run_program
from shapewright.runtime import TARGETS
from shapewright.runtime.executable import measure_at
from shapewright.torch import build

KEYS = 1100


def with_gradient(q, k, v, g, bias=None, mask=None, **options):
    y = st.attention(q, k, v, bias, mask, scale=0.3, **options)
    found = gradients((y * g).sum().node, [q.node, k.node, v.node])
    return dict(zip(("y", "of_q", "of_k", "of_v"), (y.node, *found), strict=True))


def native(arrays, options, function=with_gradient, **settings):
    tensors = dict(zip(arrays, placeholders(list(arrays.values())).values(), strict=True))
    names = [each.node.attrs["name"] for each in tensors.values()]
    inputs = dict(zip(names, (each.node for each in tensors.values()), strict=True))
    program = Program(inputs, function(**tensors, **options))
    values = dict(zip(names, arrays.values(), strict=True))
    return run_program(program, values, **{"numerics": "fast", "threads": 1, **settings})


def by_pytorch(q, k, v, g, bias=0, mask=True, causal=False, window=0, softcap=0):
    q, k, v = leaves = [torch.from_numpy(x).double().requires_grad_() for x in (q, k, v)]
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * 0.3
    scores = ((scores / softcap).tanh() * softcap if softcap else scores) + torch.as_tensor(bias)
    behind = torch.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - torch.arange(k.shape[2])
    allowed = torch.as_tensor(mask) & (behind >= 0 if causal else True)
    allowed = allowed & (behind.abs() < (window or math.inf))
    sees_any = allowed.any(-1, keepdim=True)
    y = scores.masked_fill(~allowed & sees_any, -math.inf).softmax(-1) @ v * sees_any
    found = torch.autograd.grad(y, leaves, torch.from_numpy(g).double())
    return [each.detach().numpy() for each in (y, *found)]


def operands(batch=1, heads=2, groups=2, queries=KEYS):
    shapes = {
        "q": (batch, heads, queries, 8),
        "k": (batch, groups, KEYS, 8),
        "v": (batch, groups, KEYS, 20),
        "g": (batch, heads, queries, 20),
    }
    return {name: random(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}


def padding():
    """The first sample is padded on the left, so that causal queries there see no key."""
    return np.stack([np.arange(KEYS) >= 300, np.arange(KEYS) < 70]).reshape(2, 1, 1, KEYS)


CASES = {
    "grouped, after a prefix": ("avx2", lambda: operands(1, 4, 2, 300), {"causal": True}),
    "padded": ("avx512", lambda: operands(2, 1, 1) | {"mask": padding()}, {"causal": True}),
    "biased, in a window": (
        "neon",
        lambda: operands() | {"bias": random(KEYS, KEYS, seed=9)},
        {"window": 100, "softcap": 2.0},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_and_gradient_are_pytorchs(name):
    target, make, options = CASES[name]
    arrays = make()
    found = native(arrays, options, target=TARGETS[target], threads=3)
    for actual, expected in zip(found.values(), by_pytorch(**arrays, **options), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_threads_share_the_tiles_of_each_head():
    tensors = {name: st.placeholder(name, (1, 2, 2048, 16)) for name in "qkvg"}
    inputs = {name: each.node for name, each in tensors.items()}
    items = kernels_of(Program(inputs, with_gradient(**tensors, causal=True)))
    tiled = [x for x in items if isinstance(x, Band) and any(k.strips for k in kernels_in([x]))]
    assert [usual(*band.counters) for band in tiled] == [2 * 16, 2 * 8]


def test_long_calls_of_a_model_with_free_sizes_get_tiles():
    plan = sw.resolve("attention(1, causal=True)", input_shape=("B", "T", 4))
    model, counts = sw.compile(plan, seed=0, threads=1), []
    module = build(plan)
    module.load_state_dict({key: torch.tensor(x) for key, x in model.state_dict().items()})
    for length in 9, 2049, 9, 2200:
        x = random(1, length, 4)
        with torch.no_grad():
            np.testing.assert_allclose(model(x), module(torch.from_numpy(x)), atol=1e-5)
        counts.append(model.compilations)
    assert counts == [1, 2, 2, 2]
    assert any("loop of" in each.label for each in model.profile(x, repeats=1))


def test_long_calls_keep_their_code_if_the_work_is_linear():
    model = sw.compile(sw.resolve("linear(4)", input_shape=("B", "T", 4)), seed=0, threads=1)
    model(random(1, 5000, 4))
    assert model.compilations == 1


def test_the_bits_do_not_depend_on_the_threads():
    alone, shared = (native(operands(1, 1, 1), {"causal": True}, threads=n) for n in (1, 3))
    assert all(alone[name].tobytes() == shared[name].tobytes() for name in alone)


def test_nan_reaches_only_the_queries_that_see_it_and_masked_tiles_are_not_read():
    arrays = operands(2, 1, 1) | {"mask": padding()}
    del arrays["g"]
    arrays["q"][0, 0, 500, 0] = arrays["k"][0, 0, 900, 0] = math.nan
    arrays["v"][1, 0, 600:] = math.nan  # This would spoil any tile that was multiplied.

    def forward(q, k, v, mask):
        return {"y": st.attention(q, k, v, None, mask, scale=0.3, causal=True).node}

    y = native(arrays, {}, forward)["y"]
    assert np.isnan(y).any(-1).ravel().nonzero()[0].tolist() == [500, *range(900, KEYS)]
    assert not y[0, 0, :300].any()


@pytest.mark.parametrize("numerics", [Numerics.FAST, Numerics.EXACT])
@pytest.mark.parametrize("is_bound", [False, True])
def test_training_holds_no_matrix_of_all_pairs(is_bound, numerics):
    length = 16_384
    free = Symbol("T", 1, 2**31 - 1, typical=128)
    shape = (1, 2, length if is_bound else free.expr, 16)
    tensors = {name: st.placeholder(name, shape) for name in "qkvg"}
    inputs = {name: each.node for name, each in tensors.items()}
    program = Program(inputs, with_gradient(**tensors, causal=True))
    image = to_loops(program, Options(TARGETS["avx2"], numerics, threads=2)).image
    measure = measure_at(image, () if is_bound else (length,))
    assert sum(max(map(measure, slot.sizes)) for slot in image.slots) < length * length // 2
