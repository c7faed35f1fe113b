"""`train` from earlier weights, on pictures and on text, and when it stops."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from support.cli import run
from support.training_runs import contents, succeed, write_fruit

import shapewright as sw
from shapewright.cli.results import label_names
from shapewright.cli.training.learning import Learner
from shapewright.data import Preparation, streams
from shapewright.data.dataset import prepare
from shapewright.data.images import Recipe
from shapewright.data.sources import Reading, open_source
from shapewright.data.tokenizer import Tokenizer

MODEL = "runs/net/model.safetensors"
SEER = """
input([B, 3, 4, 4])
output([B, 5])
tanh(linear(flatten(), 8, name="body"))
linear(name="head")
"""
SPEAKER = """
embedding(VOCABULARY, 16)
h = pos_embed(8)
h + attention(2, causal=True)
linear()
"""


def write_pictures(folder, names):
    """Each class is bright in one channel. Returns the words that train on them."""
    draw = np.random.default_rng(0)
    for channel, name in enumerate(names):
        Path(folder, name).mkdir(parents=True)
        for number in range(8):
            pixels = draw.integers(80, size=(6, 6, 3)) + 150 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{name}/{number}.png")
    Path("net.hndl").write_text(SEER)
    options = "--lr", "0.05", "--batch-size", "4", "--validation", "0.25", "--threads", "1"
    return ["train", "net.hndl", "--data", folder, *options]


@pytest.mark.parametrize(
    ("options", "count", "rank"),
    [
        (["--freeze", "body"], "27 of 419", 0),
        (["--lora", "body", "--lora-rank", 2], "139 of 531", 2),
    ],
)
def test_a_new_head_on_earlier_weights(options, count, rank):
    earlier = Preparation(image=Recipe((4, 4), mean=(0.1,) * 3, std=(0.7,) * 3))
    sw.compile(sw.resolve(SEER), seed=1).save("base.safetensors", earlier.to_metadata())
    words = [*write_pictures("d", ["red", "green", "blue"]), "--weights", "base.safetensors"]
    assert "--fresh head" in run(*words).err
    words += ["--fresh", "head", *options]
    assert f"Trainable: {count} parameters" in succeed(*words).err
    assert Preparation.of(MODEL).image == earlier.image.fitted((4, 4))
    succeed("run", MODEL, "d/green/0.png", "d/red/0.png", "-o", "p.csv")
    assert "d/green/0.png,green,0." in Path("p.csv").read_text()
    before, after = (load_file(p)["nodes.n_body.weight"] for p in ("base.safetensors", MODEL))
    assert np.linalg.matrix_rank(after - before, 1e-4) == rank
    assert "--freeze (then" in run(*words, "--freeze", "head", "--resume").err


def test_pictures_of_any_shape_share_a_batch_though_the_checkpoint_does_not_crop():
    words = write_pictures("d", ["red", "green"])
    Image.new("RGB", (12, 6)).save("d/red/wide.png")
    text = "input([B, 3, H, W])\noutput([B, 2])\nglobal_avg_pool()\nlinear()"
    Path("net.hndl").write_text(text)
    earlier = Preparation(image=Recipe((4, 4), keeps_aspect=True))
    sw.compile(sw.resolve(text), seed=1).save("base.safetensors", earlier.to_metadata())
    succeed(*words, "--weights", "base.safetensors", "--epochs", "1")
    assert Preparation.of(MODEL).image.crop == (4, 4)


def test_only_pictures_need_a_processor_that_is_supported():
    words = [*write_pictures("d", ["red", "green"])[:2], "--weights", "w.safetensors", "--data"]
    save_file(sw.weights.load_state(sw.resolve(SEER), seed=0), "w.safetensors")
    Path("preprocessor_config.json").write_text('{"image_processor_type": "DonutImageProcessor"}')
    assert "give the arrays in a .npy or .npz file" in run(*words, "d").err
    np.savez("d.npz", x=np.ones((4, 3, 9, 9)), y=np.arange(4))
    assert "[4, 3, 9, 9] does not fit" in run(*words, "d.npz").err  # It gets as far as the arrays.


def test_augmented_pictures_resume_and_stream_to_the_same_bits(monkeypatch):
    words = [*write_pictures("d", ["red", "green", "blue"]), "--epochs", "3"]
    succeed(*words, "-o", "plain")
    words += ["--augment", "flip,crop", "--augment", "color"]
    succeed(*words, "-o", "whole")
    assert contents("whole")["model.safetensors"] != contents("plain")["model.safetensors"]

    def crashing(self, epoch, batch, step=Learner.step):
        if (epoch, batch) == (1, 2):
            raise sw.ShapewrightError("E_RUNTIME", "a crash")
        return step(self, epoch, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", crashing)
        assert run(*words, "--checkpoint-seconds", "0").status == 1
    monkeypatch.setattr(streams, "MAX_HELD_BYTES", 0)
    assert "Resuming after step 7 of 15" in succeed(*words, "--resume").err
    assert contents("runs/net") == contents("whole")


def test_the_best_model_is_kept_and_patience_ends():
    words = [*write_fruit(32), "--lr", "0.03", "--validation-data", "other.csv", "--json"]
    Path("other.csv").write_text(Path("fruit.csv").read_text().replace("th,fig", "th,pear", 2))
    report = json.loads(succeed(*words, "--epochs", "500", "--patience", "3").out)
    losses = np.loadtxt("runs/net/metrics.csv", delimiter=",", skiprows=1)[:, 4]
    assert 1 < report["best_epoch"] == losses.argmin() + 1 == report["epoch"] - 3
    succeed(*words, "--epochs", report["best_epoch"], "-o", "short")
    assert Path(report["best_model"]).read_bytes() == contents("short")["model.safetensors"]
    stopped = contents("runs/net")
    assert "Stopped early" in succeed(*words, "--epochs", "500", "--patience", "3", "--resume").err
    assert contents("runs/net") == stopped


def train_speaker(vocabulary, text, *options):
    Path("net.hndl").write_text(SPEAKER.replace("VOCABULARY", str(vocabulary)))
    Path("book.txt").write_text(text * 200, "utf-8")
    words = "--lr", "0.03", "--batch-size", "8", "--epochs", "3", "--threads", "1"
    return run("train", "net.hndl", "--data", "book.txt", *words, *options)


def test_a_language_model_of_bytes_generates():
    assert "in examples of 8" in train_speaker(256, "café\n").err
    assert succeed("generate", MODEL, "ca", "-n", "6").out == "fé\nca\n"
    text = "".join(map(chr, range(1, 0x800))) + "猫🙂"
    assert Tokenizer(MODEL).encode(text) == list(text.encode())
    assert "no context of 2000" in train_speaker(256, "a", "--context", 2000, "--overwrite").err
    assert "needs T <= 8" in train_speaker(256, "a", "--context", 9, "--overwrite").err


def test_a_language_model_takes_its_tokenizer_along():
    words = ["<unk>", "▁one", "▁two", "▁three"]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    model = {
        "type": "WordLevel",
        "vocab": {w: n for n, w in enumerate(words)},
        "unk_token": "<unk>",
    }
    Path("words").mkdir()
    Path("words/chat_template.jinja").write_text("{{ raise_exception('a chat') }}")
    pipeline = {"model": model, "pre_tokenizer": spaces, "decoder": spaces}
    Path("words/tokenizer.json").write_text(json.dumps(pipeline))
    assert train_speaker(4, "one two three ", "--tokenizer", "words").status == 0
    assert succeed("generate", MODEL, "two", "-n", "3").out == " three one two\n"
    again = train_speaker(4, "three two one ", "--weights", MODEL, "--overwrite")
    assert "has 601 tokens" in again.err
    assert succeed("generate", MODEL, "two", "-n", "2").out == " one three\n"


def test_a_published_classifier_keeps_its_classes_and_their_names():
    config = {"model_type": "resnet", "architectures": ["ResNetForImageClassification"]}
    config |= {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}
    Path("base").mkdir()
    Path("base/config.json").write_text(json.dumps(config | {"id2label": {0: "red", 1: "green"}}))
    plan = sw.resolve_checkpoint("base")
    save_file(sw.weights.load_state(plan, seed=0), "base/model.safetensors")
    _, _, *options = write_pictures("d", ["red", "green"])
    succeed("train", "base", *options, "--epochs", 1, "--freeze", "st*")
    assert label_names(plan, "runs/base/model.safetensors", None) == ["red", "green"]


@pytest.mark.parametrize(("is_causal", "length"), [(True, "T"), (True, 4), (False, "T")])
def test_a_language_model_that_sees_its_target_is_warned_of(is_causal, length, recwarn):
    Path("t.txt").write_text("abc" * 9)
    text = SPEAKER.replace("VOCABULARY", "256").replace("True", str(is_causal))
    plan = sw.resolve(
        text, input_shape=("B", length), input_dtype="int64", output_shape=("B", length, 256)
    )
    source = open_source(Path("t.txt"), Reading())
    prepare(source, plan, loss=None, held_out=0, seed=0, known=Preparation())
    assert any("learns to copy" in str(each.message) for each in recwarn) != is_causal
