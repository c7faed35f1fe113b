"""`generate` and `stream` keep one contract on both back ends."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import shapewright as sw
from shapewright.torch import InferenceCache, build

SOURCE = """
input(ids=int64[B, T])
embedding(ids, 23, 8)
pos_embed(700, init={"weight": normal(std=1.0)})
transformer_block(2, causal=True, dropout=0.5, name="block")
linear(23)
"""
IDS = np.array([[1, 2, 3], [9, 8, 7]])


def new_module():
    return build(sw.resolve(SOURCE), initialization_seed=0)


@pytest.fixture(scope="module")
def module():
    return new_module().eval()


@pytest.fixture(scope="module", params=["native", "torch"])
def model(request, module):
    weights = {key: each.numpy() for key, each in module.state_dict().items()}
    return sw.compile(module.plan, weights) if request.param == "native" else module


def assert_greedy(module, ids, new):
    whole = torch.cat([torch.as_tensor(ids), torch.as_tensor(new)[:, :-1]], 1)
    assert module(whole)[:, len(ids[0]) - 1 :].argmax(2).tolist() == new.tolist()


@pytest.mark.parametrize(("length", "count"), [(1, 4), (3, 260), (695, 6)])
def test_long_prompts_and_long_answers(model, module, length, count):
    ids = np.random.default_rng(0).integers(23, size=(2, length))
    new = model.generate(ids, count)
    assert new.shape == (2, count)
    assert_greedy(module, ids, new)
    assert getattr(model, "compilations", 1) == 1


def test_streams_may_take_turns(model):
    first, second = model.stream(IDS, 5), model.stream(IDS[:1, :2].tolist(), 5)
    pairs = [(a.tolist(), b.tolist()) for a, b in zip(first, second, strict=True)]
    assert [a for a, _ in pairs] == model.generate(IDS, 5).T.tolist()
    assert [b for _, b in pairs] == model.generate(IDS[:1, :2], 5).T.tolist()


def test_a_seed_repeats_the_draws(model):
    draws = [model.generate(IDS, 12, temperature=2, seed=seed).tolist() for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]


def test_a_stopped_sequence_repeats_its_stop_token(model):
    free = model.generate(IDS, 12).tolist()
    stops = {free[0][1], free[1][6]}
    ends = [min(row.index(stop) for stop in stops if stop in row) for row in free]
    assert ends[0] != ends[1]
    expected = [
        row[:end] + [row[end]] * (max(ends) + 1 - end) for row, end in zip(free, ends, strict=True)
    ]
    assert model.generate(IDS, 12, stop_tokens=stops).tolist() == expected


def test_nothing_to_generate(model):
    assert model.generate(IDS, 0).shape == (2, 0)
    assert model.generate(IDS[:0], 4).shape == (0, 0)


@pytest.mark.parametrize(
    ("ids", "options", "code", "words"),
    [
        ([[1, 23]], {}, "E_RUNTIME", "token id 23 is outside the table of 23"),
        ([[-1]], {}, "E_RUNTIME", "token id -1 is outside"),
        ([[0] * 701], {}, "E_RUNTIME", "701 tokens, but the network takes at most 700"),
        ([[0] * 699], {"max_new_tokens": 3}, "E_RUNTIME", "at most 2 new tokens"),
        ([1, 2], {}, "E_RUNTIME", r"as \[ids\]"),
        ([[]], {}, "E_RUNTIME", "at least one"),
        ([[1.0]], {}, "E_RUNTIME", "not float64"),
        ([[1], []], {}, "E_RUNTIME", "at least one"),
        ([[1], [[1, 2], 3]], {}, "E_RUNTIME", "rows have one length"),
        (IDS, {"min_p": 2}, "E_ARGUMENT", "min_p"),
        (IDS, {"repetition_penalty": 0}, "E_ARGUMENT", "repetition_penalty"),
        (IDS, {"process_logits": 3}, "E_ARGUMENT", "process_logits"),
        (IDS, {"inputs": {"attention_mask": [[1]]}}, "E_RUNTIME", "for each id"),
        (IDS, {"inputs": {"attention_mask": [[1, 0, 1]] * 2}}, "E_RUNTIME", "only mark padding"),
        ("Hello", {}, "E_RUNTIME", "token ids"),
        (IDS, {"max_new_tokens": -1}, "E_ARGUMENT", "max_new_tokens"),
        (IDS, {"temperature": float("nan")}, "E_ARGUMENT", "temperature"),
        (IDS, {"top_k": 0}, "E_ARGUMENT", "top_k"),
        (IDS, {"top_p": 1.5}, "E_ARGUMENT", "top_p"),
        (IDS, {"seed": "a"}, "E_ARGUMENT", "seed"),
        (IDS, {"stop_tokens": "."}, "E_ARGUMENT", "stop_tokens"),
        (IDS, {"do_sample": True}, "E_ARGUMENT", "no option do_sample"),
        (IDS, {"inputs": {"mask": IDS > 0}}, "E_BINDING", "no others"),
        (IDS, {"inputs": IDS > 0}, "E_BINDING", "no others"),
    ],
)
def test_faulty_calls_are_refused_before_the_first_token(model, ids, options, code, words):
    with pytest.raises(sw.ShapewrightError, match=words) as caught:
        model.stream(ids, **options)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("source", "contract", "words"),
    [
        ("linear(3)", {"input_shape": ("B", 4)}, "from token ids"),
        ("embedding(5, 5)", {"input_shape": ("B", 4), "input_dtype": "int64"}, "fixed at 4"),
    ],
)
def test_other_networks_do_not_generate(source, contract, words):
    with pytest.raises(sw.ShapewrightError, match=words):
        sw.compile(sw.resolve(source, **contract)).generate([[1]])


def test_a_module_generates_in_eval_mode_with_its_current_layers(module):
    changed = new_module()
    assert changed.generate(IDS, 6).tolist() == module.generate(IDS, 6).tolist()
    changed["block"].register_forward_hook(lambda _, __, result: -result)
    new = changed.generate(IDS, 6)
    assert changed.training and changed["block"].training
    assert_greedy(changed.eval(), IDS, new)
    assert new.tolist() != module.generate(IDS, 6).tolist()


def test_a_half_precision_module_that_has_generated_still_pickles():
    half = new_module().bfloat16().eval()
    new = half.generate(IDS, 3)
    assert new[:, 0].tolist() == half(torch.tensor(IDS))[:, -1].argmax(1).tolist()
    assert torch.equal(pickle.loads(pickle.dumps(half)).generate(IDS, 3), new)


def test_a_copied_cache_goes_its_own_way(module):
    ids, cache = torch.tensor(IDS), InferenceCache()
    module(ids[:, :2], cache=cache)
    fork = copy.copy(cache)
    module(ids[:, :1], cache=cache)
    assert_close(module(ids[:, 2:], cache=fork), module(ids)[:, 2:])


def test_a_cache_stops_at_the_position_limit(module):
    cache = InferenceCache()
    module(torch.zeros(1, 700, dtype=torch.int64), cache=cache)
    with pytest.raises(sw.ShapewrightError, match="T <= 700, but T is 701"):
        module(torch.zeros(1, 1, dtype=torch.int64), cache=cache)
