"""The CPU time that compiling takes with an empty cache, in units of that of `import torch`.

Each figure is from a process of its own, and counts all its threads and children. The unit is
measured in the same rounds, so the ratios hold on a slower or a busier machine.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.workloads import EXAMPLES

_OPENING = """
import os
def cpu_seconds():
    return sum(os.times()[:4])
"""
_IMPORTING_TORCH = """
began = cpu_seconds()
import torch
print(cpu_seconds() - began)
"""
# Making random weights is no part of compiling, so they are there before the clock starts.
_COMPILING = """
import shapewright as sw
from shapewright.weights import load_state
plan = sw.resolve({source!r}).bind(**{sizes!r})
state = load_state(plan, None, 0)
began = cpu_seconds()
model = sw.compile(plan, state, threads={threads})
print(cpu_seconds() - began)
assert model.compilations == 1, "it has put off compiling until its first call"
"""
# The clock also runs for the imports and for resolving. The batch is zeros.
_FIRST_STEP = """
began = cpu_seconds()
import sys
import numpy as np
sys.path.insert(0, {folder!r})
from diffusion import BATCH, SIDE, make_trainer
x = np.zeros((BATCH, 1, SIDE, SIDE), np.float32)
make_trainer(threads={threads}).step((x, x[:, 0, 0, :1]), x)
print(cpu_seconds() - began)
"""

_BLOCKS = """
input([B, T, 256])
for _ in range(40):
    transformer_block(4, name="block")
"""
UNIT, ORIGINAL, EDITED = "import torch", "resnet50", "edited"
LABELS = {
    UNIT: "`import torch`",
    "resnet18": "ResNet-18, bound",
    ORIGINAL: "ResNet-50, free sizes",
    "blocks": "40 equal transformer blocks, free sizes",
    "diffusion": "The diffusion example, from its imports to the end of its first step",
    EDITED: "ResNet-50 after an edit to one layer, cache kept",
}


def scripts(threads: int) -> dict[str, str]:
    from shapewright.zoo import path_of

    def compiling(source: str, **sizes: int) -> str:
        return _COMPILING.format(source=source, sizes=sizes, threads=threads)

    resnet18, resnet50 = (path_of(name).read_text("utf-8") for name in ("resnet18", "resnet50"))
    edited = resnet50.replace("\nrelu()\n", "\nsilu()\n")
    assert edited != resnet50
    return {
        UNIT: _IMPORTING_TORCH,
        "resnet18": compiling(resnet18, B=1, H=224, W=224),
        ORIGINAL: compiling(resnet50),
        "blocks": compiling(_BLOCKS),
        "diffusion": _FIRST_STEP.format(folder=str(EXAMPLES), threads=threads),
        EDITED: compiling(edited),
    }


def one_round(chosen: dict[str, str]) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, script in chosen.items():
            cache = Path(folder, ORIGINAL if name == EDITED else name)
            # NumPy's idle threads would spin, and be counted.
            settings = {"SHAPEWRIGHT_CACHE": str(cache), "OPENBLAS_NUM_THREADS": "1"}
            command = [sys.executable, "-c", _OPENING + script]
            seconds[name] = float(subprocess.check_output(command, env=os.environ | settings))
            print(f"{LABELS[name]}: {seconds[name]:.2f} s", file=sys.stderr)
    return seconds


def markdown(seconds: dict[str, float]) -> str:
    rows = [["In a new process", "CPU seconds", "Over `import torch`"]]
    rows += [[LABELS[name], f"{s:.2f}", f"{s / seconds[UNIT]:.2f}"] for name, s in seconds.items()]
    if EDITED not in seconds:
        return report.table(rows)
    fraction = seconds[EDITED] / seconds[ORIGINAL]
    return (
        f"{report.table(rows)}\n\nAfter the edit, ResNet-50 takes {fraction:.2f} of its first time."
    )


def _parser() -> argparse.ArgumentParser:
    parser = report.parser(__doc__)
    names = [name for name in LABELS if name != UNIT]
    parser.add_argument("--only", action="append", choices=names, help="may be repeated")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    names = {UNIT, *(options.only or LABELS)}
    names |= {ORIGINAL} if EDITED in names else set()
    if options.write:
        report.require_whole(names, LABELS, parser)
    chosen = {name: script for name, script in scripts(options.threads).items() if name in names}
    rounds = [one_round(chosen) for _ in range(options.rounds)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in chosen}
    report.publish("compiling", markdown(medians), options.write)


if __name__ == "__main__":
    main()
