"""How long a short query takes while another thread keeps the model busy with large batches."""

from __future__ import annotations

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import shapewright as sw
from benchmarks import report
from benchmarks.entries import onnx_session

THREADS = 2
QUERY, BATCH = (1, 8), (32, 128)
PAUSE_SECONDS = 0.01

Run = Callable[[dict[str, np.ndarray]], np.ndarray]


def ours(folder: Path) -> Run:
    model = sw.load(folder / "net.safetensors", threads=THREADS)
    return lambda inputs: model(**inputs)


def onnx_runtime(folder: Path) -> Run:
    session = onnx_session(folder / "net.onnx", THREADS)
    return lambda inputs: session.run(None, inputs)[0]


CONTESTANTS = {"Shapewright": ours, "ONNX Runtime": onnx_runtime}


def tokens(shape: tuple[int, int]) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(30_000, size=shape)
    return {"ids": ids, "mask": np.ones(shape, bool)}


def measure(name: str, folder: Path, batches: int) -> tuple[list[float], np.ndarray]:
    """The seconds in a row of the table, and the answer to a query beside a batch."""
    run, query, batch = CONTESTANTS[name](folder), tokens(QUERY), tokens(BATCH)

    def timed(inputs: dict[str, np.ndarray]) -> tuple[float, np.ndarray]:
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        output = run(inputs)
        return time.perf_counter() - start, output

    run(batch)
    alone, beside = [timed(query)[0] for _ in range(30)], []
    with ThreadPoolExecutor(1) as thread:
        busy = thread.submit(lambda: [timed(batch)[0] for _ in range(batches)])
        while not busy.done():
            seconds, answer = timed(query)
            beside.append(seconds)
    median = statistics.median
    return [median(alone), median(beside), max(beside), median(busy.result())], answer


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--batches", type=int, default=10)
    options = parser.parse_args()
    rows, answers = [["Milliseconds", "Alone", "Beside a batch", "At worst", "The batch"]], []
    with tempfile.TemporaryDirectory() as place:
        for suffix in ".safetensors", ".onnx":
            sw.export(sw.zoo("minilm"), Path(place, f"net{suffix}"), seed=0)
        for name in CONTESTANTS:
            with multiprocessing.get_context("spawn").Pool(1) as process:
                seconds, answer = process.apply(measure, (name, Path(place), options.batches))
            rows.append([name, *(f"{each * 1e3:.1f}" for each in seconds)])
            answers.append(answer)
    np.testing.assert_allclose(*answers, atol=1e-4)
    report.publish("concurrency", report.table(rows), options.write)


if __name__ == "__main__":
    main()
