import json
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support.cli import run
from support.published import checkpoint
from support.tokenizers import byte_tokenizer

from shapewright import native, resolve
from shapewright.weights import load_state

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "fc.hndl": "input([B, 3])\nlinear(2, bias=False, name='fc')",
        "pair.hndl": "input(a=[B, 3], b=[B, 3])\noutput(d=..., r=...)\nd = a - b\nr = relu(a)",
        "colour.hndl": "input([B, 3, H, W])\nglobal_avg_pool()",
        "colours.txt": "red\r\ngreen\r\nblue\r\n",
        "broken.png": "not a picture",
        "broken.npy": "not an array",
    }.items():
        (tmp_path / name).write_text(text)
    save_file({"nodes.n_fc.weight": X}, "w.safetensors")
    np.save("x.npy", X)
    Image.new("RGB", (9, 5), (0, 255, 0)).save("green.png")
    return tmp_path


def test_arrays_are_joined_and_saved():
    np.save("odd.npy", np.asfortranarray(X.astype(">f4")))
    outcome = run("run", "fc.hndl", "--weights", "w.safetensors", "x.npy", "odd.npy", "-o", "y.npy")
    assert outcome == (0, "", "")
    np.testing.assert_array_equal(np.load("y.npy"), np.tile(X @ X.T, (2, 1)))


@pytest.mark.parametrize(
    ("top", "header"), [(0, "input,output_0,output_1"), (1, "input,prediction,probability")]
)
def test_no_samples_give_a_table_with_no_rows(folder, top, header):
    np.save("none.npy", X[:0])
    assert run("run", "fc.hndl", "none.npy", "--top", top, "-o", "p.csv").status == 0
    assert (folder / "p.csv").read_text() == f"{header}\n"


@pytest.mark.parametrize("words", [["x.npy", "b.npy"], ["b=b.npy", "x.npy"], ["both.npz"]])
def test_several_inputs_and_outputs(words):
    np.save("b.npy", 3 * X)
    np.savez("both.npz", b=3 * X, a=X, labels=[0, 1])
    assert run("run", "pair.hndl", *words, "-o", "y.npz").status == 0
    np.testing.assert_equal(dict(np.load("y.npz")), {"d": -2 * X, "r": X})


@pytest.mark.parametrize(
    ("rows", "symbols"), [([2], 0), ([2, 2], 0), ([2, 1], 1), ([0], 1), ([2] * 40 + [1], 1)]
)
def test_sizes_are_fixed_only_if_every_call_has_them(rows, symbols, monkeypatch):
    plans, compile_plan = [], native.compile
    monkeypatch.setattr(
        native, "compile", lambda plan, *a, **k: plans.append(plan) or compile_plan(plan, *a, **k)
    )
    for count in set(rows):
        np.save(f"{count}.npy", X[:count])
    files = [f"{count}.npy" for count in rows]
    assert run("run", "fc.hndl", "--weights", "w.safetensors", *files, "-o", "y.npy").status == 0
    assert [len(plan.symbols) for plan in plans] == [symbols]
    np.testing.assert_array_equal(np.load("y.npy"), np.concatenate([X[:n] @ X.T for n in rows]))


def test_json_and_plain_output():
    words = ["run", "fc.hndl", "--weights", "w.safetensors", "x.npy"]
    assert json.loads(run(*words, "--json").out) == [{"outputs": {"output": (X @ X.T).tolist()}}]
    assert run(*words).out.startswith("output: float32[2, 2]\n[[ 5. 14.]")


def test_random_weights_are_announced():
    assert "the weights are random" in run("run", "fc.hndl", "x.npy").err


def test_classes_by_name():
    Image.new("RGB", (4, 4), (200, 0, 0)).save("red.jpg")
    words = ["green.png", "red.jpg", "--labels", "colours.txt", "--top", 1]
    lines = run("run", "colour.hndl", *words).out.splitlines()
    assert lines[:3] == ["green.png:", "100.0%  green (1)", "red.jpg:"]
    assert lines[3].endswith("red (0)")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("fc.hndl wide.npy", "[2, 4]"),
        ("fc.hndl double.npy", "must be float32, not float64"),
        ("fc.hndl objects.npy", "not a sound .npy file"),
        ("fc.hndl broken.npy", "not a sound .npy file"),
        ("fc.hndl damaged.npz", "cannot read damaged.npz"),
        ("lenet green.png", "write zoo:lenet"),
        ("fc.hndl nowhere.npy", "cannot read nowhere.npy"),
        ("fc.hndl green.png", "neither an image nor text"),
        ("fc.hndl x.npy --weights green.png", "green.png is not a checkpoint"),
        ("fc.hndl x.npy -o y.txt", "takes a .npy, .npz, .csv or .tsv"),
        ("fc.hndl x.npy -o nowhere/y.npy", "there is no folder"),
        ("fc.hndl x.npy --labels colours.txt", "has 3 names"),
        ("pair.hndl x.npy", "takes a and b, and got 1"),
        ("pair.hndl x.npy x.npy -o y.npy", "write -o y.npz"),
        ("colour.hndl broken.png", "broken.png is not an image"),
        ("colour.hndl cut.png", "cannot read the image cut.png"),
        ("colour.hndl .", "it is a folder"),
        ("colour.hndl nowhere.png", "there is no such file"),
        ("zoo:lenet green.png --weights w.safetensors", "10 missing and 1 unexpected"),
        ("zoo:minilm hello", "needs a tokenizer.json"),
        ("w.safetensors x.npy", "holds weights, but no network"),
    ],
)
def test_mistakes(words, said, folder):
    np.save("wide.npy", np.zeros((2, 4), np.float32))
    np.save("double.npy", X.astype(float))
    np.save("objects.npy", np.array([{}]))
    np.savez_compressed("damaged.npz", x=X)
    with (folder / "damaged.npz").open("r+b") as file:
        file.seek(55)
        file.write(b"\xff" * 20)
    (folder / "cut.png").write_bytes((folder / "green.png").read_bytes()[:48])
    status, out, err = run("run", *words.split())
    assert (status, out) == (1, "")
    assert said in err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert 'pip install "pillow>=' in run("run", "colour.hndl", "green.png").err


@pytest.mark.parametrize(
    ("ending", "words", "shown"),
    [
        ("linear(384)", [], "outputs"),
        ("linear(384)", ["--top", 2], "top"),
        ("linear(384)\nsoftmax()", [], "top"),
    ],
)
def test_features_are_not_taken_for_classes(ending, words, shown, folder):
    (folder / "net.hndl").write_text(f"input([B, 3, H, W])\nglobal_avg_pool()\n{ending}")
    (entry,) = json.loads(run("run", "net.hndl", "green.png", "--json", *words).out)
    assert list(entry) == ["input", shown]


@pytest.mark.parametrize(("width", "shown"), [(384, "outputs"), (260, "top")])
def test_features_are_not_taken_for_tokens(width, shown, folder):
    source = f"input(ids=int64[B, T])\nembedding(ids, 260, 4)\nlinear({width})"
    (folder / "net.hndl").write_text(source)
    save_file(load_state(resolve(source), seed=0), "w.safetensors")
    byte_tokenizer().save("tokenizer.json")
    (entry,) = json.loads(run("run", "net.hndl", "hi", "--json", "--weights", ".").out)
    assert list(entry) == ["input", shown]


def test_malformed_image_settings(folder):
    (folder / "config.json").write_text('{"pretrained_cfg": {"input_size": 3}}')
    assert "malformed" in run("run", "colour.hndl", "green.png", "--weights", ".").err


def test_texts_of_mixed_lengths(folder):
    (folder / "text.txt").write_text("A kitten is sitting on the old carpet.\n", "utf-16")
    texts = ["The cat sat on the mat.", "text.txt", "Rates rose."]
    assert (
        run("run", "zoo:minilm", "--weights", checkpoint("minilm"), *texts, "-o", "e.npy")[0] == 0
    )
    cat, kitten, rates = np.load("e.npy")
    assert cat @ kitten > cat @ rates + 0.3
