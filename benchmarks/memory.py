"""The peak memory of U-Net on one large picture, beside eager PyTorch in both memory formats.

Each contestant has a new process, which makes the model and calls it twice. All have the same
weights and picture, and the command fails if their outputs differ.
"""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import shapewright as sw
from benchmarks import report
from benchmarks.measuring import MIB, forget_peak_memory, peak_memory
from benchmarks.workloads import Workload

NAME = "unet"

Call = Callable[[np.ndarray], np.ndarray]


def native(plan: sw.Plan, weights: Path, threads: int) -> Call:
    return sw.compile(plan, weights, threads=threads)


def eager(plan: sw.Plan, weights: Path, threads: int, *, channels_last: bool = False) -> Call:
    import torch

    from shapewright.torch import build
    from shapewright.weights import load_into

    torch.set_num_threads(threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    module = load_into(build(plan), weights).eval().to(memory_format=layout)

    @torch.inference_mode()
    def call(x: np.ndarray) -> np.ndarray:
        return module(torch.from_numpy(x).contiguous(memory_format=layout)).numpy()

    return call


class Footprint(NamedTuple):
    peak_bytes: int
    working_bytes: int
    output: np.ndarray


def footprint(make: Callable[..., Call], plan: sw.Plan, side: int, *arguments: object) -> Footprint:
    call = make(plan, *arguments)
    x = np.random.default_rng(0).standard_normal((1, 3, side, side), np.float32)
    while_making = peak_memory()
    forget_peak_memory()
    before = peak_memory()
    call(x)
    output = call(x)
    return Footprint(max(while_making, peak_memory()), peak_memory() - before, output)


def in_a_process(*arguments: object) -> Footprint:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(footprint, *arguments).result()


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--side", type=int, default=1024, help="the picture's height and width")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    free, side = sw.zoo(NAME), options.side
    contestants = {
        "shapewright, free sizes": (native, free),
        "shapewright, bound": (native, free.bind(B=1, H=side, W=side)),
        "PyTorch, eager": (eager, free),
        "PyTorch, channels-last": (partial(eager, channels_last=True), free),
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SHAPEWRIGHT_CACHE"] = folder
        weights = Path(folder, "weights.safetensors")
        sw.export(free, weights, seed=0)
        results = {
            name: in_a_process(make, plan, side, weights, options.threads)
            for name, (make, plan) in contestants.items()
        }
    peers = (each for name, each in results.items() if name.startswith("PyTorch"))
    peer = min(peers, key=lambda each: each.peak_bytes)
    rows = [[f"U-Net, {side} by {side}", "Peak MiB", "Over PyTorch's", "Working MiB"]]
    for name, (peak, working, output) in results.items():
        if not np.abs(output - peer.output).max() < Workload.tolerance * np.abs(peer.output).max():
            raise SystemExit(f"wrong: the output of {name} is not PyTorch's")
        ratio = peak / peer.peak_bytes
        rows.append([name, f"{peak / MIB:.0f}", f"{ratio:.2f}", f"{working / MIB:.0f}"])
    report.publish("memory", report.table(rows), options.write)


if __name__ == "__main__":
    main()
