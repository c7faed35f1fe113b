"""Spelled-out layers become composites of the same value, and near misses stay as they are."""

import math

import numpy as np
import pytest
from support.seeded import normal

from shapewright import dims
from shapewright.importers.floats import is_nan
from shapewright.importers.raising import raise_composites
from shapewright.ir import build
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import scan
from shapewright.tensor import (
    Tensor,
    arange,
    einsum,
    equal,
    maximum,
    placeholder,
    scalar,
    sigmoid,
    softmax,
    where,
)

B, T = dims.symbol("B"), dims.symbol("T")
LEAST = float(np.finfo(np.float32).min)
LAYERS = {"gelu", "gelu_tanh", "silu", "layer_norm", "rms_norm", "attention"}
WEIGHTS = {
    "ones": np.ones((6, 6), bool),
    "stored": np.tri(6, dtype=bool),
    "almost": np.tri(6, dtype=bool) ^ np.eye(6, k=-2, dtype=bool),
}

x, gain, shift = placeholder("x", [B, T, 4]), placeholder("gain", [4]), placeholder("shift", [4])
q, k, v = (placeholder(name, [B, 2, T, 4]) for name in "qkv")
real = placeholder("real", [B, 1, 1, T], DType.BOOL)
rows, columns = arange(T)[:, None], arange(T)


def raised(*results):
    return [node for node in nodes_after(*results) if node.attrs.get("name") in LAYERS]


def nodes_after(*results):
    """What is left after raising, once its values are checked."""
    nodes = post_order(each.node for each in results)
    inputs = {node.attrs["name"]: node for node in nodes if node.op is Op.INPUT}
    program = Program(inputs, {str(n): each.node for n, each in enumerate(results)})
    arrays = {
        name: normal(*(dims.evaluate(n, {"B": 2, "T": 5}) for n in node.shape), seed=seed) * 2
        for seed, (name, node) in enumerate(inputs.items())
    }
    if "real" in arrays:  # The second sequence has no keys at all.
        arrays["real"] = np.array([[0, 1, 1, 1, 0], [0] * 5], bool).reshape(2, 1, 1, 5)
    arrays |= {name: WEIGHTS[name] for name in program.weights}
    result = raise_composites(program, WEIGHTS)
    found = interpret(
        result, {n: a for n, a in arrays.items() if n in inputs or n in result.weights}
    )
    for name, wanted in interpret(program, arrays).items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-5, atol=1e-5)
    return post_order(result.roots)


def names(result):
    return [node.attrs["name"] for node in raised(result)]


def mean(each, axis=-1):
    return each.mean(axis, keepdim=True)


def summed_mean(each, count=4):
    return each.sum(-1) * (1 / count)


centred = x - mean(x)
factor = 1 / (mean(centred * centred) + 1e-3).sqrt() * gain
variance = maximum(0, summed_mean(x * x) - summed_mean(x) ** 2)
root = math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    ("result", "wanted"),
    [
        (x * ((x / 1.4142135).erf() + 1) * 0.5, ["gelu"]),
        (0.5 * x * (1 - (-x * 0.70710677).erf()) * shift, ["gelu"]),
        ((x * 3) * (0.5 + 0.5 * (x * 3 / 2**0.5).erf()), ["gelu"]),
        (0.5 * x * (1 + (root * (x + 0.044715 * x**3)).tanh()), ["gelu_tanh"]),
        (x * 0.5 * (1 + (x * 0.7978845608 * (1 + 0.044715 * x * x)).tanh()), ["gelu_tanh"]),
        (sigmoid(x * sigmoid(x)) * (x * sigmoid(x)), ["silu", "silu"]),
        (x * ((x / 1.414).erf() + 1) * 0.5, []),
        (x * ((x / 2**0.5).erf() + 1.001) * 0.5, []),
        (gain * (((x + gain) / 2**0.5).erf() + 1) * 0.5, []),
        (0.5 * x * (1 + (root * (x + 0.044715 * x**2)).tanh()), []),
        (x * sigmoid(x * 1.702), []),
        (x / sigmoid(x), []),
    ],
)
def test_activations(result, wanted):
    assert names(result) == wanted


@pytest.mark.parametrize(
    ("result", "wanted", "operands"),
    [
        (centred / (mean(centred**2) + 1e-5).sqrt() * gain + shift, "layer_norm", 3),
        (x * factor + (shift - mean(x) * factor), "layer_norm", 3),
        (centred * factor + x, "layer_norm", 2),
        ((x - summed_mean(x)[..., None]) * (variance[..., None] + 0.1) ** -0.5, "layer_norm", 1),
        (gain * (x * (1 / (mean(x**2) + 1e-6).sqrt())), "rms_norm", 2),
        (x * (0.5 + mean(x * x)) ** -0.5 * (1 + gain) + shift, "rms_norm", 2),
        ((x - mean(x, 1)) / (mean((x - mean(x, 1)) ** 2) + 0.1).sqrt(), "rms_norm", 1),
    ],
)
def test_norms(result, wanted, operands):
    (found,) = raised(result)
    assert (found.attrs["name"], len(found.operands)) == (wanted, operands)


@pytest.mark.parametrize(
    "result",
    [
        centred / (mean(centred**2).sqrt() + 0.1),
        x / (mean(centred**2) + 0.1).sqrt(),
        centred / (mean(x**2) + 0.1).sqrt(),
        centred / (summed_mean(centred**2, count=3)[..., None] + 0.1).sqrt(),
        x / (mean(x**2, 1) + 0.1).sqrt(),
        x * (mean(x**2) + 0.1).sqrt(),
    ],
)
def test_what_is_nearly_a_norm_stays(result):
    assert names(result) == []


def stored(name):
    return Tensor(build.weight(name, DType.BOOL, (6, 6)))[:T, :T]


def guarded(weights):
    return where(is_nan(weights), 0, weights)


scores = q @ k.transpose(2, 3) / 2
penalty = (1 - real.cast(DType.F32)) * LEAST


@pytest.mark.parametrize(
    ("masked", "is_causal"),
    [
        (scores, False),
        (scores + penalty, False),
        ((where(real, 0.0, -1e4) + scores * 4) * 0.25, False),
        (where(real, scores, -math.inf), False),
        (where(columns > rows, LEAST, scores + penalty), False),
        (where(columns <= rows, scores, LEAST) + penalty, False),
        (where(columns <= rows, scores, LEAST), True),
        (scores + where(columns - rows >= 1, -math.inf, 0.0), True),
        (where(stored("stored"), scores, LEAST), True),
        (
            where(
                equal(where(columns <= rows, stored("ones").cast(DType.F32), 0), scalar(0)),
                LEAST,
                scores,
            ),
            True,
        ),
        (where(stored("almost"), scores, LEAST), False),
        (where(columns < rows, scores, LEAST), False),
        (where(columns >= rows, scores, LEAST), False),
        (scores + where(columns > rows, -5.0, 0.0), False),
    ],
)
@pytest.mark.parametrize("guard", [guarded, lambda weights: weights])
def test_attention_keeps_its_masks_and_rows_with_no_key(masked, is_causal, guard):
    (found,) = raised(guard(softmax(masked, axis=3)) @ v)
    assert (found.attrs["name"], found.attrs["causal"]) == ("attention", is_causal)


def test_attention_with_heads_in_the_batch():
    flat = (q * 0.5).flatten(0, 1) @ k.flatten(0, 1).transpose(1, 2)
    masked = (flat.unflatten(0, [B, 2]) + penalty).flatten(0, 1)
    assert names(softmax(masked, axis=-1) @ v.flatten(0, 1)) == ["attention"]


@pytest.mark.parametrize(("diagonal", "is_causal"), [(0, True), (1, False)])
def test_a_mask_of_fixed_sizes_is_causal_however_it_is_computed(diagonal, is_causal):
    tokens, places = placeholder("tokens", [3, 4]), arange(9).gather(arange(3))
    masked = where(places <= places[:, None] + diagonal, tokens @ tokens.transpose(0, 1), LEAST)
    (found,) = raised(softmax(masked, axis=1) @ tokens)
    assert found.attrs["causal"] == is_causal


def test_attention_by_einsum():
    keys, queries, values = (each.transpose(1, 2) for each in (k, q, v))
    products = einsum(keys, queries * 0.5, terms=("aecd", "abcd"), result="acbe")
    result = einsum(softmax(products, axis=3), values, terms=("acbe", "aecd"), result="abcd")
    assert names(result) == ["attention"]


def test_repeated_heads_are_shared():
    keys, values = (each[:, :, None].expand(B, 2, 3, T, 4).flatten(1, 2) for each in (k, v))
    products = (placeholder("many", [B, 6, T, 4]) * 0.7) @ (keys.transpose(2, 3) * 0.7)
    (found,) = raised(softmax(products, axis=3) @ values)
    assert found.operands[1:] == (k.node, v.node)


def test_heads_that_take_turns_are_not_shared():
    keys, values = (x[:1, :, None].expand(3, 2, 1, T, 4).reshape(1, 6, T, 4) for x in (k, v))
    products = placeholder("many", [1, 6, T, 4]) @ keys.transpose(2, 3)
    assert names(softmax(products, axis=3) @ values) == ["attention"]


def test_what_is_nearly_attention_stays():
    weights = softmax(scores, axis=3)
    assert raised(weights @ v, weights) == []
    assert names(softmax(scores, axis=2) @ v) == []
    assert names(softmax(where(real, scores, -1e4), axis=3) @ v) == []
    assert names(softmax(2 / scores, axis=3) @ v) == []
    assert names(where(real, 0, weights) @ v) == []


def clipped(each):
    return where(each > 6, 6, where(each < 0, 0, each))


@pytest.mark.parametrize(
    ("result", "divides"),
    [(x * clipped(x + 3) / 6, False), (clipped(x + 3) / 6, False), (x / 6, True)],
)
def test_only_a_hard_gate_loses_its_division(result, divides):
    assert any(node.op is Op.DIVF for node in nodes_after(result)) == divides


@pytest.mark.parametrize(("is_changed", "in_loop"), [(False, 1), (True, 2)])
def test_a_loop_multiplies_its_whole_input_beforehand(is_changed, in_loop):
    sequence, weight = x.permute(1, 0, 2), placeholder("weight", [4, 4]) / 8

    def step(carries, items, position):
        (state,), (row,) = carries, items
        own = weight * state.mean() if is_changed else weight
        return [(row @ own + state @ weight).tanh()], state

    result = scan(step, [sequence.sum(0)], [sequence])
    products = [node for node in nodes_after(result) if node.attrs.get("name") == "matmul"]
    assert (len(products), sum(bool(node.free) for node in products)) == (2, in_loop)


@pytest.mark.parametrize(
    ("steps", "is_changed", "count"),
    [([2, 1, 0], False, 1), ([0, 2], False, 2), ([0, 1, 2], True, 3)],
)
def test_unrolled_steps_share_a_product_if_all_meet_one_weight(steps, is_changed, count):
    sequence, weight = placeholder("sequence", [B, 3, 4]), placeholder("weight", [4, 6])
    results = [sequence[:, t] @ (weight * (t + 2) if is_changed else weight) for t in steps]
    assert sum(node.attrs.get("name") == "matmul" for node in nodes_after(*results)) == count


def test_a_slice_of_features_is_no_step():
    sequence, weight = placeholder("sequence", [B, 4, 4]), placeholder("weight", [4, 6])
    results = [sequence[:, :, t] @ weight for t in range(4)]
    assert sum(node.attrs.get("name") == "matmul" for node in nodes_after(*results)) == 4
