"""Two ranks under torchrun, on the loopback interface."""

import os
import subprocess
import sys

import numpy as np
from support.cli import run
from support.training_runs import succeed, write_fruit

from shapewright.weights import read_checkpoint


def on_two_ranks(*words):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    # With port 0 the launcher takes a free port itself, so nothing can take it in between.
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher += ["-m", "shapewright"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*launcher, *words], env=os.environ | loopback, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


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
