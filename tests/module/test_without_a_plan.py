"""All that a model does, for a module that was built from the IR."""

import copy
import ctypes
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import modules
from support.backends import assert_close
from support.c_programs import needs_gcc
from support.cli import run
from support.onnx_runs import session_for

import shapewright as sw
from shapewright import dims, uir
from shapewright import tensor as t
from shapewright.ir.nodes import DType
from shapewright.module import Module, text
from shapewright.weights import files, read_checkpoint
from shapewright.weights.saved import FORMAT_KEY, MODULE_KEY, write_safetensors

# Every later release must open this file. Never write it again: add one for a new format.
SAMPLE = Path(__file__).parents[1] / "native" / "samples" / "format2.safetensors"
CLASSIFIER = modules.classifier()
WEIGHTS = modules.weights_for(CLASSIFIER)
X = np.random.default_rng(1).standard_normal((3, 2, 10), np.float32)
IDS = np.array([[3, 1, 4], [1, 5, 9]])


@pytest.fixture(scope="module")
def model():
    return sw.compile(CLASSIFIER, WEIGHTS, threads=1)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "net.safetensors", {"note": "é"})
    return tmp_path / "net.safetensors"


def assert_classifies(model):
    for x in X, X[:1, :, :4]:
        assert_close(model(x), modules.classify(WEIGHTS, x).numpy())
    for width, needs in (7, "the stem needs W % 2 == 0"), (2, "W >= 4"), (66, "W <= 64"):
        with pytest.raises(sw.ShapewrightError, match=needs):
            model(np.ones((1, 2, width), np.float32))
    assert model.compilations == 1


def test_it_runs_and_profiles(model):
    assert_classifies(model)
    assert np.array_equal(model(**{"input.1": X}), model(X))
    assert model(X[:0]).shape == (0, 3)
    assert sum(kernel.flops for kernel in model.profile(X, repeats=1)) >= 2 * 3 * 5 * 5 * 4
    assert "name=conv" in str(model)


def test_it_is_saved_and_loaded(model, saved):
    for _ in "cold", "warm":
        loaded = sw.load(saved, threads=1)
        assert_classifies(loaded)
        assert loaded(X).tobytes() == model(X).tobytes()
        assert (loaded.metadata, loaded.module.state) == ({"note": "é"}, CLASSIFIER.state)
    before = saved.read_bytes()
    loaded.save(saved)
    assert saved.read_bytes() == before


def test_a_model_with_a_plan_is_still_saved_in_format_1(tmp_path):
    sw.export(sw.resolve("relu()", input_shape=("B", 3)), tmp_path / "net.safetensors")
    texts = files.read_metadata(tmp_path / "net.safetensors")
    assert (texts[FORMAT_KEY], texts.keys()) == ("1", {FORMAT_KEY, files.PLAN_KEY})


def test_a_warm_start_neither_parses_nor_imports_the_compiler(saved, tmp_path):
    code = """if True:
        import sys, numpy as np, shapewright as sw
        sw.load(sys.argv[1])(np.ones((3, 2, 6), np.float32))
        print(*sys.modules)"""
    environment = os.environ | {"SHAPEWRIGHT_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", code, saved]
    cold, warm = (subprocess.check_output(command, env=environment, text=True) for _ in range(2))
    slow = {f"shapewright.{name}" for name in ("compiler", "ir.build", "ir.format", "solver")}
    slow |= {"llvmlite.binding"} if sys.platform == "linux" else set()
    assert slow <= set(cold.split())
    assert slow.isdisjoint(warm.split())
    assert "shapewright.plan" not in cold.split()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_it_is_copied_and_pickled(model, duplicate):
    assert_classifies(duplicate(model))


def test_it_generates_also_from_the_sample_of_format_2():
    module = modules.language_model()
    weights, ids = modules.weights_for(module), IDS
    for _ in range(10):
        ids = np.column_stack([ids, modules.predict(weights, ids)[:, -1].argmax(1)])
    for model in sw.compile(module, weights), sw.load(SAMPLE):
        assert_close(model(IDS), modules.predict(weights, IDS))
        assert model.generate(IDS, 10).tolist() == ids[:, 3:].tolist()
        assert model.stored_state["head"] is model.stored_state["wte"]
        with pytest.raises(sw.ShapewrightError, match="limit of 12 positions"):
            model.generate(IDS, 11)


def test_it_trains():
    classes = np.array([0, 2, 1])
    trainer = sw.Trainer(CLASSIFIER, optimizer=sw.SGD(0.1), weights=WEIGHTS, threads=1)
    weights = {key: torch.tensor(a, requires_grad=key != "head.b") for key, a in WEIGHTS.items()}
    loss = torch.nn.functional.cross_entropy(modules.classify(weights, X), torch.tensor(classes))
    loss.backward()
    assert trainer.step(X, classes) == pytest.approx(loss.item(), rel=1e-5)
    for key, array in pickle.loads(pickle.dumps(trainer)).model().state_dict().items():
        slope = weights[key].grad
        assert_close(array, WEIGHTS[key] - (0 if slope is None else 0.1 * slope.numpy()))


def test_it_is_exported_to_onnx(model, tmp_path):
    (path,) = sw.export(model, tmp_path / "net.onnx")
    assert_close(session_for(str(path)).run(["out"], {"input.1": X})[0], model(X))


@needs_gcc
def test_it_is_exported_to_c(saved, tmp_path):
    model = sw.load(saved)
    source, header, weights = sw.export(model, tmp_path / "net.c")
    assert "requires size_W % 2 == 0" in header.read_text("utf-8")
    flags = ["-shared", "-fPIC", "-pthread", "-Wno-psabi", "-lm", "-o", tmp_path / "net.so"]
    subprocess.run(["gcc", source, *flags], check=True)
    c, handle, y = ctypes.CDLL(str(tmp_path / "net.so")), ctypes.c_void_p(), np.empty((3, 3), "f4")
    assert c.net_open(os.fsencode(weights), 1, ctypes.byref(handle)) == 0

    def status_at(width):
        return c.net_run(handle, *map(ctypes.c_int64, (3, width)), X.ctypes, y.ctypes)

    assert [status_at(width) == 0 for width in (2, 7, 66, 10)] == [False, False, False, True]
    c.net_close(handle)
    assert_close(y, model(X))


def test_weights_keep_the_dtypes_that_they_are_declared_with(tmp_path):
    x = t.placeholder("x", (dims.symbol("B"), 2))
    weights = {
        "I8": np.int8([-3, 4]),
        "F16": np.float16([0.5, 1]),
        "F64": np.float64([8, 16]),
        "BF16": np.uint16([0x4200, 0x4280]),
    }
    terms = (modules.weight(key, 2, dtype=DType[key]).cast(DType.F32) for key in weights)
    # The output has the name of a weight, which ONNX does not allow.
    model = sw.compile(modules.module_of([x], {"I8": sum(terms, x)}), weights)
    model.save(tmp_path / "net.safetensors")
    loaded, zeros = sw.load(tmp_path / "net.safetensors"), np.zeros((1, 2), np.float32)
    session = session_for(str(sw.export(loaded, tmp_path / "net.onnx")[0]))
    assert loaded(zeros).tolist() == session.run(None, {"x": zeros})[0].tolist() == [[37.5, 85]]
    for key, array in loaded.state_dict().items():
        np.testing.assert_array_equal(array, weights[key], strict=True)


def test_inputs_keep_their_order_even_if_unused():
    b, a = (t.placeholder(name, (2,)) for name in "ba")
    module = pickle.loads(pickle.dumps(modules.module_of([b, a], {"y": -a})))
    assert list(module.signature.inputs) == ["b", "a"]


def test_an_output_that_an_empty_batch_leaves_undefined_is_refused():
    x = t.placeholder("x", (dims.symbol("B"), 2))
    with pytest.raises(sw.ShapewrightError, match="y cannot be computed from an empty batch"):
        sw.compile(modules.module_of([x], {"y": x.max(0)}))(np.ones((0, 2), np.float32))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (None, "cannot initialise"),
        ({"head.b": WEIGHTS["head.b"]}, r"missing: /stem/w \[5, 2, 2\]"),
        (WEIGHTS | {"more": X}, "unexpected: more"),
        (WEIGHTS | {"head.b": X[0, 0]}, r"head.b must be float32\[3\], not float32\[10\]"),
        (WEIGHTS | {"head.b": IDS[0]}, r"not int64\[3\]"),
    ],
)
def test_weights_that_do_not_fit_are_refused(weights, message):
    with pytest.raises(sw.ShapewrightError, match=f"(?s)E_WEIGHTS.*{message}"):
        sw.compile(CLASSIFIER, weights)


def test_what_needs_a_plan_says_so(model, saved, tmp_path):
    for action in lambda: model.plan, lambda: sw.export(model, tmp_path / "net.py"):
        with pytest.raises(sw.ShapewrightError, match=r"E_UNSUPPORTED.*has no plan"):
            action()
    status, _, err = run("mermaid", saved)
    assert status and "has no plan" in err


def test_a_program_with_memory_is_no_model(tmp_path):
    module = Module.of(uir.parse("%a = buffer 2 dtype=f32 slot=0"))
    for action in sw.compile, sw.Trainer, lambda each: sw.export(each, tmp_path / "net.onnx"):
        with pytest.raises(sw.ShapewrightError, match="no buffers"):
            action(module)


def with_checksum(fields):
    del fields["sha256"]
    return fields | {"sha256": text._checksum(fields)}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: f | {"guards": {}}, "E_INTEGRITY"),
        (lambda f: f | {"version": 2}, "E_STATE_VERSION"),
        (lambda f: [f], "E_SCHEMA.*no version"),
        (lambda f: f | {"more": 1}, "E_SCHEMA.*also has 'more'"),
        (lambda f: f | {"frozen": [[]]}, "E_SCHEMA.*frozen must be a list of text"),
        (lambda f: with_checksum(f | {"inputs": []}), "E_SCHEMA.*inputs"),
        (lambda f: with_checksum(f | {"guards": {"s1 is 2": ""}}), "E_SCHEMA"),
        (lambda f: with_checksum(f | {"ties": {"a": "b"}}), "no weight 'b'"),
        (lambda f: with_checksum(f | {"program": "%a = nothing"}), "no op nothing"),
    ],
)
def test_a_faulty_file_is_refused_even_after_the_sound_one_was_cached(saved, damage, message):
    sw.load(saved)
    tensors, texts = read_checkpoint(saved), files.read_metadata(saved)
    texts[MODULE_KEY] = json.dumps(damage(json.loads(texts[MODULE_KEY])))
    with saved.open("wb") as file:
        write_safetensors(file, tensors, texts)
    with pytest.raises(sw.ShapewrightError, match=message):
        sw.load(saved)


@pytest.mark.parametrize("operator", sw.Registry.builtins().operators, ids=lambda op: op.alias)
def test_the_text_holds_every_operator(operator):
    if operator.forward is None:
        pytest.skip("it has no IR")
    example = operator.examples[0]
    shapes = {key: getattr(example, key) for key in ("input_shape", "output_shape", "input_dtype")}
    plan = sw.resolve(example.source, **shapes)
    module = Module.of(plan.lower(), plan.signature.guards)
    read = text.from_json(text.to_json(module))
    assert (read.state, read.signature.ranges) == (module.state, plan.signature.ranges)
    assert text.to_json(read) == text.to_json(module)
