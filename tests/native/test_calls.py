"""What a model takes from its caller, and what it gives back."""

import copy
import pickle

import numpy as np
import pytest
import torch

import shapewright as sw
from shapewright import native
from shapewright.ir import build
from shapewright.ir.nodes import DType, Op
from shapewright.ir.program import Program

PLAN = sw.resolve("linear(37)\ntanh()\nlinear(37)", input_shape=("B", 37))
X = np.random.default_rng(0).standard_normal((5, 37), np.float32)


@pytest.fixture(scope="module")
def model():
    return sw.compile(PLAN, seed=0, threads=2)


@pytest.fixture(scope="module")
def pair():
    source = "input(a=[B, 3], b=[B, 3])\noutput(s=..., d=...)\ns = a + b\nd = a - b"
    return sw.compile(sw.resolve(source))


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def strided(array):
    return array.repeat(2, axis=1)[:, ::2]


def lazily_negated(array):
    """A tensor with these values, whose memory holds their opposites."""
    return torch._neg_view(torch.tensor(-array))


def code_of(call, *arguments, **named):
    with pytest.raises(sw.ShapewrightError) as caught:
        call(*arguments, **named)
    return caught.value.code


@pytest.mark.parametrize(
    "disguise",
    [
        unaligned,
        strided,
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: pickle.loads(pickle.dumps(x)),
        np.ma.masked_array,
        np.ndarray.tolist,
        torch.tensor,
        lambda x: torch.tensor(x.T.copy()).T,
        lazily_negated,
        lambda x: (torch.tensor(x) * -1j).conj().imag,
    ],
)
def test_an_input_in_any_form(model, disguise):
    assert np.array_equal(model(disguise(X)), model(X))


@pytest.mark.parametrize(
    "wrong",
    [
        X[0],
        X[:, :36],
        X[None],
        X.astype(np.float64),
        X.astype(np.int32),
        X.astype(object),
        torch.tensor(X, requires_grad=True),
        torch.tensor(X, dtype=torch.bfloat16),
        torch.empty(5, 37, device="meta"),
        torch.tensor(X, dtype=torch.complex64).conj(),
        list(lazily_negated(X)),
        [[1.0], [1.0, 2.0]],
        {"x": {"x": X}},
        "x",
        None,
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_wrong_input(model, wrong):
    assert code_of(model, wrong) == "E_RUNTIME"


def test_inputs_by_position_and_name(pair):
    a, b = X[:, :3], X[:, 3:6]
    for result in pair(a, b), pair(a, b=b), pair(b=b, a=a):
        assert np.array_equal(result["d"], a - b)
    for arguments, named in [((a,), {}), ((a, b, b), {}), ((a,), {"a": a}), ((a, b), {"c": a})]:
        assert code_of(pair, *arguments, **named) == "E_BINDING"
    assert code_of(pair, a, b[:1]) == "E_RUNTIME"


def test_an_empty_batch(model):
    assert model(X[:0]).shape == (0, 37)
    assert model(X[:0], out=X[:0].copy()).shape == (0, 37)
    assert model.profile(X[:0]) == []


@pytest.mark.parametrize("disguise", [np.copy, unaligned, strided, np.asfortranarray])
def test_out_is_filled_and_returned(model, disguise):
    out = disguise(np.zeros_like(X))
    assert model(X, out=out) is out
    assert np.array_equal(out, model(X))


@pytest.mark.parametrize("shift", [0, 1, 37])
def test_out_may_overlap_the_input(shift):
    model = sw.compile(sw.resolve("transpose(1, 2)", input_shape=("B", 37, 37)))
    memory = np.arange(37 * 37 + shift, dtype=np.float32)
    x, out = (part.reshape(1, 37, 37) for part in (memory[: 37 * 37], memory[shift:]))
    expected = x.transpose(0, 2, 1).copy()
    assert np.array_equal(model(x, out=out), expected)


def test_outputs_may_replace_the_inputs(pair):
    a, b = X[:, :3].copy(), X[:, 3:6].copy()
    expected = [a + b, a - b]
    pair(a, b, out={"s": a, "d": b})
    assert np.array_equal([a, b], expected)


def test_lazily_negated_weights_and_targets(model):
    weights = model.state_dict()
    views = {key: lazily_negated(array) for key, array in weights.items()}
    assert np.array_equal(sw.compile(PLAN, views)(X), model(X))
    trainer = sw.Trainer(PLAN, "mse", weights=views)
    loss = trainer.evaluate(lazily_negated(X), lazily_negated(X)).loss
    assert loss == pytest.approx(((model(X) - X) ** 2).mean())


def test_a_wrong_out(model, pair):
    assert code_of(model, X, out=lazily_negated(X)) == "E_RUNTIME"
    read_only = np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape)
    for out in X[:4].copy(), X.astype(np.float64), X.astype(">f4"), read_only, [], {"y": X}:
        assert code_of(model, X, out=out) == "E_RUNTIME"
    a = X[:, :3].copy()
    assert code_of(pair, a, a, out=a) == code_of(pair, a, a, out={"s": a}) == "E_RUNTIME"


def test_a_result_is_the_callers_own(model):
    first = model(X)
    kept = first.copy()
    model(-X)
    assert np.array_equal(first, kept)
    assert not np.shares_memory(sw.compile(sw.resolve("identity()", input_shape=(5, 37)))(X), X)


def test_an_index_out_of_range_is_an_error_for_that_call_alone():
    model = sw.compile(sw.resolve("input(ids=int64[B, T])\nembedding(ids, 5, 4)"))
    for wrong in 5, -1, 2**32, 2**63 - 1, -(2**63):
        assert code_of(model, [[0, wrong]]) == "E_RUNTIME", wrong
        assert model([[4]]).shape == (1, 1, 4)


def test_any_byte_but_zero_is_true():
    model = sw.compile(sw.resolve("input(m=bool[B, 40])\ncast(m)"))
    mask = np.arange(0, 200, 5, dtype=np.uint8)[None]
    assert np.array_equal(model(mask.view(bool)), mask != 0)


def test_hints_tune_but_do_not_restrict(model):
    tuned = sw.compile(PLAN, seed=0, hints={"B": 256})
    np.testing.assert_allclose(tuned(X), model(X), atol=1e-5)
    assert tuned.compilations == 1
    for hints in {"T": 1}, {"B": 0}, {"B": 1.5}, {"B": True}, [256], "B":
        assert code_of(sw.compile, PLAN, hints=hints) == "E_ARGUMENT"


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 2.0}, {"threads": 10**6}, {"numerics": "quick"}]
)
def test_wrong_options(options):
    assert code_of(sw.compile, PLAN, **options) == "E_ARGUMENT"


def test_the_weights_are_the_models_own(model, tmp_path):
    weights = model.state_dict()
    tensors = {key: torch.tensor(array) for key, array in weights.items()}
    model.save(path := tmp_path / "model.safetensors")
    models = [model, *(sw.compile(PLAN, each) for each in (weights, tensors, path))]
    expected = model(X)
    for array in *weights.values(), *tensors.values():
        array[...] = 0
    path.write_bytes(bytes(path.stat().st_size))
    for each in models:
        assert np.array_equal(each(X), expected)
        assert all(array.any() for array in each.state_dict().values())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_model_can_be_copied_and_pickled(duplicate):
    model = sw.compile(PLAN, numerics="exact", hints={"B": 8})
    model.metadata["classes"] = "cat dog"
    twin = duplicate(model)
    assert np.array_equal(twin(X), model(X))
    assert twin.metadata == model.metadata and twin.metadata is not model.metadata


def test_no_name_reaches_the_text_for_llvm():
    source = (
        'input(marker_in=[MARKER, 4])\nmarker_v = linear(marker_in, 3, name="marker_n") # marker'
    )
    plan = sw.resolve(source).bind(MARKER=2)
    name = 'marker"\n}\ndefine void @f() {'
    x, w = build.input(name, DType.F32, (3,)), build.weight(name + "2", DType.F32, (3,))
    program = Program({name: x}, {name + "3": build.elementwise(Op.ADD, x, w)})
    for each in plan.lower(), program:
        assert "marker" not in native.listing(each, "llvm").lower()
    assert np.array_equal(
        native.run_program(program, {name: X[0, :3], name + "2": X[0, :3]})[name + "3"],
        2 * X[0, :3],
    )


def test_masked_elements_are_refused():
    plan = sw.resolve("relu()", input_shape=("B", 2))
    x = np.array([[1, 1e30]], np.float32)
    for call in sw.compile(plan), sw.jit(lambda x: x + 0):
        assert call(np.ma.masked_less(x, 0)).tolist() == x.tolist()
        with pytest.raises(sw.ShapewrightError, match="has masked elements"):
            call(np.ma.masked_greater(x, 1))
    with pytest.raises(sw.ShapewrightError, match="target has masked elements"):
        sw.Trainer(sw.resolve("input([B, 2])\nlinear(2)"), loss="mse").step(
            x, np.ma.masked_all_like(x)
        )
