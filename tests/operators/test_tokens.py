"""Embeddings, positions and pooling, against plain PyTorch."""

import math

import numpy as np
import pytest
import torch
from support import backends
from support.plain_sequences import call, rotate

import shapewright as sw

TOKENS = ("B", "T", 4)
POOLS = {
    "mean": lambda rows: rows.mean(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
    "max": lambda rows: rows.max(0),
}


def test_embedding():
    plan = backends.plan_of("embedding(5, 2)", ("B", "T"), input_dtype="int64")
    table, ids = np.arange(10, dtype=np.float32).reshape(5, 2), np.array([[4, 0, 4], [1, 2, 3]])
    backends.assert_gives(table[ids], plan, {"nodes.n_n0.weight": table}, ids)


@pytest.mark.parametrize("backend", backends.BACKENDS)
@pytest.mark.parametrize("outside", [-1, 5])
def test_an_id_outside_the_table_is_an_error(backend, outside):
    plan = backends.plan_of("embedding(5, 2)", ("B", "T"), input_dtype="int64")
    with pytest.raises(IndexError if backend == "torch" else sw.ShapewrightError):
        backends.run(backend, plan, backends.random_state(plan), [[0, outside]])


def test_a_tied_head_needs_only_the_table():
    source = 'embedding(5, 2, name="e")\nlinear(bias=False, tie={"weight": "e.weight"})'
    plan = backends.plan_of(source, ("B", 1), input_dtype="int64")
    only_the_table = {"nodes.n_e.weight": np.arange(10, dtype=np.float32).reshape(5, 2)}
    state = sw.weights.load_state(plan, only_the_table)
    backends.assert_gives([[[3, 13, 23, 33, 43]]], plan, state, [[1]])
    assert plan.parameter_count == 10


@pytest.mark.parametrize("length", [1, 4, 6])
def test_pos_embed(length):
    backends.assert_matches(
        lambda state, x: x + state["weight"][:length], "pos_embed(6)", TOKENS, sizes={"T": length}
    )


def test_cls_token():
    backends.assert_matches(
        lambda state, x: torch.cat([state["token"].repeat(len(x), 1, 1), x], 1),
        *("cls_token()", TOKENS),
    )


@pytest.mark.parametrize(
    ("source", "std"),
    [
        ("pos_embed(40)", 0.02),
        ("cls_token()", 0.02),
        ("fourier_features(40, scale=3.0)", 3),
        ("hopfield(40)", 1 / 32),
    ],
)
def test_initial_spread(source, std):
    module = sw.torch.network(source, input_shape=("B", 2, 1024), initialization_seed=0)
    (values,) = module.state_dict().values()
    assert values.std().item() == pytest.approx(std, rel=0.1)


@pytest.mark.parametrize("mode", POOLS)
def test_pool_tokens(mode):
    plan = backends.plan_of(call("pool_tokens", mode=mode), TOKENS)
    x = backends.random_inputs(plan)["x"]
    backends.assert_gives(np.stack([POOLS[mode](rows) for rows in x]), plan, {}, x)


@pytest.mark.parametrize("mode", POOLS)
def test_pool_tokens_reads_only_real_tokens(mode):
    source, shapes = f'pool_tokens(x, "{mode}", mask=real)', {"x": TOKENS, "real": ("B", "T")}
    plan = backends.plan_of(source, shapes, input_dtype={"real": "bool"})
    real = np.bool_([[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]])
    x = backends.random_inputs(plan, B=4, T=4)["x"]
    x[~real] = math.nan
    expected = [
        POOLS[mode](rows[kept]) if kept.any() else np.zeros(4)
        for rows, kept in zip(x, real, strict=True)
    ]
    backends.assert_gives(np.stack(expected), plan, {}, {"x": x, "real": real})


def test_pool_tokens_counts_what_neither_the_mask_nor_the_ids_mark_as_padding():
    source = "pool_tokens(x, mask=real, ids=ids, pad_id=-1)"
    shapes = {"x": TOKENS, "real": ("B", "T"), "ids": ("B", "T")}
    plan = backends.plan_of(source, shapes, input_dtype={"real": "bool", "ids": "int64"})
    x = backends.random_inputs(plan, B=1, T=4)["x"]
    inputs = {"x": x, "real": np.bool_([[0, 1, 1, 1]]), "ids": np.int64([[3, 0, -1, 2]])}
    backends.assert_gives(x[:, 1::2].mean(1), plan, {}, inputs)


def test_the_first_of_equal_maxima_gets_the_gradient():
    x = torch.tensor([[[0.0], [3], [3]]], requires_grad=True)
    sw.torch.network('pool_tokens("max")', input_shape=("B", 3, 1))(x).sum().backward()
    assert x.grad.flatten().tolist() == [0, 1, 0]


def test_gather_token_takes_the_first_greatest_id():
    shapes = {"x": TOKENS, "ids": ("B", "T")}
    plan = backends.plan_of("gather_token(x, ids)", shapes, input_dtype={"ids": "int64"})
    x, ids = (
        backends.random_inputs(plan, B=3, T=3)["x"],
        np.array([[1, 9, 9], [-4, -5, -3], [0] * 3]),
    )
    backends.assert_gives(x[[0, 1, 2], [1, 2, 0]], plan, {}, {"x": x, "ids": ids})


@pytest.mark.parametrize("shape", [("B", 3), ("B", 2, 2, 3)])
def test_fourier_features(shape):
    def reference(state, x):
        phases = x @ state["frequencies"].T
        return torch.cat([phases.sin(), phases.cos()], -1)

    backends.assert_matches(reference, "fourier_features(5, scale=2.0)", shape)


@pytest.mark.parametrize(
    ("source", "frequencies"),
    [("sinusoidal_embed(4)", [1]), ("sinusoidal_embed(dim=12, max_period=25.0)", [1, 0.2, 0.04])],
)
def test_sinusoidal_embed(source, frequencies):
    def reference(state, x):
        waves = (torch.sin, torch.cos)
        return torch.stack([wave(v * f) for v in x.T for wave in waves for f in frequencies], 1)

    backends.assert_matches(reference, source, ("B", 2))


@pytest.mark.parametrize(
    "options",
    [
        {"rope_scale": 4.0},
        {"theta": 50.0, "rope_scaling": "linear", "rope_scale": 4.0},
        {"rope_scaling": "ntk", "rope_scale": 4.0},
        {"theta": 100.0, "rope_scaling": "yarn", "rope_scale": 4.0},
        {"theta": 5e5, "rope_scaling": "llama3", "rope_scale": 8.0},
        {"spatial_shape": (5, 8), "theta": 20.0, "rope_scaling": "yarn", "rope_scale": 2.0},
    ],
    ids=str,
)
def test_rope(options):
    length, sizes = (40, {}) if "spatial_shape" in options else ("T", {"T": 40})
    backends.assert_matches(
        lambda _, x: rotate(x.unflatten(2, (2, 12)), **options).flatten(2),
        *(call("rope", heads=2, **options), ("B", length, 24)),
        sizes=sizes,
    )


def test_yarn_takes_any_finite_turns():
    turns = "rope_slow_turns=1e-320, rope_fast_turns=1e308"
    plan = backends.plan_of(f'rope(rope_scaling="published_yarn", rope_context=8, {turns})', TOKENS)
    assert plan.lower().outputs


def test_rope_on_separate_heads():
    backends.assert_matches(
        lambda _, x: rotate(x.transpose(1, 2)).transpose(1, 2), "rope()", ("B", 3, "T", 4)
    )


def test_rope_is_accurate_at_distant_positions():
    plan = backends.plan_of("rope()", ("B", "T", 2))
    at = np.arange(100_000)
    x = np.tile(np.float32([1, 0]), (1, len(at), 1))
    backends.assert_gives(np.stack([np.cos(at), np.sin(at)], 1)[None], plan, {}, x)


def test_rope_keeps_its_angles_in_float32_in_a_half_precision_module():
    module = sw.torch.network("rope()", input_shape=("B", "T", 2), dtype="bfloat16")
    result = module(torch.tensor([1.0, 0]).repeat(1, 1000, 1).bfloat16())
    assert result.dtype == torch.bfloat16
    backends.assert_close(result[0, :, 0].float(), np.cos(np.arange(1000)), tolerance=2**-8)
