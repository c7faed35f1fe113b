"""What run-time sizes cost, and how time and memory grow with ten times the batch or length."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

import shapewright as sw
from benchmarks import report
from benchmarks.measuring import BURST_SECONDS, MIB, burst, forget_peak_memory, peak_memory

THREADS = 2
ROUNDS = 8

Sizes = Mapping[str, int]

FREE_AND_BOUND: dict[str, list[Sizes]] = {
    "minilm": [{"B": 1, "T": 128}, {"B": 1, "T": 23}, {"B": 8, "T": 50}],
    "resnet18": [
        {"B": 1, "H": 224, "W": 224},
        {"B": 1, "H": 161, "W": 299},
        {"B": 4, "H": 224, "W": 224},
    ],
}
# A network, the smaller sizes, and the symbol that grows.
GROWING: list[tuple[str, Sizes, str]] = [
    ("resnet18", {"B": 1, "H": 224, "W": 224}, "B"),
    ("minilm", {"B": 1, "T": 128}, "B"),
    ("minilm", {"B": 1, "T": 50}, "T"),
    ("distilgpt2", {"B": 1, "T": 100}, "T"),
]


def compiled(plan: sw.Plan) -> sw.Model:
    return sw.compile(plan, seed=0, threads=THREADS)


def caller(model: sw.Model, bound: sw.Plan) -> Callable[[], object]:
    """Ones serve as pixels, as token ids and as a mask."""
    inputs = [np.ones(port.shape, port.dtype) for port in bound.inputs.values()]
    (output,) = (np.ones(port.shape, port.dtype) for port in bound.outputs.values())
    return partial(model, *inputs, out=output)


def least_seconds(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns. Their models share one pool, so none spins beside another."""
    rounds = [[min(burst(call, BURST_SECONDS)) for call in calls] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def working_memory(name: str, sizes: Sizes) -> int:
    """By how many bytes a first call raises the peak, apart from its inputs and output."""
    plan = sw.zoo(name)
    call = caller(compiled(plan), plan.bind(**sizes))
    forget_peak_memory()
    before = peak_memory()
    call()
    return peak_memory() - before


def label(name: str, sizes: Sizes) -> str:
    return f"{name}, {' '.join(f'{symbol}={size}' for symbol, size in sizes.items())}"


def free_against_bound() -> str:
    rows = [["Sizes", "Free, ms", "Bound, ms", "Free over bound"]]
    for name, choices in FREE_AND_BOUND.items():
        model = compiled(sw.zoo(name))
        for sizes in choices:
            plan = model.plan.bind(**sizes)
            free, bound = least_seconds(caller(model, plan), caller(compiled(plan), plan))
            times = (f"{seconds * 1e3:.2f}" for seconds in (free, bound))
            rows.append([label(name, sizes), *times, f"{free / bound:.2f}"])
        assert model.compilations == 1
    return report.table(rows)


def growth() -> str:
    rows = [["From", "Ten times", "Arithmetic", "Time", "Working MiB"]]
    for name, sizes, symbol in GROWING:
        model, both = compiled(sw.zoo(name)), (sizes, {**sizes, symbol: 10 * sizes[symbol]})
        plans = [model.plan.bind(**each) for each in both]
        flops = [plan.profile().forward_flops for plan in plans]
        seconds = least_seconds(*(caller(model, plan) for plan in plans))
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
            memory = [processes.apply(working_memory, (name, each)) for each in both]
        ratios = (f"{large / small:.1f}x" for small, large in (flops, seconds))
        mebibytes = " to ".join(f"{size / MIB:.1f}" for size in memory)
        rows.append([label(name, sizes), symbol, *ratios, mebibytes])
    return report.table(rows)


if __name__ == "__main__":
    options = report.parser(__doc__).parse_args()
    report.publish("sizes", f"{free_against_bound()}\n\n{growth()}", options.write)
