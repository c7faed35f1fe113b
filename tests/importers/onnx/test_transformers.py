"""Attention, and the operators of optimised transformers, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from support.onnx_nodes import Constant, assert_node_agrees, run_node
from support.seeded import normal

from shapewright import ShapewrightError

assert_contrib_agrees = partial(assert_node_agrees, domain="com.microsoft")


def stored(*shape, seed=0):
    return Constant(normal(*shape, seed=seed) / 2)


def several(count, *shape):
    return [normal(*shape, seed=seed) for seed in range(count)]


@pytest.mark.parametrize(("opset", "seen"), [(23, 3), (24, 1)])
def test_a_mask_for_one_key_is_broadcast_and_later_padded(opset, seen):
    zeros, values = np.zeros((1, 1, 3, 4), np.float32), normal(1, 1, 3, 4)
    found = run_node("Attention", zeros, zeros, values, np.ones((3, 1), bool), opset=opset)
    np.testing.assert_allclose(found, zeros + values[0, 0, :seen].mean(0), atol=1e-6)


def test_attention_decodes_with_a_past_that_starts_empty():
    def fed(tokens, past):
        mask = normal(2, 1, tokens, tokens + past)
        return [normal(2, tokens, 16), *several(2, 2, tokens, 8), mask, *several(2, 2, 2, past, 4)]

    options = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "outputs": 3, "opset": 23}
    assert_node_agrees("Attention", *fed(3, 0), also=[fed(2, 3), fed(1, 5)], **options)


def test_a_query_gives_zeros_only_if_every_key_is_at_minus_infinity():
    q, k, v = several(3, 1, 1, 2, 4)
    mask = np.float32([[-np.inf] * 2, [np.finfo("f").min] * 2])
    result = run_node("Attention", q, k, v, mask, opset=23)
    np.testing.assert_allclose(result[0, 0], [np.zeros(4), v[0, 0].mean(0)], rtol=1e-6)


@pytest.mark.parametrize(
    ("padding", "attributes"),
    [
        (np.int32([3, 0]), {}),
        (np.int32([4, 3, 1, 0]), {"qkv_hidden_sizes": [6, 6, 12], "scale": 0.3}),
        (np.int32([[0, 1, 1, 0], [1, 1, 1, 1]]), {"unidirectional": 1, "mask_filter_value": -3.0}),
    ],
)
def test_fused_attention_takes_each_form_of_padding(padding, attributes):
    operands = normal(2, 4, 8), stored(8, 24), stored(24), padding
    assert_contrib_agrees("Attention", *operands, num_heads=2, **attributes)


def test_fused_attention_extends_its_past():
    operands = normal(2, 2, 8), stored(8, 24), stored(24), None, normal(2, 2, 2, 3, 4)
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 2}
    assert_contrib_agrees("Attention", *operands, **options)
    with pytest.raises(ShapewrightError, match="do_rotary is not supported"):
        run_node("Attention", *operands, do_rotary=1, domain="com.microsoft", **options)


def test_multi_head_attention():
    padding = np.int32([[1, 1, 0, 1, 1], [0, 1, 1, 1, 1]])
    operands = *several(3, 2, 3, 8), stored(24), padding, normal(1, 2, 3, 5)
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 3}
    assert_contrib_agrees("MultiHeadAttention", *operands, *several(2, 2, 2, 2, 4), **options)
    cached = normal(2, 3, 8), *several(2, 2, 2, 5, 4), stored(24)
    assert_contrib_agrees("MultiHeadAttention", *cached, num_heads=2)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", [stored(8)], {}),
        ("FastGelu", [stored(8)], {}),
        ("QuickGelu", [], {"alpha": 1.3}),
        (
            "FusedMatMul",
            [normal(3, 5, 2)],
            {"alpha": 0.5, "transBatchA": 1, "transA": 1, "transB": 1},
        ),
        ("SkipLayerNormalization", [normal(3, 8), *several(3, 8)], {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", [normal(1, 3, 8), *several(2, 8)], {"outputs": 4}),
        ("RotaryEmbedding", [np.int64([2]), *several(2, 6, 2)], {"interleaved": 1}),
        (
            "RotaryEmbedding",
            [np.int64([[0, 1, 2], [5, 3, 1]]), *several(2, 6, 1)],
            {"num_heads": 2, "rotary_embedding_dim": 2},
        ),
    ],
)
def test_fused_layers(op_type, operands, attributes):
    assert_contrib_agrees(op_type, normal(2, 3, 8), *operands, **attributes)


def test_embeddings_are_summed_and_normalised_at_free_sizes():
    tokens, flags = np.int32([[4, 0, 2], [1, 1, 3]]), np.int32([[1, 1, 0], [1, 0, 0]])
    tables = stored(5, 8), stored(6, 8), stored(2, 8), stored(8), stored(8, seed=1)
    also = [[tokens.T, flags.T, flags.T]]
    operands = tokens, flags, *tables, flags
    assert_contrib_agrees("EmbedLayerNormalization", *operands, outputs=3, also=also)


def test_unidirectional_attention_with_more_or_fewer_keys_than_queries():
    def fed(queries, keys):
        return [normal(1, queries, 8), *several(2, 1, keys, 8)]

    options = {"num_heads": 2, "unidirectional": 1, "also": [fed(4, 2)]}
    assert_contrib_agrees("MultiHeadAttention", *fed(3, 5), **options)


def test_a_rotary_cache_may_be_as_wide_as_a_head():
    operands = normal(1, 3, 16), np.array([[4, 0, 2]]), stored(5, 4), stored(5, 4, seed=1)
    assert_contrib_agrees("RotaryEmbedding", *operands, num_heads=2, rotary_embedding_dim=6)
