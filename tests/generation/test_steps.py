"""A sequence fed in parts gives what the whole sequence gives, on every back end."""

import numpy as np
import pytest
import torch
from support.scans import nested, plan_with
from torch.testing import assert_close

import shapewright as sw
from shapewright import tensor
from shapewright.generation import LanguageModel
from shapewright.ir.nodes import DType, Op, post_order
from shapewright.operators import declare
from shapewright.torch import InferenceCache, build

PARTS = [3, 1, 1, 4, 1]
CAUSAL = {
    "grouped": "attention(4, kv_heads=2, causal=True, rope=True, qk_norm='rms_norm')",
    "windowed": "pos_embed(16)\nattention(2, causal=True, window_size=3, logit_softcap=2.0)",
    "latent": "latent_attention(2, causal=True, kv_lora_rank=4, qk_rope_head_dim=2, "
    "qk_nope_head_dim=2, v_head_dim=3)",
    "experts": "moe(3, 4)\ntransformer_block(2, causal=True)\nmoe(3, 4)",
    "mamba2": "mamba2(heads=2, head_dim=8, d_state=3)",
    "delta": "gated_delta_attention(2)",
    "lstm": "lstm(6, num_layers=2)",
    "gru": "gru(5)",
    "conv": "conv1d(6, 3, causal=True, dilation=2, channels_last=True)\n"
    "conv1d(4, 2, causal=True, channels_last=True)",
    "declared": "running_mean()\ntoken_shift()\ndecayed_sum()",
    "several results": "gated_sums()",
}


@tensor.composite()
def sums_and_gates(x: tensor.Tensor) -> tuple[tensor.Tensor, tensor.Tensor]:
    def step(carries, items, position):
        return [carries[0] + items[0]], [carries[0], tensor.sigmoid(carries[0] * items[0])]

    stacks = tensor.scan(step, [tensor.full((x.shape[0], x.shape[2]), 1)], [x.transpose(0, 1)])
    return stacks[0].transpose(0, 1), stacks[1].transpose(0, 1)


def user_registry():
    registry, shape = sw.Registry.builtins(), "x[B, T, D] -> out[B, T, D]"

    @declare("running_mean", shape=shape)
    def running_mean(args, x):
        """The mean of the tokens so far, and of how many were positive."""

        def step(carries, items, position):
            total, count = carries[0] + items[0], carries[1] + (items[0] > 0).cast(DType.I64)
            return [total, count], (total + count.cast(x.dtype)) / (position + 1).cast(x.dtype)

        starts = [tensor.full((x.shape[0], x.shape[2]), 1, each) for each in (x.dtype, DType.I64)]
        return tensor.scan(step, starts, [x.transpose(0, 1)]).transpose(0, 1)

    @declare("token_shift", shape=shape)
    def token_shift(args, x):
        """Adds the token before, or a learnt one, and the position."""
        first = tensor.parameter("first", (x.shape[2],), tensor.init.normal(std=1))
        shifted = tensor.concat([first.expand(x.shape[0], 1, x.shape[2]), x], 1)
        at = tensor.arange(x.shape[1], x.dtype).unsqueeze(1)
        return x + shifted.slice(1, 0, x.shape[1]) + at.sin()

    @declare("decayed_sum", shape=shape)
    def decayed_sum(args, x):
        """Pads both sides, sums windows, and cuts off those that looked ahead."""
        return x.pad({1: (2, 2)}, 0.5).window(1, 3).sum(-1).slice(1, 0, x.shape[1])

    @declare("gated_sums", shape=shape)
    def gated_sums(args, x):
        """Both results of a composite, and of a scan whose steps are not the positions."""
        sums, gates = sums_and_gates(x)

        def step(carries, items, position):
            return [carries[0].tanh() + gates], [carries[0], gates]

        (last,), (trail, _) = tensor.scan_with_carries(step, [sums], length=2)
        return last + trail.sum(0)

    for each in (running_mean, token_shift, decayed_sum, gated_sums):
        registry.add(each)
    return registry


def language_model(body, **contract):
    source = f"embedding(11, 8)\n{body}\nlinear(11)"
    contract = {"input_shape": ("B", "T"), "input_dtype": "int64"} | contract
    return sw.resolve(source, registry=user_registry(), **contract)


def random_module(plan):
    module, generator = build(plan).eval(), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_(std=0.5, generator=generator)
    return module.requires_grad_(False)


def prompts(length=10):
    return torch.randint(11, (2, length), generator=torch.Generator().manual_seed(1))


def native_logits(module, **inputs):
    """The logits after each part."""
    weights = {key: each.numpy() for key, each in module.state_dict().items()}
    model = sw.compile(module.plan, weights, threads=2)
    feed = model._decoder.start({}, len(inputs) > 1).feed
    parts = zip(
        *(np.split(x.numpy(), np.cumsum(PARTS)[:-1], 1) for x in inputs.values()), strict=True
    )
    logits = [feed(dict(zip(inputs, part, strict=True))) for part in parts]
    assert model.compilations == 1
    return torch.from_numpy(np.stack(logits, 1))


@pytest.mark.parametrize("name", CAUSAL)
def test_parts_give_the_logits_of_the_whole(name):
    module, ids, cache = random_module(language_model(CAUSAL[name])), prompts(), InferenceCache()
    whole = module(ids)
    parts = [module(part, cache=cache) for part in ids.split(PARTS, 1)]
    assert_close(torch.cat(parts, 1), whole, atol=1e-4, rtol=1e-4)
    assert "sequence:inputs" not in cache
    ends = np.cumsum(PARTS) - 1
    assert_close(native_logits(module, x=ids), whole[:, ends], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", CAUSAL)
def test_each_generated_token_is_the_likeliest_of_the_whole(name):
    module, ids = random_module(language_model(CAUSAL[name])), prompts(4)
    new = module.generate(ids, 5)
    assert torch.equal(module(torch.cat([ids, new], 1))[:, 3:-1].argmax(2), new)


def test_a_scan_over_the_positions_may_hold_another():
    contract = {"input_shape": ("B", "T"), "input_dtype": "int64"}
    module, ids = (
        random_module(plan_with(nested, "embedding(11, 8)", "linear(11)", **contract)),
        prompts(),
    )
    expected = module(ids)[:, np.cumsum(PARTS) - 1]
    assert_close(native_logits(module, x=ids), expected, atol=1e-4, rtol=1e-4)


def test_a_scan_over_the_positions_inside_another_is_refused():
    def twice(loop, x, w):
        def layer(sequences, *_):
            return loop(
                lambda c, items, _: ([c[0] + items[0]], c), [w[:1].expand(x.shape[1:])], sequences
            )[1], []

        return loop(layer, [x], length=2)[0][0]

    contract = {"input_shape": ("B", "T"), "input_dtype": "int64"}
    model = sw.compile(plan_with(twice, "embedding(11, 8)", "linear(11)", **contract), seed=0)
    with pytest.raises(sw.ShapewrightError, match="cannot be decoded step by step"):
        model.session()


def test_a_padding_mask_is_remembered():
    source = """
input(ids=int64[B, T], mask=bool[B, T])
linear(attention(embedding(ids, 11, 8), 2, causal=True, rope=True, mask=mask), 11)
"""
    module, ids = random_module(sw.resolve(source)), prompts()
    mask = torch.arange(10) >= torch.tensor([[0], [2]])
    expected = module(ids, mask)[:, np.cumsum(PARTS) - 1]
    assert_close(native_logits(module, ids=ids, mask=mask), expected, atol=1e-4, rtol=1e-4)
    padded = module.generate(ids, 6, inputs={"mask": mask})
    assert torch.equal(padded[1:], module.generate(ids[1:, 2:], 6))


def test_a_context_and_logits_of_the_last_token_alone():
    source = """
input(ids=int64[B, T], context=[B, 3, 8])
h = attention(embedding(ids, 11, 8), 2, causal=True)
linear(pool_tokens(h + cross_attention(h, context, 2), "last"), 11)
"""
    module, ids = random_module(sw.resolve(source)), prompts(3)
    context = torch.randn(2, 3, 8, generator=torch.Generator().manual_seed(2))
    new = module.generate(ids, 4, inputs={"context": context})
    for count in range(4):
        so_far = torch.cat([ids, new[:, :count]], 1)
        assert torch.equal(module(so_far, context).argmax(1), new[:, count])
    model = sw.compile(module.plan, {key: x.numpy() for key, x in module.state_dict().items()})
    assert model.generate(ids, 4, inputs={"context": context}).tolist() == new.tolist()


def test_the_head_is_computed_for_one_position():
    step = LanguageModel.of(language_model(CAUSAL["experts"])).step
    nodes = post_order(step.program.roots)
    wide = [node for node in nodes if node.op is Op.COMPOSITE and node.shape[-1:] == (11,)]
    assert [node.shape[1] for node in wide] == [1]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("attention(2)", "attention is not causal"),
        ("attention(2, window_size=3)", "attention is not causal"),
        ("lstm(4, bidirectional=True)", "reads later ones"),
        ("conv1d(8, 3, padding=1, channels_last=True)", "reads later ones"),
        ("softmax(1)", "mixes"),
        ("attention(2, causal=True, rope=True, rope_scaling='yarn')", "where the sequence ends"),
        ("h = relu()\nmatmul(matmul(h, transpose(h, 1, 2)), h)", "pairs every position"),
    ],
)
def test_the_line_that_prevents_decoding_is_named(line, reason):
    plan = language_model(f"attention(2, causal=True)\n{line}")
    for attempt in (
        lambda: sw.compile(plan, seed=0).generate([[1]]),
        lambda: build(plan).generate([[1]]),
        lambda: build(plan)(prompts(), cache=InferenceCache()),
    ):
        with pytest.raises(sw.ShapewrightError, match=f"step by step.*{reason}") as caught:
            attempt()
        assert (caught.value.code, caught.value.line) == ("E_UNSUPPORTED", 3 + line.count("\n"))
