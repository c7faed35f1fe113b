import numpy as np
import pytest

import shapewright as sw
from shapewright.generation import Sampler


def plain_probabilities(logits, temperature=1.0, top_k=None, top_p=1.0):
    order = np.argsort(-logits, kind="stable")[:top_k]
    shares = np.exp(logits[order].astype(float) / temperature)
    shares /= shares.sum()
    shares[shares.cumsum() - shares >= top_p] = 0
    result = np.zeros(len(logits))
    result[order] = shares / shares.sum()
    return result


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5},
        {"top_k": 3},
        {"top_p": 0.3},
        {"top_p": 0.999, "temperature": 4},
        {"temperature": 2, "top_k": 9, "top_p": 0.6},
    ],
)
def test_draws_follow_the_distribution(options):
    logits = 3 * np.random.default_rng(0).standard_normal(400).astype(np.float32)
    drawn = Sampler(**options, seed=1)(np.tile(logits, (3000, 1)))
    counts, expected = np.bincount(drawn, minlength=400), plain_probabilities(logits, **options)
    assert not counts[expected == 0].any()
    assert np.abs((counts / 3000 - expected).cumsum()).max() < 0.03


@pytest.mark.parametrize(
    "options", [{}, {"seed": 3}, {"temperature": 0}, {"top_k": 1}, {"temperature": 1e-320}]
)
def test_the_likeliest_is_taken(options):
    logits = np.array([[0, 2, -np.inf, 1.9], [5, 4, 3, 2]], np.float32)
    assert Sampler(**options)(logits).tolist() == [1, 0]


@pytest.mark.parametrize(
    "options",
    [{"top_k": 1}, {"top_k": 3}, {"top_k": 9}, {"top_p": 0.3}, {"top_k": 6, "top_p": 0.45}],
)
def test_ties_go_to_the_lowest_id(options):
    for logits in np.random.default_rng(0).integers(2, size=(5, 12)).astype(np.float32):
        drawn = Sampler(**options, seed=1)(np.tile(logits, (300, 1)))
        assert set(drawn) == set(plain_probabilities(logits, **options).nonzero()[0])


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_p": 1e-6}])
@pytest.mark.parametrize("temperature", [1, 1e20])
def test_a_choice_of_one_is_the_greedy_token(options, temperature):
    logits = np.array([[5, 5, 0, 0], [0, 7, 7, 7], [0, 0, 1e-9, 1e-9]], np.float32)
    assert Sampler(temperature, **options)(logits).tolist() == [0, 1, 2]


def test_both_back_ends_break_ties_alike():
    plan = sw.resolve("input(ids=int64[B, T])\nembedding(ids, 4, 4)")
    weights = {"nodes.n_n0.weight": np.tile(np.float32([0, 5, 5, 5]), (4, 1))}
    for model in sw.compile(plan, weights), sw.torch.build(plan, weights=weights):
        for options in {}, {"top_k": 1}, {"top_p": 0.2}:
            assert model.generate([[3]], 2, **options).tolist() == [[1, 1]]


def test_logits_that_are_not_numbers():
    with pytest.raises(sw.ShapewrightError, match="not finite"):
        Sampler()(np.array([[1, np.nan]], np.float32))


@pytest.mark.parametrize(
    "options",
    [
        {"min_p": 0.2},
        {"min_p": 0.3, "temperature": 2.0, "top_p": 0.7},
        {"min_p": 0.1, "top_k": 6, "repetition_penalty": 1.8},
        {"temperature": 1.5, "repetition_penalty": 0.5, "suppress_tokens": [0, 7, 99]},
    ],
)
def test_draws_follow_transformers(options):
    import torch
    from transformers.generation import logits_process as theirs

    kinds = {
        "repetition_penalty": theirs.RepetitionPenaltyLogitsProcessor,
        "suppress_tokens": theirs.SuppressTokensLogitsProcessor,
        "temperature": theirs.TemperatureLogitsWarper,
        "top_k": theirs.TopKLogitsWarper,
        "top_p": theirs.TopPLogitsWarper,
        "min_p": theirs.MinPLogitsWarper,
    }
    logits, seen = np.random.default_rng(0).normal(size=(1, 20)).astype("f"), [6, 2, 6, 12, 9]
    steps = theirs.LogitsProcessorList(kinds[x](options[x]) for x in kinds if x in options)
    expected = steps(torch.tensor([seen]), torch.tensor(logits)).softmax(1)[0].numpy()
    drawn = Sampler(**options, seed=1)(np.tile(logits, (2000, 1)), [seen] * 2000)
    assert set(drawn) == set(expected.nonzero()[0])
    assert np.abs(np.bincount(drawn, minlength=20) / 2000 - expected).max() < 0.03


def test_a_hook_sees_the_ids_and_may_edit_or_replace_the_logits():
    logits = np.float32([[3, 2, 1], [3, 2, 1]])

    def forbid_the_last(so_far, given):
        given[[0, 1], [ids[-1] for ids in so_far]] = -np.inf

    assert Sampler(process_logits=forbid_the_last)(logits, [[1, 0], [1]]).tolist() == [1, 0]
    assert Sampler(process_logits=lambda _, x: -x)(logits).tolist() == [2, 2]
    assert logits.tolist() == [[3, 2, 1]] * 2
    with pytest.raises(sw.ShapewrightError, match=r"must give floats of shape \[2, 3\]"):
        Sampler(process_logits=lambda _, x: x[0])(logits)
