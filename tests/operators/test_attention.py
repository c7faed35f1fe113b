"""The attentions and the transformer block, against plain PyTorch."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import backends
from support.plain_sequences import call, feed_forward, mix, project, rms, rotate, under

import shapewright as sw

TOKENS = ("B", "T", 8)
PADDED = {"x": TOKENS, "real": ("B", "T")}
MASKED = {"input_dtype": {"real": "bool"}}


def pick(options, *names):
    return {name: options[name] for name in names if name in options}


def normed(state, name, x, options):
    kind, eps = options.get("qk_norm"), options.get("eps", 1e-6)
    if kind == "rms_norm":
        return rms(x, state[f"{name}_norm.weight"], eps)
    return F.normalize(x, dim=-1, eps=eps) if kind == "l2_norm" else x


def rotation(options):
    named = pick(options, "rope_scaling", "rope_scale", "spatial_shape")
    return lambda x: rotate(x, options.get("rope_theta", 1e4), **named)


def relative_bias(table, rows, columns):
    cells = list(itertools.product(range(rows), range(columns)))
    table = table.reshape(2 * rows - 1, 2 * columns - 1, -1)
    pairs = [table[r - s + rows - 1, c - d + columns - 1] for r, c in cells for s, d in cells]
    return torch.stack(pairs, 1).reshape(-1, len(cells), len(cells))


def attention(state, x, context, real, options):
    equalized = options.get("equalized", False)
    q = project(state, "q_proj", x, equalized).unflatten(2, (options["heads"], -1))
    k, v = (
        project(state, name, context, equalized).unflatten(2, (-1, q.shape[3]))
        for name in ("k_proj", "v_proj")
    )
    q, k, bias = normed(state, "q", q, options), normed(state, "k", k, options), 0
    if options.get("relative_position_bias"):
        bias = relative_bias(state["relative_position_bias_table"], *options["spatial_shape"])
        options = options | {"spatial_shape": None}
    if options.get("rope"):
        q, k = map(rotation(options), (q, k))
    mixed = mix(q, k, v, real, bias=bias, **pick(options, "causal", "window_size", "logit_softcap"))
    return project(state, "o_proj", mixed, equalized)


def assert_matches_with_and_without_mask(reference, name, options):
    """`reference(state, x, real)` is the operator, at six tokens."""
    shape = ("B", 6, 8) if "spatial_shape" in options else TOKENS
    sizes = {"T": 6} if shape is TOKENS else {}
    source = call(name, **options)
    backends.assert_matches(lambda s, x: reference(s, x, None), source, shape, sizes=sizes)
    source, shapes = call(name, "x", "mask=real", **options), {"x": shape, "real": shape[:2]}
    backends.assert_matches(reference, source, shapes, sizes=sizes, **MASKED)


@pytest.mark.parametrize(
    "options",
    [
        {"heads": 2, "dropout": 0.5},
        {"heads": 4, "kv_heads": 2, "causal": True, "rope": True, "rope_theta": 50.0},
        {"heads": 3, "head_dim": 5, "window_size": 2, "equalized": True, "out_bias": False},
        {"heads": 2, "qk_norm": "rms_norm", "eps": 0.2, "causal": True, "window_size": 3},
        {"heads": 2, "qk_norm": "l2_norm", "eps": 1.0, "logit_softcap": 0.2, "qkv_bias": False},
        {"heads": 2, "rope": True, "spatial_shape": (2, 3), "rope_scaling": "ntk", "rope_scale": 3},
        {"heads": 2, "relative_position_bias": True, "spatial_shape": (3, 2), "rope": True},
    ],
    ids=str,
)
def test_attention(options):
    def reference(state, x, real):
        return attention(state, x, x, real, options)

    assert_matches_with_and_without_mask(reference, "attention", options)


@pytest.mark.parametrize(
    ("options", "biased"),
    [({}, "qkvo"), ({"bias": False}, ""), ({"qkv_bias": False}, "o"), ({"out_bias": False}, "qkv")],
)
@pytest.mark.parametrize(
    ("name", "inputs"), [("attention", "x"), ("cross_attention", "xx"), ("transformer_block", "x")]
)
def test_which_projections_have_biases(name, inputs, options, biased):
    state = backends.plan_of(call(name, *inputs, heads=2, **options), TOKENS).state
    suffix = "_proj.bias"
    assert "".join(key.removesuffix(suffix)[-1] for key in state if key.endswith(suffix)) == biased


@pytest.mark.parametrize(
    "options",
    [
        {"heads": 4, "kv_heads": 2, "qk_norm": "rms_norm", "eps": 0.1},
        {"heads": 3, "head_dim": 2, "logit_softcap": 0.3, "bias": False},
    ],
    ids=str,
)
def test_cross_attention(options):
    backends.assert_matches(
        lambda state, x, context, real: attention(state, x, context, real, options),
        call("cross_attention", "x", "context", "mask=real", **options),
        {"x": TOKENS, "context": ("B", "S", 5), "real": ("B", "S")},
        **MASKED,
    )


@pytest.mark.parametrize(
    ("masks", "options"),
    [
        ((), {"heads": 2, "qk_norm": "l2_norm", "bias": False}),
        (("mask",), {"heads": 3, "head_dim": 4, "qk_norm": "rms_norm", "eps": 0.1}),
        (("x_mask", "mask"), {"heads": 2}),
    ],
    ids=str,
)
def test_joint_attention(masks, options):
    def reference(state, x, context, *given):
        def heads(role):
            parts = []
            for stream, tokens in (("x", x), ("c", context)):
                part = project(state, f"{stream}_{role}_proj", tokens)
                part = part.unflatten(2, (options["heads"], -1))
                parts.append(
                    normed(state, f"{stream}_{role}", part, {} if role == "v" else options)
                )
            return torch.cat(parts, 1)

        real = {"x_mask": x[..., 0].isfinite(), "mask": context[..., 0].isfinite()}
        real |= zip(masks, given, strict=True)
        mixed = mix(*map(heads, "qkv"), torch.cat(list(real.values()), 1))
        return {
            "a": project(state, "x_out_proj", mixed[:, : x.shape[1]]),
            "b": project(state, "c_out_proj", mixed[:, x.shape[1] :]),
        }

    shapes = {"x": TOKENS, "context": ("B", "S", 5)}
    backends.assert_matches(
        reference,
        "a, b = " + call("joint_attention", *shapes, *(f"{m}={m}" for m in masks), **options),
        shapes | {mask: ("B", "S" if mask == "mask" else "T") for mask in masks},
        output_shape=dict(zip("ab", shapes.values(), strict=True)),
        input_dtype=dict.fromkeys(masks, "bool"),
    )


@pytest.mark.parametrize(
    "options",
    [
        {"heads": 2, "causal": False, "bias": True, "softmax_scale": 0.9},
        {"heads": 3, "qk_nope_head_dim": 3, "v_head_dim": 5, "q_lora_rank": 4},
        {"heads": 2, "qk_rope_head_dim": 6, "rope_theta": 9.0, "rope_scaling": "linear"}
        | {"rope_scale": 2.0},
        {"heads": 2, "qk_rope_head_dim": 4, "spatial_shape": (2, 3)},
    ],
    ids=str,
)
def test_latent_attention(options):
    def reference(state, x, real):
        def latent(name):
            return rms(project(state, f"{name}_down", x), state[f"{name}_norm.weight"], 1e-6)

        sources = {"q": latent("q") if "q_lora_rank" in options else x, "k": latent("kv")}
        q, k, v = (
            project(state, f"{role}_up", source).unflatten(2, (options["heads"], -1))
            for role, source in (sources | {"v": sources["k"]}).items()
        )
        if turned := options.get("qk_rope_head_dim"):
            q = torch.cat([q[..., :-turned], rotation(options)(q[..., -turned:])], 3)
            shared = rotation(options)(project(state, "k_rope_proj", x)[:, :, None])
            k = torch.cat([k, shared.repeat(1, 1, k.shape[2], 1)], 3)
        scale, causal = options.get("softmax_scale"), options.get("causal", True)
        return project(state, "o_proj", mix(q, k, v, real, scale=scale, causal=causal))

    options = options | {"kv_lora_rank": 5}
    assert_matches_with_and_without_mask(reference, "latent_attention", options)


def test_absorbing_weights_changes_no_result_and_refuses_biases():
    module = sw.torch.network("latent_attention(2, 3)", input_shape=TOKENS)
    x = torch.randn(2, 4, 8)
    before = module(x)
    module[0].absorb_weights()
    assert torch.equal(module(x), before)
    with pytest.raises(sw.ShapewrightError, match="E_UNSUPPORTED"):
        sw.torch.network("latent_attention(2, 3, bias=True)", input_shape=TOKENS)[
            0
        ].absorb_weights()


@pytest.mark.parametrize(
    "options",
    [
        {"heads": 2, "mlp_ratio": 2, "activation": "gelu_tanh", "causal": True, "eps": 0.1},
        {"heads": 2, "post_norm": True, "layer_scale": True, "zero_centered": True, "bias": False},
        {"heads": 4, "kv_heads": 1, "rope": True, "rope_theta": 30.0, "norm": "rms_norm"}
        | {"ffn_kind": "swiglu", "hidden": 5, "layer_scale": True},
        {"heads": 3, "head_dim": 4, "norm": "rms_norm", "zero_centered": True, "eps": 0.3}
        | {"qk_norm": "rms_norm", "window_size": 2, "logit_softcap": 0.4, "dropout": 0.3},
    ],
    ids=str,
)
def test_transformer_block(options):
    options = {"eps": 1e-5} | options

    def reference(state, x, real):
        def norm(name, x):
            gain = state[f"{name}.weight"]
            if "norm" in options:
                return rms(x, gain + options.get("zero_centered", 0), options["eps"])
            return F.layer_norm(x, (8,), gain, state.get(f"{name}.bias"), options["eps"])

        def attn(x):
            return state.get("gamma1", 1) * attention(under(state, "attn"), x, x, real, options)

        def ffn(x):
            activation = pick(options, "activation")
            return state.get("gamma2", 1) * feed_forward(under(state, "ffn"), x, **activation)

        if "post_norm" in options:
            y = norm("norm1", x + attn(x))
            return norm("norm2", y + ffn(y))
        y = x + attn(norm("norm1", x))
        return y + ffn(norm("norm2", y))

    assert_matches_with_and_without_mask(reference, "transformer_block", options)


@pytest.mark.parametrize(
    "source",
    [
        "attention(2, dropout=0.5)",
        "attention(2, dropout=0.5, logit_softcap=9.0)",
        "cross_attention(x, x, 2, dropout=0.5)",
        "a, b = joint_attention(x, x, 2, dropout=0.5)\nadd(a, b)",
        "transformer_block(2, dropout=0.5)",
        "feed_forward(16, dropout=0.5)",
        "gru(8, num_layers=2, dropout=0.5)",
    ],
)
def test_dropout_acts_only_in_training(source):
    module, x = sw.torch.network(source, input_shape=TOKENS), torch.randn(2, 9, 8)
    assert not torch.equal(module.train()(x), module(x))
    assert torch.equal(module.eval()(x), module(x))


def averaging(plan):
    """State with which all scores are 0, and values pass through unchanged."""
    state = backends.constant_state(plan)
    return {key: value * ("v_proj" in key or "o_proj" in key) for key, value in state.items()}


def test_a_query_with_no_key_gives_zero():
    shapes = {"x": ("B", "T", 1), "real": ("B", "T")}
    plan = backends.plan_of("attention(x, 1, bias=False, mask=real)", shapes, **MASKED)
    inputs = {"x": np.float32([[[2], [4]]] * 2), "real": np.bool_([[1, 0], [0, 0]])}
    backends.assert_gives([[[2], [2]], [[0], [0]]], plan, averaging(plan), inputs)


@pytest.mark.filterwarnings("ignore")  # The exporter warns of its own internals.
def test_a_query_with_no_key_gives_zero_after_export(tmp_path):
    source, path = "attention(x, 2, bias=False, causal=True, mask=real)", tmp_path / "model.onnx"
    module = sw.torch.network(source, input_shape=PADDED, **MASKED).eval()
    x, real = torch.randn(1, 3, 8), torch.tensor([[False, True, True]])
    torch.onnx.export(module, (x, real), path, input_names=list(PADDED), verbose=False)
    (result,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy(), "real": real.numpy()})
    assert not result[0, 0].any()
    backends.assert_close(result, module(x, real).detach())


@pytest.mark.parametrize("options", ["", "causal=True, ", "logit_softcap=2.0, "])
def test_a_query_with_no_key_has_finite_gradients(options):
    source = f"attention(x, 2, {options}mask=real)"
    module = sw.torch.network(source, input_shape=PADDED, **MASKED)
    module(torch.randn(2, 3, 8), torch.tensor([[False, True, True], [False] * 3])).sum().backward()
    assert all(each.grad.isfinite().all() for each in module.parameters())


def test_one_build_of_causal_attention_serves_every_length():
    plan = backends.plan_of("attention(1, causal=True, bias=False)", ("B", "T", 1))
    state = averaging(plan)
    module, model = backends.torch_module(plan, state), sw.compile(plan, weights=state, threads=1)
    for length in (1, 2, 4):
        x = np.arange(length, dtype=np.float32).reshape(1, -1, 1)
        backends.assert_close(module(torch.from_numpy(x)).detach(), x / 2)
        backends.assert_close(model(x), x / 2)
        backends.assert_gives(x / 2, plan, state, x, ["interpreter"])
    backends.assert_gives([[[3], [4.5], [6]]], plan, state, [[[3], [6], [9]]])


def test_the_last_step_from_a_cache_sees_every_earlier_one():
    plan = backends.plan_of("attention(1, causal=True, bias=False)", ("B", "T", 1))
    module, cache = backends.torch_module(plan, averaging(plan)), sw.torch.InferenceCache()
    module(torch.tensor([[[3.0], [6.0]]]), cache=cache)
    backends.assert_close(module(torch.tensor([[[9.0]]]), cache=cache).detach(), [[[6]]])
