"""Tokens a second for SmolLM2-135M, beside its peers and the limit that memory sets.

Each contestant has its own process, and they take turns. Each decodes greedily after the same
prompts. Prefill is timed up to the first new token, and decoding from there on.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import llama_cpp, report
from benchmarks.cases import CACHE
from benchmarks.worker import peak_memory

NAME = "smollm2_135m"
OURS, REFERENCE = "shapewright", "transformers float32"
# Rounded weights tip close calls, but a peer that is set up wrongly agrees on next to none.
MIN_AGREEMENT = 0.5
MIB = 2**20
PROSE = CACHE / "prose.npy"

Decode = Callable[[np.ndarray, int], Iterator[tuple[int, float]]]
"""Each new token, with the time at which it was known."""


def checkpoint() -> str:
    from shapewright.zoo import CHECKPOINTS

    return CHECKPOINTS[NAME]


def shapewright(threads: int, positions: int) -> Decode:
    import shapewright as sw

    model = sw.compile(sw.zoo(NAME), checkpoint(), threads=threads)
    return lambda ids, count: ((int(x[0]), time.perf_counter()) for x in model.stream(ids, count))


def transformers(dtype: str, threads: int, positions: int) -> Decode:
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


def llama(kind: str, flash_attention: bool, threads: int, positions: int) -> Decode:
    path = llama_cpp.gguf_file(checkpoint(), kind)
    return llama_cpp.Decoder(path, threads, positions, flash_attention)


# Each contestant's settings. Every figure is that of the setting which does best at it.
CONTESTANTS: dict[str, list[Callable[[int, int], Decode]]] = {
    OURS: [shapewright],
    REFERENCE: [partial(transformers, "float32")],
    "transformers bfloat16": [partial(transformers, "bfloat16")],
    **{
        f"llama.cpp {kind}": [partial(llama, kind, flash) for flash in (False, True)]
        for kind in llama_cpp.KINDS
    },
}

Run = dict[str, Any]
"""One process's `peak`, and for each length of prompt its `prefill`, `decode` and `tokens`."""


def write_prose() -> None:
    """The tokens of some English that every Python has: its language reference."""
    from pydoc_data.topics import topics

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint().removeprefix("hf://"))
    CACHE.mkdir(exist_ok=True)
    np.save(PROSE, tokenizer(" ".join(topics["types"].split()), verbose=False)["input_ids"])


def prompt(length: int, repeat: int) -> np.ndarray:
    """Each begins at another place, so that nobody gains by remembering the last."""
    return np.resize(np.roll(np.load(PROSE), -length - 101 * repeat), (1, length))


def measure(name: str, setting: int, options: argparse.Namespace) -> Run:
    """The best of several whole generations, after a short one that warms up."""
    count, run = options.tokens, {"prefill": [], "decode": [], "tokens": []}
    decode = CONTESTANTS[name][setting](options.threads, max(options.prompts) + count)
    for length in options.prompts:
        list(decode(prompt(length, options.repeats), 2))
        prefills, speeds = [], []
        for repeat in reversed(range(options.repeats)):
            ids, start = prompt(length, repeat), time.perf_counter()
            tokens, times = zip(*decode(ids, count), strict=True)
            prefills.append(length / (times[0] - start))
            speeds.append((count - 1) / (times[-1] - times[0]))
        run["prefill"].append(max(prefills))
        run["decode"].append(max(speeds))
        run["tokens"].append(tokens)  # Those of repeat 0.
    return run | {"peak": peak_memory()}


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


def in_a_process(name: str, setting: int, threads: int) -> Any:
    pool = 1 if name in (OURS, "memory") else threads
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "benchmarks.decoding",
            *sys.argv[1:],
            "--worker",
            name,
            str(setting),
        ],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": str(pool), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def race(names: list[str], options: argparse.Namespace) -> tuple[dict[str, list[Run]], float]:
    """Each contestant's runs, and the bytes a second that memory gave between them."""
    runs, rates = {name: [] for name in names}, []
    for _ in range(options.rounds):
        for name in names:
            for setting in range(len(CONTESTANTS[name])):
                runs[name].append(run := in_a_process(name, setting, options.threads))
                print(f"{name}: {run['decode'][0]:.1f} tokens/s", file=sys.stderr)
        rates.append(in_a_process("memory", 0, options.threads))
    return runs, max(rates)


def agreements(runs: dict[str, list[Run]], lengths: list[int]) -> dict[str, float]:
    """The fraction of tokens that are the likeliest after those before them, in each's worst run.

    The judge is our whole network in one call, with float32 sums and no cache.
    """
    import shapewright as sw

    model = sw.compile(sw.zoo(NAME), checkpoint())

    @cache
    def fraction(length: int, *tokens: int) -> float:
        logits = model(np.hstack([prompt(length, 0), [tokens[:-1]]]))
        return float(np.mean(logits[0, length - 1 :].argmax(1) == tokens))

    def of_run(run: Run) -> float:
        return np.mean([fraction(n, *new) for n, new in zip(lengths, run["tokens"], strict=True)])

    return {name: min(map(of_run, each)) for name, each in runs.items()}


def markdown(runs: dict[str, list[Run]], agreed: dict[str, float], lengths: list[int]) -> str:
    columns = {f"Prefill {length:,}": ("prefill", n) for n, length in enumerate(lengths)}
    columns |= {f"Decode after {length:,}": ("decode", n) for n, length in enumerate(lengths)}
    rows = [["Tokens/s", *columns, "Same tokens", "Peak MiB"]]
    for name, each in runs.items():
        speeds = (f"{max(run[phase][n] for run in each):.1f}" for phase, n in columns.values())
        peak = min(run["peak"] for run in each)
        rows.append([name, *speeds, f"{agreed[name]:.0%}", f"{peak / MIB:.0f}"])
    return report.table(rows)


def checkpoint_bytes() -> int:
    from shapewright.weights.locations import weight_files

    return sum(path.stat().st_size for path in weight_files(checkpoint()))


def results(options: argparse.Namespace) -> str:
    if not options.alone:
        if not find_spec("llama_cpp"):
            raise SystemExit("llama.cpp is not built: run `make bench-peers`, or give --alone")
        for kind in llama_cpp.KINDS:  # Here, so that no contestant's peak includes the making.
            llama_cpp.gguf_file(checkpoint(), kind)
    write_prose()
    runs, rate = race([OURS] if options.alone else list(CONTESTANTS), options)
    if any(run["tokens"] != runs.get(REFERENCE, runs[OURS])[0]["tokens"] for run in runs[OURS]):
        raise SystemExit("wrong: our tokens are not those of transformers in float32")
    agreed = agreements(runs, options.prompts)
    for name, fraction in agreed.items():
        if fraction < MIN_AGREEMENT:
            raise SystemExit(
                f"wrong: only {fraction:.0%} of the tokens of {name} are the likeliest"
            )
    size = checkpoint_bytes()
    facts = (
        f"On {options.threads} threads, reading the {size / MIB:.0f} MiB of 16-bit weights at the "
        f"measured {rate / 1e9:.1f} GB/s allows {rate / size:.1f} tokens/s in decoding."
    )
    peer = "" if options.alone else f" llama.cpp is that of {llama_cpp.build()}."
    return f"{markdown(runs, agreed, options.prompts)}\n\n{facts}{peer}"


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64, help="new tokens in each generation")
    parser.add_argument("--repeats", type=int, default=3, help="generations in each process")
    parser.add_argument("--rounds", type=int, default=2, help="processes for each contestant")
    parser.add_argument("--alone", action="store_true", help="no peers")
    parser.add_argument("--prompts", type=int, nargs="+", default=[32, 512], metavar="LENGTH")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.worker:
        report.publish("decoding", results(options), options.write)
    elif (name := options.worker[0]) == "memory":
        print(bandwidth(checkpoint_bytes(), options.threads))
    else:
        print(json.dumps(measure(name, int(options.worker[1]), options)))


if __name__ == "__main__":
    main()
