"""`Model.save` and `sw.load`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.cli import run

import shapewright as sw
from shapewright.weights import files, read_checkpoint
from shapewright.weights.saved import FORMAT_KEY, write_safetensors

# Every later release must open this file. Never write it again: add one for a new format.
SAMPLE = Path(__file__).parent / "samples" / "format1.safetensors"
X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 2, 4)


@pytest.fixture(scope="module")
def model():
    source = "conv1d(3, kernel_size=2, stride=2)\nbatch_norm()\nx = relu()"
    return sw.compile(sw.resolve(source, input_shape=("B", 2, "T")), seed=0, threads=1)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "net.safetensors", {"classes": 'é "\n'})
    return tmp_path / "net.safetensors"


def rewrite(path, tensors=None, **texts):
    tensors = read_checkpoint(path) | (tensors or {})
    metadata = files.read_metadata(path) | texts
    with path.open("wb") as file:
        write_safetensors(file, tensors, metadata)


def test_the_sample_of_format_1_opens():
    ids = np.array([[0, 3, 4], [2, 2, 1]])
    table = (np.arange(20).reshape(5, 4) * 7 % 11 - 5) / 4
    centred = table[ids] - table[ids].mean(-1, keepdims=True)
    wanted = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) @ table.T + np.arange(5)
    loaded = sw.load(SAMPLE)
    np.testing.assert_allclose(loaded(ids), wanted, atol=1e-5)
    assert loaded.metadata == {"note": "a sample of format 1"}


def test_a_tie_is_stored_once_and_bfloat16_is_kept(tmp_path):
    sw.load(SAMPLE).save(tmp_path / "again.safetensors")
    tensors = read_checkpoint(tmp_path / "again.safetensors")
    assert [(a.dtype, a.shape) for a in tensors.values() if a.ndim == 2] == [(np.uint16, (5, 4))]


def test_loading_gives_the_same_plan_state_metadata_and_bits(model, saved):
    for _ in "cold", "warm":
        loaded = sw.load(saved, threads=1)
        assert loaded(X).tobytes() == model(X).tobytes()
        assert (loaded.plan, loaded.metadata) == (model.plan, {"classes": 'é "\n'})
        for other in loaded.state_dict(), safetensors.numpy.load_file(saved):
            assert other.keys() == model.plan.state.keys()
            for key, array in model.state_dict().items():
                np.testing.assert_array_equal(other[key], array, strict=True)
    assert loaded.state_dict()["nodes.n_n1.num_batches_tracked"].dtype == np.int64


def test_a_model_can_be_saved_over_the_file_that_it_is_mapped_from(model, saved, monkeypatch):
    monkeypatch.setattr(files, "MIN_MAPPED_BYTES", 0)
    saved.chmod(0o640)
    mode = saved.stat().st_mode
    loaded = sw.load(saved)
    loaded.save(saved, {"longer": "x" * 9999})
    sw.export(model.plan, saved, seed=5)
    np.testing.assert_equal(loaded.state_dict(), model.state_dict())
    assert (saved.stat().st_mode, list(saved.parent.iterdir())) == (mode, [saved])


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(sw.ShapewrightError, match=r"E_FILE.*No space left"):
        model.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


@pytest.mark.parametrize(
    ("name", "metadata", "message"),
    [
        ("net.onnx", None, "must end in .safetensors"),
        ("none/net.safetensors", None, "cannot write"),
        ("net.safetensors", {"classes": [1]}, "strings to strings"),
        ("net.safetensors", {FORMAT_KEY: "2"}, "the format's own"),
    ],
)
def test_a_faulty_save_is_refused(model, tmp_path, name, metadata, message):
    with pytest.raises(sw.ShapewrightError, match=message):
        model.save(tmp_path / name, metadata)


def test_saving_into_the_home_of_an_unknown_user_is_refused(model):
    with pytest.raises(sw.ShapewrightError, match="cannot write"):
        model.save("~no_such_user/net.safetensors")


def changed_plan(path):
    text = files.read_metadata(path)[files.PLAN_KEY]
    rewrite(path, **{files.PLAN_KEY: json.dumps(json.loads(text) | {"dtype": "float64"})})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:-1]), "E_FILE.*truncated"),
        (lambda p: p.write_bytes(p.read_bytes()[:99]), "E_FILE.*truncated"),
        (lambda p: p.write_bytes(b""), "E_FILE.*not a saved model"),
        (lambda p: p.write_bytes(b"PK" + bytes(99)), "E_FILE.*not a saved model"),
        (lambda p: safetensors.numpy.save_file({"w": X}, p), "E_FILE.*weights, but no network"),
        (lambda p: p.unlink(), "E_FILE.*no such file"),
        (lambda p: rewrite(p, **{FORMAT_KEY: "3"}), "E_STATE_VERSION.*version '3'"),
        (lambda p: rewrite(p, {"nodes.n_n0.bias": X}), "E_WEIGHTS"),
        (changed_plan, "E_INTEGRITY"),
    ],
)
def test_a_faulty_file_is_refused_even_after_the_sound_one_was_cached(saved, damage, message):
    sw.load(saved)
    damage(saved)
    with pytest.raises(sw.ShapewrightError, match=message):
        sw.load(saved)


def test_tensors_that_need_converting_are_converted_at_every_load(saved):
    rewrite(saved, {"nodes.n_n0.bias": np.array([9, 9, 9], np.float16)})
    for _ in "cold", "warm":
        assert sw.load(saved)(X).min() > 5


def test_a_warm_start_neither_reads_the_plan_nor_imports_the_compiler(saved, tmp_path):
    code = """if True:
        import sys, numpy as np, shapewright as sw
        model = sw.load(sys.argv[1])
        model(np.ones((3, 2, 6), np.float32))
        print(*sys.modules)
        try:
            model(np.ones((3, 2, 1), np.float32))
        except sw.ShapewrightError as error:
            sys.exit("needs T >= 2" not in str(error))
        sys.exit(1)"""
    environment = os.environ | {"SHAPEWRIGHT_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", code, saved]
    cold, warm = (subprocess.check_output(command, env=environment, text=True) for _ in range(2))
    slow = {f"shapewright.{n}" for n in ("compiler", "ir.build", "operators", "plan", "solver")}
    assert slow <= set(cold.split())
    assert slow.isdisjoint(warm.split())


@pytest.mark.parametrize(
    "command", ["inspect", "check", "mermaid", "draw", "lower", "bench", "run"]
)
def test_a_saved_model_is_a_net_for_every_command(command, saved, tmp_path):
    np.save(tmp_path / "x.npy", X)
    words = {"run": [tmp_path / "x.npy"], "draw": ["-o", tmp_path / "net.svg"]}
    status, _, err = run(command, saved, *words.get(command, []))
    assert status == 0, err
    assert "random" not in err
