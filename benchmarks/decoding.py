"""Tokens a second for SmolLM2-135M, beside its peers and the limit that memory sets.

Each contestant has its own process, and they take turns. Each decodes greedily after the same
prompt, and only the tokens after the first are timed, so the prompt's time is shown apart.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.llama_cpp import time_llama_cpp
from benchmarks.worker import peak_memory

NAME = "smollm2_135m"
PROMPT_TOKENS = 32
MIB = 2**20

Decode = Callable[[np.ndarray, int], Iterator[tuple[int, float]]]
"""Each new token, with the time at which it was known."""


def checkpoint() -> str:
    from shapewright.zoo import CHECKPOINTS

    return CHECKPOINTS[NAME]


def shapewright(threads: int) -> Decode:
    import shapewright as sw

    model = sw.compile(sw.zoo(NAME), checkpoint(), threads=threads)
    return lambda ids, count: ((int(x[0]), time.perf_counter()) for x in model.stream(ids, count))


def transformers(threads: int, dtype: str) -> Decode:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    repository = checkpoint().removeprefix("hf://")
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=getattr(torch, dtype)).eval()

    @torch.inference_mode()
    def decode(ids: np.ndarray, count: int) -> Iterator[tuple[int, float]]:
        # A bare loop, which spares it the overhead of its own `generate`.
        tokens, cache = torch.from_numpy(ids), None
        for _ in range(count):
            result = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = result.logits.argmax(2), result.past_key_values
            yield int(tokens), time.perf_counter()

    return decode


CONTESTANTS: dict[str, Callable[[int], Decode]] = {
    "shapewright": shapewright,
    "transformers float32": lambda threads: transformers(threads, "float32"),
    "transformers bfloat16": lambda threads: transformers(threads, "bfloat16"),
}


def measure(name: str, threads: int, count: int, repeats: int) -> dict[str, Any]:
    """The best of `repeats` whole generations, after a short one that warms up."""
    decode = CONTESTANTS[name](threads)
    ids = np.random.default_rng(0).integers(1000, 20000, (1, PROMPT_TOKENS))
    list(decode(ids, 2))
    prompts, speeds = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        tokens, times = zip(*decode(ids, count), strict=True)
        prompts.append(times[0] - start)
        speeds.append((count - 1) / (times[-1] - times[0]))
    return {"speed": max(speeds), "prompt": min(prompts), "peak": peak_memory(), "tokens": tokens}


def bandwidth(size: int, threads: int, repeats: int = 15) -> float:
    """The most bytes a second that the threads read from `size` bytes, by either of two means."""
    parts = np.array_split(np.ones(size // 4, np.float32), threads)
    readers = [lambda part: part.view(np.int32).max(), lambda part: part @ part]
    return max(size / _together(read, parts) for read in readers for _ in range(repeats))


def _together(read: Callable[[np.ndarray], object], parts: list[np.ndarray]) -> float:
    barrier, spans = threading.Barrier(len(parts)), []

    def work(part: np.ndarray) -> None:
        barrier.wait()
        start = time.perf_counter()
        read(part)
        spans.append((start, time.perf_counter()))

    workers = [threading.Thread(target=work, args=(part,)) for part in parts]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return max(stop for _, stop in spans) - min(start for start, _ in spans)


def in_a_process(name: str, options: argparse.Namespace) -> dict[str, Any]:
    words = [f"--{key}={getattr(options, key)}" for key in ("threads", "tokens", "repeats")]
    pool = options.threads if name.startswith("transformers") else 1
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.decoding", "--worker", name, *words],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": str(pool), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def race(options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Each contestant's best round, with its greatest peak of memory."""
    names = [name for name in CONTESTANTS if name == "shapewright" or not options.alone]
    runs = {name: lambda name=name: in_a_process(name, options) for name in [*names, "memory"]}
    if options.llama_bench and not options.alone:
        sizes = PROMPT_TOKENS, options.tokens, options.threads, options.repeats
        for kind in ("f16", "bf16"):
            runs[f"llama.cpp {kind}"] = lambda kind=kind: time_llama_cpp(
                options.llama_bench, checkpoint(), kind, *sizes
            )
    rounds: dict[str, list[dict[str, Any]]] = {name: [] for name in runs}
    for _ in range(options.rounds):
        for name, run in runs.items():
            rounds[name].append(run())
            print(f"{name}: {rounds[name][-1]['speed']:.1f} tokens/s", file=sys.stderr)
    return {
        name: max(results, key=lambda r: r["speed"]) | {"peak": max(r["peak"] for r in results)}
        for name, results in rounds.items()
    }


def markdown(results: dict[str, dict[str, Any]], threads: int) -> str:
    results = dict(results)
    limit, ours, size = results.pop("memory")["speed"], results["shapewright"], checkpoint_bytes()
    heading = (
        f"On {threads} threads, reading the {size / MIB:.0f} MiB of weights at the "
        f"measured {limit * size / 1e9:.1f} GB/s allows {limit:.1f} tokens/s."
    )
    rows = [["Contestant", "Tokens/s", "Our ratio", "Share of the limit", "Prompt, ms", "Peak MiB"]]
    for name, each in results.items():
        speed, peak = each["speed"], f"{each['peak'] / MIB:.0f}" if each["peak"] else ""
        ratio, share = f"{ours['speed'] / speed:.2f}", f"{speed / limit:.0%}"
        rows.append([name, f"{speed:.1f}", ratio, share, f"{each['prompt'] * 1e3:.0f}", peak])
    return f"{heading}\n\n{report.table(rows)}"


def checkpoint_bytes() -> int:
    from shapewright.weights.locations import weight_files

    return sum(path.stat().st_size for path in weight_files(checkpoint()))


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64, help="new tokens in each generation")
    parser.add_argument("--repeats", type=int, default=3, help="generations in each process")
    parser.add_argument("--rounds", type=int, default=2, help="processes for each contestant")
    parser.add_argument("--alone", action="store_true", help="no peers")
    parser.add_argument("--llama-bench", default=shutil.which("llama-bench"), metavar="PATH")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker == "memory":
        size = checkpoint_bytes()
        print(json.dumps({"speed": bandwidth(size, options.threads) / size, "peak": 0}))
    elif options.worker:
        print(json.dumps(measure(options.worker, options.threads, options.tokens, options.repeats)))
    else:
        results = race(options)
        reference = results.get("transformers float32", results["shapewright"])
        if reference["tokens"] != results["shapewright"]["tokens"]:
            raise SystemExit("wrong: our tokens are not those of transformers in float32")
        report.publish("decoding", markdown(results, options.threads), options.write)


if __name__ == "__main__":
    main()
