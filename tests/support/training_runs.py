"""Small data and networks for the `train` command, written to the current folder."""

import sys
from pathlib import Path

import numpy as np
from support.cli import run

PROGRAM = [sys.executable, "-m", "shapewright"]
KINDS = ("apple", "fig", "pear")
PLAIN = "linear(8)\ntanh()\nlinear()\n"
NOISY = "linear(8)\nbatch_norm()\nrelu()\ndropout(0.2)\nlinear()\n"


def write_fruit(count, network=PLAIN):
    """A weight, far from 0 and 1, tells the kind. Returns the words that train on it."""
    generator = np.random.default_rng(0)
    lines = ["grams,site,kind"]
    for row in range(count):
        grams = 1000 * (1 + row % 3) + generator.uniform(-100, 100)
        lines.append(f"{grams:.2f},{('north', 'south')[row % 2]},{KINDS[row % 3]}")
    Path("fruit.csv").write_text("\n".join(lines) + "\n")
    Path("net.hndl").write_text(network)
    return ["train", "net.hndl", "--data", "fruit.csv", "--target", "kind", "--threads", "1"]


def succeed(*words):
    outcome = run(*words)
    assert outcome.status == 0, outcome.err
    return outcome


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
