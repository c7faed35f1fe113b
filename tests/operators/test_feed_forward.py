"""The layers that act on each token alone, against plain PyTorch."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import backends
from support.plain_sequences import ACTIVATIONS, call, feed_forward, under
from support.traced import interpreted, random

import shapewright as sw
from shapewright.ir.composites.routing import TILE, routed_gradient, routed_linear
from shapewright.ir.passes import to_primitives
from shapewright.tensor import count_flops

TOKENS = ("B", "T", 6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_feed_forward(activation):
    options = {"activation": activation, "equalized": activation == "relu"}
    backends.assert_matches(
        lambda state, x: feed_forward(state, x, **options),
        call("feed_forward", hidden=7, dropout=0.5, bias=activation != "silu", **options),
        TOKENS,
    )


@pytest.mark.parametrize(("bias", "shape"), [(False, ("B", 6)), (True, ("B", 2, 3, 2, 6))])
def test_swiglu(bias, shape):
    backends.assert_matches(feed_forward, call("swiglu", hidden=7, bias=bias), shape)


@pytest.mark.parametrize(
    ("beta", "steps", "normalize", "shape"), [(1.0, 1, True, TOKENS), (2.5, 3, False, ("B", 6))]
)
def test_hopfield(beta, steps, normalize, shape):
    def reference(state, x):
        z = F.layer_norm(x, (6,)) if normalize else x
        for _ in range(steps):
            z = (beta * z @ state["stored"].T).softmax(-1) @ state["stored"]
        return z

    source = call("hopfield", patterns=5, beta=beta, steps=steps, normalize=normalize)
    backends.assert_matches(reference, source, shape)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"experts": 4, "top_k": 2, "activation": "relu"}, TOKENS),
        ({"experts": 5, "top_k": 3, "scoring": "sigmoid", "routed_scaling_factor": 2.5}, TOKENS),
        ({"experts": 9, "top_k": 1, "expert_kind": "swiglu", "bias": False}, ("B", 6)),
        ({"experts": 2, "top_k": 2, "expert_kind": "swiglu"}, ("B", 2, 1, 3, 6)),
        ({"experts": 1, "top_k": 1}, TOKENS),
        ({"experts": 3, "top_k": 2}, ("B", 101, 6)),
    ],
    ids=str,
)
def test_moe(options, shape):
    def of_token(state, x):
        logits, chosen = (state["router.weight"] @ x).topk(options["top_k"])
        weights = logits.softmax(0)
        if "scoring" in options:
            weights = logits.sigmoid() / logits.sigmoid().sum().clamp(min=1e-4)
        activation = options.get("activation", "gelu")
        results = [feed_forward(under(state, f"experts.{e}"), x, activation) for e in chosen]
        return options.get("routed_scaling_factor", 1) * weights @ torch.stack(results)

    backends.assert_matches(
        lambda state, x: torch.stack([of_token(state, t) for t in x.flatten(0, -2)]).view(x.shape),
        *(call("moe", hidden=7, **options), shape),
    )


def test_moe_lowers_to_the_work_of_the_chosen_experts():
    tokens, width, hidden, chosen = 10, 6, 32, 2
    for experts in (2, 16):
        plan = backends.plan_of(f"moe({experts}, {chosen}, {hidden})", (1, tokens, width))
        work = count_flops(to_primitives(plan.lower()).outputs.values())
        routing, weighing = width * experts, width * chosen
        assert work == 2 * tokens * (chosen * 2 * width * hidden + routing + weighing)


def test_moe_on_many_tokens_wastes_at_most_a_tile_for_each_expert():
    tokens, width, hidden, chosen, experts = 2000, 6, 32, 2, 16
    plan = backends.plan_of(f"moe({experts}, {chosen}, {hidden})", (1, tokens, width))
    work = count_flops(to_primitives(plan.lower()).outputs.values())
    waste = work - plan.profile().forward_flops
    assert 0 < waste <= 2 * experts * TILE * 2 * width * hidden


@pytest.mark.parametrize("counts", [(0, 96, 0), (32, 64, 32), (1, 25, 73), (97, 0, 1)])
def test_tiles_serve_any_division_of_the_rows(counts):
    chosen = np.random.default_rng(0).permutation(np.repeat(np.arange(3), counts))
    x, weights = random(len(chosen), 2), random(3, 4, 2)
    expected = np.einsum("noi,ni->no", weights[chosen], x)
    backends.assert_close(interpreted(routed_linear, x, chosen, weights), expected)


def test_an_experts_gradient_holds_only_its_own_rows():
    chosen = np.random.default_rng(0).permutation(np.repeat(np.arange(4), (1, 0, 70, 32)))
    g, x = random(len(chosen), 3), random(len(chosen), 2, seed=1)
    expected = [g[chosen == entry].T @ x[chosen == entry] for entry in (1, 2, 3)]
    g[chosen == 0] = x[chosen == 0] = math.nan
    found = interpreted(lambda *operands: routed_gradient(*operands, entries=4)[0], g, x, chosen)
    backends.assert_close(found[1:], np.stack(expected))


def test_an_expert_that_is_not_chosen_has_no_effect():
    plan = backends.plan_of("moe(3, 1, 4)", ("B", 2))
    state = backends.random_state(plan)
    state["nodes.n_n0.router.weight"][:] = [[1, 0], [0, 1], [-1, -1]]
    x = [[2.0, 1], [1, 2]]
    expected = backends.run("torch", plan, state, x)
    for key in state:
        if "experts.2" in key:
            state[key][:] = math.nan
    backends.assert_gives(expected, plan, state, x)


def test_each_expert_module_sees_only_its_tokens():
    module, seen = sw.torch.network("moe(4, 2, 5)", input_shape=TOKENS), []
    for expert in module[0].experts:
        expert.up.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    module(torch.randn(3, 7, 6))
    assert (len(seen), sum(seen)) == (4, 2 * 3 * 7)


def test_only_the_chosen_experts_count_as_active():
    profile = backends.plan_of("moe(4, 6)", ("B", 8)).profile()
    assert (profile.total_parameters, profile.active_parameters) == (472, 252)
