"""The scripts in `examples/` follow their twins in plain PyTorch, and learn."""

import re
import runpy
import sys
from functools import partial

import numpy as np
import pytest
from PIL import Image
from support.cli import run
from support.extent import costly
from support.manual import DOCS
from support.published import checkpoint

from benchmarks import examples
from benchmarks.twins import TWINS
from benchmarks.workloads import EXAMPLES

PUBLISHED = {"finetune": "resnet18", "lora": "distilgpt2"}


@pytest.mark.parametrize("name", [costly(name) if name in PUBLISHED else name for name in TWINS])
def test_twenty_steps_follow_pytorch(name, tmp_path):
    if name in PUBLISHED:
        checkpoint(PUBLISHED[name])
    trainer, batches = examples.trainer_of(name, 1), examples.first_batches(name, 20, tmp_path)
    twin = examples.twin_of(name, examples.state_of(trainer))
    step = partial(twin.step, twin.optimizers())
    ours = [trainer.step(*batch) for batch in batches]
    theirs = [step(*examples.tensors_of(batch)) for batch in batches]
    np.testing.assert_allclose(ours[:2], theirs[:2], rtol=2e-5)
    # Behind a ReLU, rounding can switch a gradient on or off, and Adam makes a full step of it.
    # PyTorch's GAN in float32 drifts as far from its own in float64.
    np.testing.assert_allclose(ours, theirs, rtol={"gan": 1e-2, "finetune": 1e-3}.get(name, 1e-4))


@pytest.mark.parametrize("name", TWINS)
def test_each_has_a_page(name):
    assert f'--8<-- "examples/{name}.py"' in (DOCS / "examples" / f"{name}.md").read_text("utf-8")


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """Runs one, and gives what it printed and the losses in that."""

    def run_script(name, *words):
        if name in PUBLISHED:
            checkpoint(PUBLISHED[name])
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        printed = capsys.readouterr().out
        return printed, list(map(float, re.findall(r"loss (\S+)", printed)))

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    return run_script


@pytest.mark.parametrize(("name", "steps"), [costly("contrastive", 300), costly("swin", 1000)])
def test_digits_are_told_apart(script, name, steps):
    printed, _ = script(name, "--steps", steps)
    assert float(re.search(r"([\d.]+)% of", printed)[1]) > 80


@pytest.mark.parametrize(
    ("name", "steps"), [("vae", 200), costly("gan", 300), costly("diffusion", 400)]
)
def test_new_pictures_have_their_ink_where_digits_do(script, name, steps):
    script(name, "--steps", steps)
    side = examples.example(name).SIDE
    ink = 1 - np.asarray(Image.open(f"{name}.png")).reshape(8, side, 8, side) / 255
    digits, _ = examples.example("common").digits(side)
    assert np.corrcoef(ink.mean((0, 2)).ravel(), digits.mean(0).ravel())[0, 1] > 0.9
    assert ink.std((0, 2)).mean() > digits.std(0).mean() / 3


@pytest.mark.parametrize(
    ("name", "steps", "share"), [costly("char_gpt", 200, 0.5), costly("lora", 10, 0.95)]
)
def test_a_text_is_learnt_and_continued(script, name, steps, share):
    printed, losses = script(name, "--steps", steps)
    assert np.mean(losses[-3:]) < share * losses[0]
    assert re.search(r"^['\"]?The .{20}", printed, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("steps", [costly(40)])
def test_a_finetuned_model_names_held_out_pictures(script, steps, tmp_path):
    script("digits/pictures", "digits")
    script("finetune", "--folder", "digits/train", "--steps", steps)
    pictures = sorted(tmp_path.glob("digits/test/*/*.png"))[::12]
    named = re.findall(r"% +(\w+) ", run("run", "finetuned.safetensors", *pictures, "--top", 1).out)
    assert np.mean([a == b.parent.name for a, b in zip(named, pictures, strict=True)]) > 0.5
