"""The layers that scan a sequence, against plain PyTorch."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import backends
from support.plain_sequences import call, causal_filter, fading_memory, project, rms
from support.traced import assert_both_give, random

import shapewright.tensor as st
from shapewright.ir.nodes import post_order
from shapewright.ir.passes import to_primitives

TOKENS = ("B", "T", 6)


def filtered(state, name, x):
    return F.silu(causal_filter(x, state[f"{name}.weight"], state.get(f"{name}.bias")))


@pytest.mark.parametrize("length", [1, 11])
@pytest.mark.parametrize(
    "options",
    [
        {"heads": 3, "head_dim": 4, "d_state": 5, "chunk_size": 4},
        {"heads": 2, "head_dim": 3, "d_state": 2, "expand": 1, "d_conv": 1}
        | {"bias": True, "conv_bias": False},
    ],
    ids=str,
)
def test_mamba2(options, length):
    heads = options["heads"]
    inner, states = heads * options["head_dim"], heads * options["d_state"]

    def reference(state, x):
        z, signals, step = project(state, "in_proj", x).split([inner, inner + 2 * states, heads], 2)
        parts = filtered(state, "conv1d", signals).split([inner, states, states], 2)
        u, b, c = (each.unflatten(2, (heads, -1)) for each in parts)
        decay = torch.exp(-state["A_log"].exp() * F.softplus(step + state["dt_bias"]))
        y = (fading_memory(c, b, u, decay[..., None]) + state["D"][:, None] * u).flatten(2)
        return project(state, "out_proj", rms(y, state["norm.weight"], 1e-5) * F.silu(z))

    backends.assert_matches(reference, call("mamba2", **options), TOKENS, sizes={"T": length})


@pytest.mark.parametrize(
    "options",
    [
        {"heads": 2, "eps": 1e-6},
        {"heads": 4, "head_dim": 5, "gate_rank": 2, "conv_size": 2, "chunk_size": 3, "eps": 0.1},
        {"heads": 2, "decay_kind": "head", "conv_size": 0, "bias": True, "eps": 1e-3},
    ],
    ids=str,
)
def test_gated_delta_attention(options):
    def heads(x):
        return x.unflatten(2, (options["heads"], -1))

    def reference(state, x):
        def signal(role):
            y = project(state, f"{role}_proj", x)
            return heads(y if options.get("conv_size") == 0 else filtered(state, f"conv_{role}", y))

        def low_rank(name):
            return heads(project(state, f"{name}_up", F.silu(project(state, f"{name}_down", x))))

        q, k = (F.normalize(signal(role), dim=3, eps=options["eps"]) for role in "qk")
        by_head = "decay_kind" in options
        logits = heads(project(state, "alpha_proj", x)) if by_head else low_rank("alpha")
        decay = torch.exp(-state["A_log"].view(logits.shape[2:]).exp() * F.softplus(logits))
        o = fading_memory(q, k, signal("v"), decay, heads(project(state, "b_proj", x)).sigmoid())
        o = rms(o, state["rms_norm_weight"], options["eps"]) * low_rank("gate").sigmoid()
        return project(state, "o_proj", o.flatten(2))

    source = call("gated_delta_attention", **options)
    backends.assert_matches(reference, source, TOKENS, sizes={"T": 11})


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_padding_at_either_end_does_not_reach_gated_delta_attention(backend):
    plan = backends.plan_of(
        "gated_delta_attention(x, 2, bias=True, mask=real)",
        {"x": TOKENS, "real": ("B", "T")},
        input_dtype={"real": "bool"},
    )
    state, x = backends.random_state(plan), random(1, 8, 6)
    real = np.bool_([[0, 0, 1, 1, 1, 1, 1, 0]])
    padded = backends.run(backend, plan, state, {"x": x, "real": real})["output"]
    alone = backends.run(
        "torch", backends.plan_of("gated_delta_attention(2, bias=True)", TOKENS), state, x[:, 2:7]
    )
    backends.assert_close(padded[:, 2:7], alone["output"])


@pytest.mark.parametrize("log_decay", [0, -30, -1e4])
def test_chunks_are_stable_for_equal_keys_and_any_decay(log_decay):
    k, v = np.full((1, 1, 150, 4), 0.5, np.float32), random(1, 1, 150, 3)
    logs, rate = np.zeros_like(k), np.full((1, 1, 150, 1), 0.99, np.float32)
    logs[:, :, ::7] = log_decay
    given = (torch.from_numpy(each).transpose(1, 2) for each in (k, k, v, np.exp(logs), rate))
    assert_both_give(
        fading_memory(*given).transpose(1, 2),
        lambda k, *rest: st.linear_attention(k, k, *rest, chunk=64),
        *(k, v, logs, rate),
    )


@pytest.mark.parametrize("name", ["lstm", "gru"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False, "num_layers": 2, "bidirectional": True, "dropout": 0.5}],
    ids=str,
)
def test_recurrent_layers_are_pytorchs(name, options):
    def reference(state, x):
        module = getattr(torch.nn, name.upper())(6, 5, batch_first=True, **options)
        module.load_state_dict(state)
        return module.eval()(x)[0].detach()

    backends.assert_matches(reference, call(name, "5", **options), TOKENS, sizes={"T": 7})


@pytest.mark.parametrize(
    "source", ["mamba2(heads=2, head_dim=6)", "gated_delta_attention(2)", "lstm(4)", "gru(4)"]
)
def test_the_lowered_work_is_linear_in_the_length(source):
    def elements_computed(length):
        nodes = post_order(to_primitives(backends.plan_of(source, (1, length, 6)).lower()).roots)
        return sum(math.prod(node.shape) * (length if node.free else 1) for node in nodes)

    short, medium, long = map(elements_computed, (100, 200, 300))
    assert long - medium == medium - short > 0
