"""Attention's gradient rule, against the gradient of its decomposition."""

import itertools
import math

import numpy as np
import pytest
from support.traced import placeholders, random

import shapewright.tensor as st
from shapewright.dims import symbol
from shapewright.ir.composites import (
    attention_gradient,
    attention_softmax,
    attention_tiles,
    decompose,
)
from shapewright.ir.composites.attention import dropped_attention
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.passes import bind, expand_composites
from shapewright.ir.program import Program
from shapewright.tensor import Tensor, placeholder


def cotangents(result, g, variables):
    found = gradients((result * g).sum().node, [each.node for each in variables])
    return Program(outputs={f"cotangent{index}": node for index, node in enumerate(found)})


def composite_names(program):
    return {node.attrs["name"] for node in post_order(program.roots) if node.op is Op.COMPOSITE}


@pytest.fixture
def tiny_tiles(monkeypatch):
    monkeypatch.setattr(attention_gradient, "MOST_KEPT_WEIGHTS", 0)
    monkeypatch.setattr(attention_softmax, "MOST_WHOLE_KEYS", 0)
    monkeypatch.setattr(attention_softmax, "FEWEST_QUERIES", 0)
    monkeypatch.setattr(attention_tiles, "TILE", 3)
    monkeypatch.setattr(attention_tiles, "GRADIENT_TASKS", 1)


def plainly(result):
    """The whole softmax that `result` stands for, which has no gradient rule."""
    return Tensor(decompose(result.node))


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(("queries", "groups"), [(7, 2), (4, 4)])
def test_the_rule_gives_the_gradient_of_the_decomposition(request, tiled, queries, groups):
    if tiled:
        request.getfixturevalue("tiny_tiles")
    real = random(2, 1, 1, 7) > 0
    real[0] = False
    shapes = [(2, 4, queries, 3), (2, groups, 7, 3), (2, groups, 7, 5), (4, queries, 7)]
    arrays = [*(random(*s, seed=i) for i, s in enumerate(shapes)), real, random(2, 4, queries, 5)]
    tensors = placeholders(arrays)
    q, k, v, bias, mask, g = tensors.values()
    values = dict(zip(tensors, arrays, strict=True))
    switches = itertools.product((None, mask), (False, True), ((0, 0.0, None), (3, 1.5, bias)))
    for given_mask, causal, (window, softcap, given_bias) in switches:
        options = {"scale": 0.7, "causal": causal, "window": window, "softcap": softcap}
        result = st.attention(q, k, v, given_bias, given_mask, **options)
        by_rule = cotangents(result, g, (q, k, v, bias))
        assert "attention_gradient" in composite_names(by_rule)
        expected = interpret(cotangents(plainly(result), g, (q, k, v, bias)), values)
        for name, actual in interpret(expand_composites(by_rule, (), tiled), values).items():
            assert np.isfinite(actual).all()
            np.testing.assert_allclose(actual, expected[name], atol=1e-5, err_msg=str(options))


def test_keys_past_the_end_of_the_last_tile_have_no_weight(monkeypatch):
    arrays = [*(random(1, 1, 7, 3, seed=i) for i in range(4)), np.full((7, 7), -200, np.float32)]
    tensors = placeholders(arrays)
    q, k, v, g, bias = tensors.values()
    program = cotangents(st.attention(q, k, v, bias, scale=1.0), g, (q, k, v))
    values = dict(zip(tensors, arrays, strict=True))
    expected = interpret(program, values)
    monkeypatch.setattr(attention_gradient, "MOST_KEPT_WEIGHTS", 0)
    for name, actual in interpret(program, values).items():
        np.testing.assert_allclose(actual, expected[name], atol=1e-5)


@pytest.mark.parametrize("tiled", [False, True])
def test_the_gradient_drops_the_weights_that_the_result_dropped(request, monkeypatch, tiled):
    if tiled:
        request.getfixturevalue("tiny_tiles")
        monkeypatch.setattr(attention_tiles, "GRADIENT_TASKS", 8)
    shapes = [(2, 2, 5, 3), (2, 1, 7, 3), (2, 1, 7, 3), (2, 2, 5, 3)]
    arrays = [*(random(*each, seed=n) for n, each in enumerate(shapes)), np.array(7, np.int64)]
    tensors = placeholders(arrays)
    q, k, v, g, key = tensors.values()
    values = dict(zip(tensors, arrays, strict=True))
    result = dropped_attention(key, q, k, v, scale=0.7, dropout=0.4)

    def found(result, reassociates):
        outputs = {"result": result.node, **cotangents(result, g, (q, k, v)).outputs}
        return interpret(expand_composites(Program(outputs=outputs), (), reassociates), values)

    expected = found(plainly(result), False)
    assert not np.allclose(
        expected["result"], found(st.attention(q, k, v, scale=0.7), False)["result"]
    )
    for name, actual in found(result, tiled).items():
        np.testing.assert_allclose(actual, expected[name], atol=1e-5)


def causal_cotangents(length):
    q, k, v, g = (placeholder(name, (1, 2, symbol("T"), 8)) for name in "qkvg")
    result = st.attention(q, k, v, scale=0.5, causal=True)
    program = Program(outputs={"result": result.node, **cotangents(result, g, (q, k, v)).outputs})
    return bind(program, {"T": length})


def test_a_long_sequence_needs_no_matrix_of_all_pairs():
    def largest(length):
        nodes = post_order(expand_composites(causal_cotangents(length), reassociates=True).roots)
        return max(math.prod(node.shape) for node in nodes)

    assert largest(8192) == 2 * largest(4096)


def test_a_short_sequence_reuses_the_forward_weights():
    program = expand_composites(causal_cotangents(16), keep={"matmul"})
    products = [node for node in post_order(program.roots) if node.op is Op.COMPOSITE]
    assert len(products) == 2 + 4


def test_with_dropout_but_no_key_the_decomposition_is_differentiated():
    q = placeholder("q", (1, 1, 3, 2))
    result = st.attention(q, q, q, scale=1, dropout=0.5)
    assert "attention_gradient" not in composite_names(cotangents(result, q, [q]))
