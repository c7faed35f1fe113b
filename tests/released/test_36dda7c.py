"""What commit 36dda7c stored still opens, and gives the results that it gave then.

Never write the files again. A later release gets a folder of its own.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.cli import run
from support.extent import costly

import shapewright as sw

FOLDER = Path(__file__).with_name("36dda7c")
EXPECTED = dict(np.load(FOLDER / "expected.npz"))
each_network = pytest.mark.parametrize("name", ["pictures", "words"])


def assert_as_released(actual, expected):
    """Other CPUs, and other schedules, round differently."""
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@each_network
def test_a_definition_resolves_to_the_stored_plan(name):
    stored = (FOLDER / f"{name}.plan.json").read_text("utf-8")
    plan = sw.resolve_file(FOLDER / f"{name}.hndl")
    assert plan.semantic_digest == json.loads(stored)["semantic_digest"]
    assert plan == sw.Plan.from_json(stored) == sw.load(FOLDER / f"{name}.safetensors").plan


@each_network
def test_a_saved_model(name):
    for _ in "cold", "warm":
        model = sw.load(FOLDER / f"{name}.safetensors")
        assert_as_released(model(EXPECTED[f"{name}_x"]), EXPECTED[f"{name}_y"])
        assert model.metadata == {"note": "kept"}


@each_network
def test_plan_json_with_a_saved_model_as_weights(name):
    plan = sw.Plan.from_json((FOLDER / f"{name}.plan.json").read_bytes())
    module = sw.torch.build(plan, weights=FOLDER / f"{name}.safetensors").eval()
    y = module(torch.from_numpy(EXPECTED[f"{name}_x"])).detach()
    assert_as_released(y, EXPECTED[f"{name}_y"])


def test_generation():
    tokens = sw.load(FOLDER / "words.safetensors").generate(EXPECTED["words_x"], 5)
    assert tokens.tolist() == EXPECTED["words_generated"].tolist()


def test_a_pickled_model():
    model = pickle.loads((FOLDER / "pictures.pickle").read_bytes())
    assert_as_released(model(EXPECTED["pictures_x"]), EXPECTED["pictures_y"])
    assert model.metadata == {"note": "pickled"}
    assert model.plan == sw.resolve_file(FOLDER / "pictures.hndl")
    with pytest.raises(sw.ShapewrightError, match="needs H >= 4"):
        model(EXPECTED["pictures_x"][:, :, :3])


def test_a_trainers_snapshot():
    snapshot = dict(np.load(FOLDER / "snapshot.npz"))
    trainer = sw.Trainer(sw.resolve_file(FOLDER / "pictures.hndl"))
    trainer.restore(snapshot)
    np.testing.assert_equal(trainer.snapshot(), snapshot)
    losses = [trainer.step(EXPECTED["pictures_x"], [1, 3]) for _ in range(2)]
    assert_as_released(losses, EXPECTED["snapshot_losses"])


@pytest.mark.parametrize("steps", [0, costly(3)])
def test_a_pickled_sequence_model_trains_on_with_its_optimizer(steps):
    """It has attention with dropout, experts and a GRU, and its optimizer is SGD with momentum."""
    stored = pickle.loads((FOLDER / "sequence.pickle").read_bytes())
    model, x = stored["model"], stored["x"]
    assert_as_released(model.plan.apply(model.state_dict(), x), stored["y"])
    trainer = sw.Trainer(model.plan, optimizer=stored["optimizer"], clip_norm=0.5)
    trainer.restore(stored["snapshot"])
    np.testing.assert_equal(trainer.snapshot(), stored["snapshot"])
    losses = [trainer.step(x, stored["target"]) for _ in range(steps)]
    assert_as_released(losses, stored["losses"][:steps])


def test_a_subclass_may_set_a_trainers_plan():
    class Logging(sw.Trainer):
        def __init__(self, plan):
            super().__init__(plan)
            self.plan = plan

    plan = sw.resolve_file(FOLDER / "pictures.hndl")
    assert Logging(plan).plan is plan


def test_a_trained_model_runs_on_its_table(tmp_path):
    model, out = FOLDER / "run" / "model.safetensors", tmp_path / "logits.npy"
    status, _, err = run("run", model, FOLDER / "table.csv", "--out", out)
    assert status == 0, err
    assert_as_released(np.load(out), np.load(FOLDER / "table_logits.npy"))


def test_a_run_resumes(tmp_path):
    folder = shutil.copytree(FOLDER / "run", tmp_path / "run")
    options = ["--target", "crop", "--epochs", 4, "--batch-size", 8, "--resume", "--json"]
    status, out, err = run(
        "train", FOLDER / "table.hndl", "--data", FOLDER / "table.csv", "--out", folder, *options
    )
    assert status == 0, err
    result, expected = json.loads(out), json.loads((FOLDER / "resumed.json").read_bytes())
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    before, after = ((each / "metrics.csv").read_text("utf-8") for each in (FOLDER / "run", folder))
    assert after.startswith(before) and len(after.splitlines()) == 5


def test_a_run_that_read_colour_pictures_in_grey_resumes(tmp_path):
    """The release took the channels from the first picture alone."""
    for name, mode in ("a/0", "L"), ("a/1", "RGB"), ("b/0", "RGB"), ("b/1", "RGB"):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new(mode, (2, 2), "red").save(tmp_path / "data" / f"{name}.png")
    (net := tmp_path / "net.hndl").write_text("flatten()\nlinear()")
    command = ["train", net, "--data", tmp_path / "data", "--out", tmp_path / "run"]
    assert run(*command, "--epochs", 1, "--input", "B,1,2,2")[0] == 0
    status, _, err = run(*command, "--epochs", 2, "--resume")
    assert status == 0 and "Resuming" in err, err
