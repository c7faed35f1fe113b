import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support.cli import run
from support.extent import costly
from support.tokenizers import byte_tokenizer

import shapewright as sw
from shapewright.cli import samples
from shapewright.cli.models import notes_on
from shapewright.data import Preparation
from shapewright.weights import load_state

MLP = 'input([B, 48])\nlinear(64, name="a")\nrelu()\nlinear(48, name="b")'
X = np.random.default_rng(0).standard_normal((9, 48), np.float32)
QUICKLY = "--seconds", 0


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def write(source):
    Path("net.hndl").write_text(source)
    save_file(load_state(sw.resolve(source), seed=0), "weights.safetensors")
    return "net.hndl", "--weights", "weights.safetensors"


def test_it_reports_and_saves_what_run_then_takes():
    net = write(MLP)
    done = run("quantize", *net, "--data", "x.npy", "-o", "small.safetensors", *QUICKLY)
    exact = sw.compile(sw.resolve(MLP), "weights.safetensors")(X)
    close = sw.load("small.safetensors")(X)
    error = np.linalg.norm(close - exact) / np.linalg.norm(exact)
    assert done.status == 0
    assert f"{error:.4f}  on the samples" in done.out
    assert all(words in done.out for words in ("MiB", "ms per call", "lost in nodes.n_a.weight"))
    for words in ["small.safetensors"], [*net, "--quantize", "int8"]:
        assert run("run", *words, "x.npy", "-o", "y.npy").status == 0
        np.testing.assert_allclose(np.load("y.npy"), close, atol=1e-6)
    assert "int8 contract" in run("bench", *net, "--quantize", "int8", *QUICKLY).out
    assert "quantised already" in run("quantize", "small.safetensors", *QUICKLY).err


def test_an_onnx_file_with_a_fixed_batch_takes_its_samples_in_turn():
    sw.export(sw.resolve(MLP).bind(B=2), "net.onnx", seed=0)
    done = run("quantize", "net.onnx", "--data", "x.npy", "--keep", "*_b*", "--json", *QUICKLY)
    figures = json.loads(done.out)
    assert figures["calibration_calls"] == 4
    assert 0 < figures["error"] < 0.02
    assert [each["form"] == "float" for each in figures["layers"]] == [False, True]


def test_a_folder_of_images_and_the_classes_of_the_checkpoint():
    net = write("input([1, 3, 8, 8])\nconv(48, kernel_size=4)\nglobal_avg_pool()\nlinear(2)")
    Path("config.json").write_text(json.dumps({"id2label": {"0": "tabby", "1": "terrier"}}))
    for number in range(3):
        Path("photos", str(number)).mkdir(parents=True)
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(f"photos/{number}/a.png")
    Path("photos/.DS_Store").write_text("")
    Path("elsewhere").mkdir()
    out = "elsewhere/small.safetensors"
    figures = json.loads(
        run("quantize", *net, "--data", "photos", "-o", out, "--json", *QUICKLY).out
    )
    assert figures["calibration_calls"] == 3
    assert figures["layers"][0]["form"].endswith("calibrated")
    assert "terrier" in run("run", out, "photos/0/a.png").out


@pytest.mark.parametrize("to", ["int8", costly("int4")])
def test_a_language_model(to, monkeypatch):
    net = write("input(ids=int64[B, T])\nembedding(ids, 256, 64)\nlinear(64)\ntanh()\nlinear(256)")
    byte_tokenizer().save("tokenizer.json")
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    Path("chat_template.jinja").write_text(template)
    Path("text.txt").write_bytes(b"\xef\xbb\xbfA line.\r\n\r\nAnother.\r\n")
    words = "--to", to, "-o", "small.safetensors", "--json", *QUICKLY
    assert (
        json.loads(run("quantize", *net, "--data", "text.txt", *words).out)["calibration_calls"]
        == 2
    )
    assert run("quantize", *net, *words).status == 0
    ids = sw.load("small.safetensors").generate([byte_tokenizer().encode("abc").ids], 5)[0]
    wanted = byte_tokenizer().decode(ids.tolist()) + "\n"
    assert run("generate", "small.safetensors", "abc", "-n", 5).out == wanted
    assert run("generate", *net, "abc", "-n", 5, "--quantize", to).out == wanted
    for words in ["small.safetensors"], [*net, "--quantize", to]:
        monkeypatch.setattr("sys.stdin", io.StringIO("abc\n"))
        assert run("chat", *words, "-n", 5).out == wanted


def test_samples_may_leave_out_an_optional_input():
    (feeds,) = samples.of_arrays(["x", "mask"], ["x.npy"], optional=["mask"])
    assert list(feeds) == ["x"]


def test_a_model_from_train_keeps_its_tokenizer():
    plan = sw.resolve(MLP)
    save_file(load_state(plan, seed=0), "model.safetensors", Preparation().to_metadata())
    assert not any("checkpoint" in key for key in notes_on(plan, "model.safetensors"))
    byte_tokenizer().save("tokenizer.json")
    assert str(Path("model.safetensors").resolve()) in notes_on(plan, "model.safetensors").values()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "small.onnx"], "must end in .safetensors"),
        (["-o", "weights.safetensors"], "cannot be undone"),
        (["--weights", ".", "-o", "weights.safetensors"], "cannot be undone"),
        (["-o", "none/small.safetensors"], "there is no folder none"),
        (["-o", "small.safetensors", "--data", "x" * 300 + ".npy"], "cannot read xxx"),
        (["--to", "int3"], "int3"),
        (["--data", "empty"], "has no samples"),
        (["--data", "none.npy"], "cannot read none.npy"),
    ],
)
def test_faults(words, message):
    Path("empty").mkdir()
    done = run("quantize", *write(MLP), *words)
    assert done.status
    assert message in done.err
