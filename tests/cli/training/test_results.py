"""What a run leaves, and what `run` and PyTorch make of it."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from support.cli import run
from support.terminal import shown_on_a_terminal
from support.training_runs import KINDS, PLAIN, PROGRAM, contents, succeed, write_fruit

import shapewright as sw
from shapewright.cli.training import reports
from shapewright.data import Preparation
from shapewright.torch import build
from shapewright.weights import load_into

MODEL = "runs/net/model.safetensors"
QUICK = ("--lr", "0.03", "--validation", "0.5")


def best(*inputs):
    entries = json.loads(succeed("run", MODEL, *inputs, "--json").out)
    return [entry["top"][0]["name"] for entry in entries]


def test_new_rows_are_classified_by_name():
    report = json.loads(succeed(*write_fruit(128), *QUICK, "--json").out)
    assert (report["model"], report["epoch"], report["val_accuracy"]) == (MODEL, 10, 1)
    Path("new.csv").write_text("New fruit\n\nid;Site;grams\n1;south;3.010,5\n2;North;990,25\n")
    assert best("new.csv") == ["pear", "apple"]
    assert succeed("run", MODEL, "new.csv").out.startswith("new.csv:4:\n")

    module = load_into(build(sw.load(MODEL).plan), MODEL).eval()
    preparation = Preparation.of(MODEL)
    scores = module(torch.from_numpy(preparation.read_table("new.csv")))
    assert [preparation.classes[index] for index in scores.argmax(1)] == ["pear", "apple"]

    np.save("new.npy", preparation.read_table("new.csv"))
    assert "arrays are taken as they are" in succeed("run", MODEL, "new.npy").err

    Path("new.csv").write_text("site,grams\neast,1000\n")
    assert "line 2: 'east' in the column 'site' was not seen" in run("run", MODEL, "new.csv").err
    assert "do not say which columns" in run("run", "zoo:lenet", "new.csv").err


def test_a_spreadsheets_file_trains_to_the_same_bits():
    words = write_fruit(128)
    succeed(*words, *QUICK, "-o", "clean")
    text = Path("fruit.csv").read_text().replace(",", ";").replace(".", ",")
    Path("fruit.csv").write_bytes(f"\ufeffHarvest;;\n;;\n{text};;\n".replace("\n", "\r\n").encode())
    succeed(*words, *QUICK, "-o", "saved")
    assert contents("saved") == contents("clean")


def test_validation_data_must_be_of_the_same_kind():
    words = write_fruit(12)
    np.savez("d.npz", x=np.ones((3, 3)), kind=KINDS)
    for data, held_out in (("fruit.csv", "d.npz"), ("d.npz", "fruit.csv")):
        outcome = run(*words, "--data", data, "--validation-data", held_out)
        assert f"{held_out}: it is another kind of data than {data}" in outcome.err


def test_data_that_leaves_the_network_no_input_or_nothing_to_ignore():
    words = write_fruit(12)[:2]
    np.savez("d.npz", x=np.ones(4), y=np.ones(4))
    assert "save x[:, None]" in run(*words, "--data", "d.npz").err
    assert "leave out --ignore" in run(*words, "--data", ".", "--ignore", "cats").err


def test_the_ignored_index_gets_no_output():
    np.savez("d.npz", x=np.eye(8), y=[0, 1, 2, -100] * 2)
    words = [*write_fruit(12)[:2], "--data", "d.npz", "--epochs", "1"]
    assert "-> [B, 3]" in succeed(*words).err


def test_a_quantity_comes_back_in_its_own_unit():
    succeed(*write_fruit(128), "--target", "grams", *QUICK, "--epochs", "40")
    Path("new.csv").write_text("kind,site\nfig,north\n")
    title, value = succeed("run", MODEL, "new.csv").out.split(" = ")
    assert title == "new.csv:2: grams"
    assert float(value) == pytest.approx(2000, abs=100)
    last = list(csv.DictReader(Path("runs/net/metrics.csv").read_text().splitlines()))[-1]
    assert 25 < float(last["val_mae"]) < 100  # The noise alone accounts for 50.


def test_an_export_keeps_the_preparation_of_its_weights():
    words = [*write_fruit(12), "--target", "grams", "--epochs", "1"]
    succeed(*words)
    succeed(*words, "--seed", "1", "--validation", "0.5", "-o", "other")
    Path("plan.json").write_text(succeed("inspect", MODEL, "--json").out)
    for net in ("plan.json", "other/model.safetensors"):
        succeed("export", net, "--weights", MODEL, "-o", "copy.safetensors")
        assert Preparation.of("copy.safetensors") == Preparation.of(MODEL)


def test_a_lone_logit_chooses_between_two_names():
    x = np.linspace(-1, 1, 128).reshape(-1, 1)
    np.savez("d.npz", x=x, y=x[:, 0] > 0, classes=["cold", "hot"])
    Path("net.hndl").write_text("linear(1)")
    succeed("train", "net.hndl", "--data", "d.npz", *QUICK, "--lr", "0.2")
    np.save("new.npy", [[0.9], [-0.9]])
    assert best("new.npy") == ["hot", "cold"]
    Path("names.txt").write_text("kalt\nwarm\n")
    assert best("new.npy", "--labels", "names.txt") == ["warm", "kalt"]


def test_a_network_with_two_inputs_and_its_own_loss():
    x = np.random.default_rng(0).normal(size=(64, 2))
    np.savez("d.npz", x=x, wanted=x @ [[2], [-1]])
    Path("net.hndl").write_text("input(x=[B, 2], wanted=[B, 1])\ne = linear(x, 1) - wanted\ne * e")
    words = ("--loss", "mean", "--optimizer", "sgd", "--lr", "0.2", "--validation", "0", "--json")
    report = json.loads(succeed("train", "net.hndl", "--data", "d.npz", *words).out)
    assert report["loss"] < 1e-4 and "val_loss" not in report


def test_the_steps_are_pytorchs():
    """Whole batches make the order of the examples irrelevant."""
    words = (*write_fruit(32), "--validation", "0", "--optimizer", "sgd", "--momentum", "0.9")
    succeed(*words, "--lr", "0.1", "--warmup", "2", "--schedule", "cosine", "--epochs", "6")
    rows = list(csv.DictReader(Path("runs/net/metrics.csv").read_text().splitlines()))
    plan = sw.load(MODEL).plan
    module = load_into(build(plan), sw.weights.load_state(plan, seed=0))
    x, y = torch.from_numpy(Preparation.of(MODEL).read_table("fruit.csv")), torch.arange(32) % 3
    optimizer = torch.optim.SGD(module.parameters(), momentum=0.9)
    rates = [0.05, 0.1, 0.1, 0.05 * (1 + 0.5**0.5), 0.05, 0.05 * (1 - 0.5**0.5)]
    for row, rate in zip(rows, rates, strict=True):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x), y)
        loss.backward()
        optimizer.step()
        assert (float(row["lr"]), float(row["loss"])) == pytest.approx((rate, loss.item()), 1e-5)


@pytest.mark.parametrize("losses", [[1.0], [0.0, 0.0], [3.0, 0.2, 1e-5], [-2.0, -7.5], [1e30, 1.0]])
def test_the_plot_holds_every_point(losses):
    svg = ElementTree.fromstring(reports.plot([{"loss": loss} for loss in losses]))
    points = [p.split(",") for p in svg.find("{*}polyline").get("points").split()]
    assert all(0 < float(x) < 640 and 0 < float(y) < 360 for x, y in points)
    heights = [-float(y) for _, y in points]
    assert np.argsort(heights).tolist() == np.argsort(losses).tolist()


def test_a_terminal_gets_a_progress_bar():
    shown = shown_on_a_terminal([*PROGRAM, *write_fruit(128), *QUICK, "--epochs", "1"])
    assert b"Preparing the data" in shown
    assert b"2/2" in shown


@pytest.mark.parametrize(
    ("network", "options", "status", "cause"),
    [
        (PLAIN, ["--target", "knid"], 1, "did you mean 'kind'?"),
        (PLAIN, ["--data", "none.csv"], 1, "no such file"),
        (PLAIN, ["--loss", "mse"], 1, "holds names"),
        (PLAIN, ["--input", "B,5"], 1, "3 features: 'grams' and 'site x2'"),
        (PLAIN, ["--input", "4,3", "--output", "4,3"], 1, "batch size is fixed"),
        (PLAIN, ["--validation", "0.999"], 1, "none to train on"),
        ("linear(2)", [], 1, f"3 values, '{KINDS[0]}'"),
        ("relu()", [], 1, "train"),
        (PLAIN, ["--validation", "20"], 2, "below 1"),
        (PLAIN, ["--momentum", "0.9"], 2, "only sgd"),
        (PLAIN, ["--resume", "--overwrite"], 2, "cannot go with"),
    ],
)
def test_a_refusal_writes_nothing(network, options, status, cause):
    outcome = run(*write_fruit(12, network), *options)
    assert outcome.status == status
    assert cause in outcome.err
    assert not Path("runs").exists()


def test_columns_by_position():
    words = [word.replace("kind", "3") for word in write_fruit(60)]
    rows = Path("fruit.csv").read_text().splitlines()[1:]
    Path("fruit.csv").write_text("\n".join(rows))
    assert "give --no-header" in run(*words).err
    assert (
        "30 to train on, 30 held out" in succeed(*words, "--no-header", *QUICK, "--epochs", 60).err
    )
    Path("new.csv").write_text("3010,north\n990,south\n")
    assert "give --no-header" in run("run", MODEL, "new.csv").err
    assert best("new.csv", "--no-header") == ["pear", "apple"]


def test_a_final_softmax_is_warned_of():
    words = write_fruit(12, PLAIN + "softmax()\n")
    assert "warning: the network ends in softmax()" in succeed(*words, "--epochs", 1).err


@pytest.mark.parametrize(
    ("ending", "loss", "count"),
    [
        ("softmax()", "cross_entropy", 1),
        ("sigmoid()", "binary_cross_entropy", 1),
        ("log_softmax()", "cross_entropy", 0),
        ("softmax()\nlinear(2)", "cross_entropy", 0),
        ("softmax()", "mse", 0),
    ],
)
def test_a_trainer_warns_if_its_loss_repeats_the_last_activation(ending, loss, count, recwarn):
    sw.Trainer(sw.resolve(f"input([B, 3])\nlinear(2)\n{ending}"), loss)
    assert [each.filename for each in recwarn if "ends in" in str(each.message)] == [
        __file__
    ] * count


def test_several_labels_may_be_integers():
    Path("net.hndl").write_text("linear()")
    np.savez("d.npz", x=np.eye(3), y=[[1, 1, 0], [0, 0, 0], [0, 1, 0]])
    said = succeed("train", "net.hndl", "--data", "d.npz", "--epochs", 1, "--validation", 0).err
    assert "-> [B, 3]" in said and "binary_cross_entropy" in said
