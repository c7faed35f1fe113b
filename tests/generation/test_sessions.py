"""Sessions, prompts of different lengths and encoders give what the whole network gives."""

import functools

import numpy as np
import pytest
from support.extent import costly

import shapewright as sw
from shapewright import tensor
from shapewright.native.sequences import NativeSequences
from shapewright.operators import declare

SOURCES = {
    "attention": """
input(ids=int64[B, T], attention_mask=int64[B, T])
h = pos_embed(embedding(ids, 29, 16), 700)
real = cast(attention_mask, "bool")
h = h + attention(h, 4, kv_heads=2, causal=True, rope=True, mask=real)
linear(h + attention(h, 2, causal=True, rope=True, window_size=70, mask=real), 29)
""",
    "recurrent": """
input(ids=int64[B, T])
linear(attention(gru(embedding(ids, 29, 8), 8), 2, causal=True), 29)
""",
    "numbered": """
input(ids=int64[B, T])
linear(numbered(embedding(ids, 29, 8)), 29)
""",
    "translator": """
input(source=int64[B, S], real=bool[B, S], ids=int64[B, T])
memory = attention(embedding(source, 29, 16), 2, mask=real, name="encoder")
h = nearby(embedding(ids, 29, 16))
linear(h + cross_attention(h, memory, 2, mask=real), 29)
""",
}


@declare("nearby", shape="x[B, T, D] -> out[B, T, D]")
def nearby(args, x):
    """Causal attention with a learnt bias for each distance, as in T5."""
    at = tensor.positions(length=x.shape[1])
    behind = tensor.minimum(tensor.maximum(at.unsqueeze(1) - at, 0), 4)
    bias = tensor.parameter("bias", (5, 1), tensor.init.normal(std=1)).gather(behind)
    heads = x.unsqueeze(1)
    mixed = tensor.attention(heads, heads, heads, bias.permute(2, 0, 1), scale=0.1, causal=True)
    return x + mixed.squeeze(1)


@declare("numbered", shape="x[B, T, D] -> out[B, T, D]")
def numbered(args, x):
    """Adds the number of each position, in a scan that carries nothing."""

    def step(_, items, position):
        return [], items[0] + position.cast(x.dtype)

    return tensor.scan(step, [], [x.transpose(0, 1)]).transpose(0, 1)


@functools.cache
def model_of(name, **sizes):
    registry = sw.Registry.builtins()
    registry.add(nearby)
    registry.add(numbered)
    plan = sw.resolve(SOURCES[name], registry=registry).bind(**sizes)
    state, random = plan.to_module().state, np.random.default_rng(0)
    return sw.compile(
        plan, {k: random.normal(0, 0.4, x.shape).astype("f") for k, x in state.items()}
    )


def prompts(*lengths):
    return [np.random.default_rng(n).integers(29, size=n).tolist() for n in lengths]


def whole_logits(model, row, **inputs):
    ones = {"attention_mask": [[1] * len(row)]} if "attention_mask" in model.plan.inputs else {}
    return model(ids=[row], **ones | inputs)[0]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def assert_logits_follow(model, session):
    for row, logits in zip(session.tokens, session.feed(), strict=True):
        assert_close(logits, whole_logits(model, row)[-1])


def recording(seen):
    return {"process_logits": lambda _, logits: seen.append(logits.copy())}


@pytest.fixture
def fed(monkeypatch):
    """The shape of the ids in each call of the back end."""
    shapes, feed = [], NativeSequences.feed
    monkeypatch.setattr(
        NativeSequences, "feed", lambda self, x: shapes.append(x["ids"].shape) or feed(self, x)
    )
    return shapes


@pytest.mark.parametrize("name", ["attention", "recurrent"])
def test_each_prompt_is_answered_as_if_alone(name, fed):
    model, rows, seen = model_of(name), prompts(3, 150, 66, 3), []
    new = model.generate(rows, 80, **recording(seen))
    assert fed[-1] == ((4, 1) if name == "attention" else (1, 1))
    for row, answer, logits in zip(rows, new.tolist(), np.stack(seen, 1), strict=True):
        expected = whole_logits(model, row + answer[:-1])[len(row) - 1 :]
        assert_close(logits, expected)


def test_a_scan_counts_from_the_start_of_each_sequence(fed):
    session = (model := model_of("numbered")).session()
    session.generate(prompts(1, 3), 2, **recording(seen := []))
    assert fed[-1] == (2, 1)
    expected = [whole_logits(model, row)[-2] for row in session.tokens]
    assert_close(seen[-1], np.array(expected))


@pytest.mark.parametrize("name", ["attention", "recurrent"])
def test_padding_that_a_mask_shows_is_cut_off(name):
    model, (short, long) = model_of(name), prompts(2, 4)
    ids, mask = [[0, 0, *short], long, [*short, 99, 99]], [[0, 0, 1, 1], [1] * 4, [1, 1, 0, 0]]
    expected = model.generate([short, long, short], 5)
    assert model.generate(ids, 5, inputs={"attention_mask": mask}).tolist() == expected.tolist()


def test_a_mask_with_a_gap_reaches_the_network():
    model, (row,) = model_of("attention"), prompts(5)
    session = model.session({"attention_mask": [[1, 0, 0, 1, 1]]})
    session.generate([row], 3)
    for mask in [1, 0, 0, 1, 1, 1, 1, 1, 1], [1, 0, 1]:
        logits = session.feed([[7]])
        expected = whole_logits(model, *session.tokens, attention_mask=[mask])[-1:]
        assert_close(logits, expected)
        session.rewind(2)


def test_a_rewind_cuts_each_mask_where_its_own_sequence_ends():
    model, masks = model_of("attention"), [[1, 0, 1, 1], [1, 1, 0, 1]]
    session = model.session({"attention_mask": masks})
    session.generate(prompts(4, 4), 0)
    session.generate([[1], [1, 2, 3]], 0)
    session.rewind(-3)
    logits = session.feed([[7]])[1:]
    expected = whole_logits(model, session.tokens[1], attention_mask=[[*masks[1], 1]])[-1:]
    assert_close(logits, expected)


def test_other_inputs_are_converted_or_refused_as_in_a_call():
    plan = sw.resolve("input(ids=int64[B, T], bias=[B, 1, 5])\nembedding(ids, 5, 5) + bias")
    session, bias = sw.compile(plan, seed=0).session(), [[[0, 0, 0, 99.0, 0]]]
    with pytest.raises(sw.ShapewrightError, match="must be float32"):
        session.generate([[0]], 1, inputs={"bias": np.array(bias)})
    assert session.tokens == []
    assert session.generate([[0]], 1, inputs={"bias": bias}).tolist() == [[3]]


def test_a_later_turn_feeds_only_what_is_new(fed):
    model, (first, second) = model_of("attention"), prompts(40, 6)
    session = model.session()
    answer = session.generate([first], 3)[0].tolist()
    del fed[:]
    more = session.generate([second], 2)
    assert fed == [(1, 7), (1, 1)]
    assert more.tolist() == model.generate([first + answer + second], 2).tolist()
    assert session.tokens == [first + answer + second + more[0].tolist()]
    session.rewind(-4)
    del fed[:]
    assert_logits_follow(model, session)
    assert fed == [(1, 1)]


@pytest.mark.parametrize("name", ["attention", "recurrent"])
@pytest.mark.parametrize("size", [1, 3])
def test_any_course_of_turns_forks_and_rewinds(name, size):
    model, random = model_of(name), np.random.default_rng(size)
    sessions = [model.session()]
    sessions[0].feed(prompts(*[5] * size))
    for turn in range(24):
        session = sessions[random.integers(len(sessions))]
        if turn % 4 == 1:
            sessions.append(session.fork())
        elif turn % 4 == 3:
            session.rewind(random.integers(1, max(map(len, session.tokens)) + 1))
        else:
            ids = prompts(*random.choice([1, 2, 60], size))
            session.generate(ids, random.integers(12), stop_tokens=[3, 4, 5], top_k=9, seed=turn)
        assert_logits_follow(model, session)


def test_a_window_bounds_its_cache():
    session = (model := model_of("attention")).session()
    session.generate(prompts(10), 680)
    ((_, state),) = session._batch._groups
    whole, windowed = (each.held for each in state._caches)
    assert whole == 689 and 70 <= windowed < 70 + 64 + 9
    assert_logits_follow(model, session)


def test_an_encoder_and_its_keys_are_computed_once():
    model, source = model_of("translator"), np.array(prompts(70) * 2)
    real, seen = np.arange(70) < [[70], [9]], []
    new = model.generate([[0]], 70, inputs={"source": source, "real": real}, **recording(seen))
    for row, length in enumerate([70, 9]):
        given = {"source": source[:1, :length], "real": real[:1, :length]}
        expected = whole_logits(model, [0, *new[row, :-1]], **given)
        assert_close(np.stack(seen, 1)[row], expected)
    step = model._decoder.model.step
    assert not [key for key in step.program.weights if "encoder" in key or "k_proj" in key]
    assert len(step.context.outputs) == 2
    session = model.session({"source": source, "real": real})
    assert session.generate([[0, new[0, 0]], [0]], 3).tolist() == [[*new[0, 1:4]], [*new[1, :3]]]
    session.rewind(1)
    assert session.fork().generate(None, 4).tolist() == new[:, :4].tolist()
    with pytest.raises(sw.ShapewrightError, match="source cannot change"):
        session.generate([[0]], inputs={"source": source})


@pytest.mark.parametrize("name", [costly("attention"), "recurrent"])
def test_a_fixed_batch_takes_prompts_of_different_lengths(name):
    rows = prompts(2, 5)
    assert (
        model_of(name, B=2).generate(rows, 4).tolist() == model_of(name).generate(rows, 4).tolist()
    )


def test_a_session_outlives_mistakes_and_interruptions(monkeypatch):
    session = (model := model_of("recurrent")).session()
    with pytest.raises(sw.ShapewrightError, match="nothing to continue"):
        session.generate()
    stream = session.stream(prompts(4), 5)
    next(stream)
    for ids, words in ([[29]], "outside the table"), ([[1], [2]], "continue 1 sequence"):
        with pytest.raises(sw.ShapewrightError, match=words):
            session.generate(ids)
    with pytest.raises(sw.ShapewrightError, match="length must be an integer"):
        session.rewind(6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        run = NativeSequences._run
        patch.setattr(NativeSequences, "_run", lambda *x: (run(*x), _interrupt()))
        session.feed([[1]])
    assert len(*session.tokens) == 6
    assert_logits_follow(model, session)
    with pytest.raises(sw.ShapewrightError, match="moved on"):
        next(stream)


def _interrupt():
    raise KeyboardInterrupt
