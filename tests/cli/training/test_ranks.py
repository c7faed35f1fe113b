"""Two ranks under torchrun, on the loopback interface."""

import numpy as np
from support import processes
from support.cli import run
from support.training_runs import succeed, write_fruit

from shapewright.weights import read_checkpoint


def on_two_ranks(*words):
    return processes.on_two_ranks("-m", "shapewright", *words)


def test_two_ranks_match_one_with_twice_the_batch():
    # The last batch holds one example, so one rank has none.
    words = [*write_fruit(33), "--validation", "0", "--epochs", "5", "--clip-norm", "0.5"]
    words += ["--optimizer", "sgd", "--momentum", "0.9", "--lr", "0.1"]
    on_two_ranks(*words, "--batch-size", "8", "-o", "two", "--epochs", "2")
    assert (
        on_two_ranks(*words, "--batch-size", "8", "-o", "two", "--resume").stdout.count("\n") == 1
    )
    succeed(*words, "--batch-size", "16", "-o", "one")
    one, two = (read_checkpoint(f"{name}/model.safetensors") for name in ("one", "two"))
    for key in one:
        np.testing.assert_allclose(two[key], one[key], rtol=1e-5, atol=1e-6)
    one, two = (np.loadtxt(f"{n}/metrics.csv", delimiter=",", skiprows=1) for n in ("one", "two"))
    np.testing.assert_allclose(two, one, rtol=1e-5)
    refusal = run(*words, "--batch-size", "8", "-o", "two", "--resume").err
    assert "the number of ranks (then 2, now 1)" in refusal
