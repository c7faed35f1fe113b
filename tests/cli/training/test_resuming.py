"""Stopping a run, by any means, loses nothing."""

import contextlib
import json
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load
from support.cli import run
from support.training_runs import NOISY, PLAIN, PROGRAM, contents, succeed, write_fruit

from shapewright.cli.training import checkpoints
from shapewright.cli.training.folders import Folder

CHECKPOINT = Path("runs/net/checkpoint.safetensors")
SAMPLE = Path(__file__).parent / "format_1"


def steps_saved():
    """Reads the file once, since a run may replace it at any time. It must always be whole."""
    return int(load(CHECKPOINT.read_bytes())["trainer.steps"]) if CHECKPOINT.exists() else -1


@contextlib.contextmanager
def started(words, is_ready):
    with subprocess.Popen([*PROGRAM, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.002)
            yield process
        finally:
            process.kill()


def test_kills_at_any_moment_change_no_bit():
    # Each epoch ends in a short batch, and saving at every step puts most kills within a write.
    words = [
        *write_fruit(200, NOISY),
        "--batch-size",
        "8",
        "--epochs",
        "30",
        "--schedule",
        "cosine",
    ]
    succeed(*words, "-o", "whole")
    moments, saved = random.Random(0), -1
    resuming = [*words, "--resume", "--checkpoint-seconds", "0"]
    for progress in (0, 1, 3, 20, 9, 14):
        with started(resuming, lambda goal=saved + progress: steps_saved() >= goal) as process:
            time.sleep(moments.uniform(0, 0.005))
        assert process.returncode == -signal.SIGKILL
        saved = steps_saved()
    assert f"Resuming after step {saved} of 690" in succeed(*words, "--resume").err
    assert contents("runs/net") == contents("whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_saves_the_step_it_came_in(number):
    words = [*write_fruit(200, NOISY), "--batch-size", "8"]
    with started([*words, "--epochs", "100000"], lambda: steps_saved() > 0) as process:
        process.send_signal(number)
        _, err = process.communicate(timeout=120)
    assert process.returncode == 128 + number
    assert err.endswith(f"Stopped after step {steps_saved():,}. Add --resume to continue.\n")
    words += ["--epochs", checkpoints.read(CHECKPOINT).position.epoch + 2]
    succeed(*words, "--resume")
    succeed(*words, "-o", "whole")
    assert contents("runs/net") == contents("whole")


def test_resuming_a_finished_run_restores_its_other_files():
    succeed(*(words := write_fruit(64)), "--validation", "0.5")
    whole = contents("runs/net")
    Path("runs/net/model.safetensors").unlink()
    Path("runs/net/.0123456789ab.partial").touch()
    succeed(*words, "--validation", "0.5", "--resume")
    assert contents("runs/net") == whole


def test_a_run_is_neither_replaced_nor_continued_differently():
    succeed(*(words := [*write_fruit(64), "--validation", "0.5"]))
    before = contents("runs/net")

    def refusal(*options):
        outcome = run(*words, *options)
        assert (outcome.status, contents("runs/net")) == (1, before)
        return outcome.err

    assert "already holds a run" in refusal()
    assert "change in --lr (then 0.001, now 0.1)" in refusal("--resume", "--lr", "0.1")
    assert "change in --seed (then 0, now 1)" in refusal("--resume", "--seed", "1")
    assert "past 3 epochs" in refusal("--resume", "--epochs", "3")
    assert "initial --weights" in refusal("--resume", "--weights", "runs/net/model.safetensors")
    assert "no column" in refusal("--overwrite", "--target", "none")
    with Folder(Path("runs/net")).held():
        assert "another process" in run(*words, "--overwrite").err
    Path("net.hndl").write_text(PLAIN.replace("tanh", "relu"))
    assert "change in the network" in refusal("--resume")
    write_fruit(65)
    assert "change in the data" in refusal("--resume")
    succeed(*words, "--overwrite", "--epochs", "1")
    assert steps_saved() == 2

    CHECKPOINT.unlink()
    before = contents("runs/net")
    assert "holds model.safetensors, and no checkpoint" in refusal("--resume")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-9], "truncated"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b'version\\": 1', b'version\\": 2'), "format version 2"),
    ],
)
def test_a_damaged_checkpoint_is_refused(damage, cause):
    succeed(*(words := [*write_fruit(64), "--validation", "0.5"]), "--epochs", "1")
    CHECKPOINT.write_bytes(damage(CHECKPOINT.read_bytes()))
    assert cause in run(*words, "--resume").err


def test_divergence_keeps_the_last_good_checkpoint():
    np.savez("d.npz", x=np.linspace(-1, 1, 32)[:, None], y=np.linspace(2, 3, 32))
    Path("net.hndl").write_text("linear(1)")
    words = ["train", "net.hndl", "--data", "d.npz", "--validation", "0", "--optimizer", "sgd"]
    outcome = run(*words, "--lr", "1000")
    assert outcome.status == 1 and "E_DIVERGED" in outcome.err
    step = steps_saved()
    assert 0 < step < 10
    kept = f"{CHECKPOINT.parent} keeps the checkpoint of step {step}"
    assert f"at step {step + 1}; {kept}" in outcome.err
    succeed(*words, "--lr", "1000", "--epochs", step, "-o", "shorter")
    assert contents("runs/net") == contents("shorter")


def test_overwriting_keeps_the_model_that_the_run_starts_from():
    words = [*write_fruit(12), "--target", "grams", "--epochs", "1", "--batch-size", "4"]
    succeed(*words)
    before = contents("runs/net")["model.safetensors"]
    again = [*words, "--weights", "runs/net", "--overwrite"]
    assert "E_DIVERGED" in run(*again, "--lr", "1e30").err
    assert contents("runs/net")["model.safetensors"] == before
    succeed(*again)
    assert contents("runs/net")["model.safetensors"] != before


def test_a_run_in_format_1_still_resumes_and_runs():
    """The sample was stopped within its second epoch. It must never be written again."""
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)
    entries = json.loads(succeed("run", "run/model.safetensors", "fruit.csv", "--json").out)
    assert [entry["top"][0]["name"] for entry in (entries[0], entries[2])] == ["apple", "pear"]
    words = ["train", "net.hndl", "--data", "fruit.csv", "--target", "kind", "--batch-size", "8"]
    words += ["--lr", "0.05", "--epochs", "3", "--validation", "0.2", "--json"]
    resumed = succeed(*words, "-o", "run", "--resume")
    assert "Resuming after step 6 of 12" in resumed.err
    assert json.loads(resumed.out)["loss"] == pytest.approx(0.508508, rel=1e-3)
