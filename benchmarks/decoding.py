"""Tokens a second for SmolLM2-135M at 16 bits, beside llama.cpp and transformers.

Each contestant has its own process, and they take turns. Each decodes greedily after the same
prompts. Prefill is timed up to the first new token, and decoding from there on.
"""

from __future__ import annotations

import argparse
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from benchmarks import llama_cpp, report
from benchmarks.cases import CACHE
from benchmarks.measuring import MIB, peak_memory, resident_memory
from benchmarks.processes import Process, Reply, replier
from shapewright.diagnostics import counted

NAME = "smollm2_135m"
OURS, PEER, REFERENCE = "shapewright", "llama.cpp f16", "transformers float32"
# Rounded weights tip close calls, but a peer that is set up wrongly agrees on next to none.
MIN_AGREEMENT = 0.5
TURN_TOKENS = 32
PROSE = CACHE / "prose.npy"


class Decode(Protocol):
    def __call__(
        self, ids: np.ndarray, count: int, continues: bool = False
    ) -> Iterator[tuple[int, float]]:
        """Each new token, with the time at which it was known.

        With `continues`, the ids follow all of the last call's but its last new token.
        """


Contestants = Mapping[str, Sequence[Callable[[int, int], Decode]]]
"""Each one's settings, as functions of the threads and the most positions."""
Runs = dict[str, list[Reply]]
"""Each contestant's generations, in all its settings."""


def checkpoint() -> str:
    from shapewright.zoo import CHECKPOINTS

    return CHECKPOINTS[NAME]


def decode_with(model) -> Decode:
    """For one of our models."""
    session = None

    def decode(ids: np.ndarray, count: int, continues: bool = False) -> Iterator[tuple[int, float]]:
        nonlocal session
        if continues:
            session.rewind(-1)
        else:
            session = model.session()
        return ((int(x[0]), time.perf_counter()) for x in session.stream(ids, count))

    return decode


def shapewright(threads: int, positions: int) -> Decode:
    import shapewright as sw

    return decode_with(sw.load(checkpoint(), threads=threads))


def transformers(threads: int, positions: int) -> Decode:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    repository, past = checkpoint().removeprefix("hf://"), None
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()

    @torch.inference_mode()
    def decode(ids: np.ndarray, count: int, continues: bool = False) -> Iterator[tuple[int, float]]:
        # A bare loop, which spares it the overhead of its own `generate`.
        nonlocal past
        tokens, past = torch.from_numpy(ids), past if continues else None
        for _ in range(count):
            result = model(tokens, past_key_values=past, use_cache=True, logits_to_keep=1)
            tokens, past = result.logits.argmax(2), result.past_key_values
            yield int(tokens), time.perf_counter()

    return decode


def llama(kind: str, flash_attention: bool, threads: int, positions: int) -> Decode:
    path = llama_cpp.gguf_file(checkpoint(), kind)
    return llama_cpp.Decoder(path, threads, positions, flash_attention)


def llama_settings(kind: str) -> list[Callable[[int, int], Decode]]:
    return [partial(llama, kind, flash) for flash in (False, True)]


CONTESTANTS: Contestants = {
    OURS: [shapewright],
    PEER: llama_settings("f16"),
    REFERENCE: [transformers],
}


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


def generation(decode: Decode, length: int, repeat: int, count: int) -> Reply:
    """Speeds in tokens a second. `turn` is that of a further prompt in the same conversation."""
    ids, more = prompt(length, repeat), prompt(TURN_TOKENS, repeat + 1)
    start = time.perf_counter()
    tokens, times = zip(*decode(ids, count), strict=True)
    ((_, answered),) = decode(more, 1, continues=True)
    return {
        "length": length,
        "repeat": repeat,
        "tokens": tokens,
        "prefill": length / (times[0] - start),
        "decode": (count - 1) / (times[-1] - times[0]),
        "turn": TURN_TOKENS / (answered - times[-1]),
        "peak": peak_memory(),
        "resident": resident_memory(),
    }


def serve(contestants: Contestants, options: argparse.Namespace) -> None:
    """Be the worker that `race` asked for."""
    reply, (name, setting) = replier(), options.worker
    positions = max(options.prompts) + options.tokens + TURN_TOKENS
    decode = contestants[name][int(setting)](options.threads, positions)
    warm_up = partial(decode, prompt(TURN_TOKENS, -1), 2)
    list(warm_up())
    reply({})
    for line in sys.stdin:
        list(warm_up())  # Its threads have slept, and the others have had the caches.
        reply(generation(decode, *json.loads(line), options.tokens))


def race(module: str, contestants: Contestants, options: argparse.Namespace) -> Runs:
    """`module` must `serve` these contestants when it is given `--worker`."""
    runs: Runs = {name: [] for name in contestants}

    def checked(name: str, reply: Reply) -> Reply:
        if "failure" in reply:
            raise SystemExit(f"{name} failed: {reply['failure']}")
        return reply

    with ExitStack() as stack:
        workers = []
        for name, settings in contestants.items():
            pool = 1 if name.startswith(OURS) else options.threads
            pools = {"OMP_NUM_THREADS": str(pool), "OPENBLAS_NUM_THREADS": "1"}
            for setting in range(len(settings)):
                arguments = [*sys.argv[1:], "--worker", name, str(setting)]
                worker = stack.enter_context(closing(Process(module, arguments, pools)))
                checked(name, worker.listen())
                workers.append((name, worker))
        for repeat in range(options.rounds):
            for length in options.prompts:
                for name, worker in workers:
                    runs[name].append(run := checked(name, worker.ask([length, repeat])))
                    speeds = ", ".join(f"{x} {run[x]:.1f}" for x in ("prefill", "decode", "turn"))
                    print(f"{name}, {length} tokens: {speeds}", file=sys.stderr)
    return runs


def agreements(runs: Runs, location: str) -> dict[str, float]:
    """The fraction of the first round's tokens that are the likeliest after those before them.

    The judge is our whole network in one call, with float32 sums and no cache.
    """
    import shapewright as sw

    model = sw.load(location)

    @cache
    def fraction(length: int, *tokens: int) -> float:
        logits = model(np.hstack([prompt(length, 0), [tokens[:-1]]]))
        return float(np.mean(logits[0, length - 1 :].argmax(1) == tokens))

    return {
        name: np.mean([fraction(x["length"], *x["tokens"]) for x in each if not x["repeat"]])
        for name, each in runs.items()
    }


def require_agreement(agreed: Mapping[str, float]) -> None:
    for name, fraction in agreed.items():
        if fraction < MIN_AGREEMENT:
            raise SystemExit(
                f"wrong: only {fraction:.0%} of the tokens of {name} are the likeliest"
            )


def best_speeds(runs: Sequence[Reply]) -> dict[str, float]:
    """By the title of their column. Each is that of the setting which does best at it."""
    lengths = sorted({run["length"] for run in runs})
    columns = {f"Prefill {n:,}": ("prefill", n) for n in lengths}
    columns |= {f"Decode after {n:,}": ("decode", n) for n in lengths}
    columns[f"Second turn after {lengths[-1]:,}"] = ("turn", lengths[-1])
    return {
        title: max(run[phase] for run in runs if run["length"] == length)
        for title, (phase, length) in columns.items()
    }


def final_memory(runs: Sequence[Reply], kind: str) -> int:
    """After the last round's longest prompt, in the setting that needs least.

    Our cache grows with the prompt, while llama.cpp's has room for the longest from the start.
    """
    last = max((run["repeat"], run["length"]) for run in runs)
    return min(run[kind] for run in runs if (run["repeat"], run["length"]) == last)


def markdown(runs: Runs, agreed: Mapping[str, float]) -> str:
    speeds = {name: best_speeds(each) for name, each in runs.items()}
    rows = [["Tokens/s", *speeds[OURS], "Same tokens", "Peak MiB"]]
    for name, each in runs.items():
        cells = (f"{speed:.1f}" for speed in speeds[name].values())
        peak = final_memory(each, "peak")
        rows.append([name, *cells, f"{agreed[name]:.0%}", f"{peak / MIB:.0f}"])
    if PEER in runs:
        ratios = (f"{ours / speeds[PEER][title]:.2f}" for title, ours in speeds[OURS].items())
        rows.append([f"Ours over {PEER}", *ratios, "", ""])
    return report.table(rows)


def checkpoint_bytes(location: str) -> int:
    from shapewright.weights.locations import weight_files

    return sum(path.stat().st_size for path in weight_files(location))


def prepare(names: Sequence[str]) -> None:
    """Here, so that no contestant's peak includes the making."""
    if PEER in names:
        if not find_spec("llama_cpp"):
            raise SystemExit("llama.cpp is not built: run `make bench-peers`, or give --alone")
        llama_cpp.gguf_file(checkpoint(), "f16")
    if not PROSE.exists():
        write_prose()


def results(names: Sequence[str], options: argparse.Namespace) -> str:
    size = checkpoint_bytes(checkpoint())
    runs = race("benchmarks.decoding", {name: CONTESTANTS[name] for name in names}, options)
    rate = bandwidth(size, options.threads)
    for ours, theirs in zip(runs[OURS], runs.get(REFERENCE, ()), strict=False):
        if ours["tokens"] != theirs["tokens"]:
            raise SystemExit("wrong: our tokens are not those of transformers in float32")
    require_agreement(agreed := agreements(runs, checkpoint()))
    facts = (
        f"The best of {counted(options.rounds, 'round')}, on {options.threads} threads. "
        f"NumPy reads memory at {rate / 1e9:.1f} GB/s, which is the {size / MIB:.0f} MiB of 16-bit "
        f"weights {rate / size:.1f} times a second."
    )
    peer = f" llama.cpp is that of {llama_cpp.build()}." if PEER in runs else ""
    return f"{markdown(runs, agreed)}\n\n{facts}{peer}"


def parser(description: str | None) -> argparse.ArgumentParser:
    """With the options that `race` and `serve` read."""
    parser = report.parser(description)
    parser.add_argument("--prepare", action="store_true", help="only make the files that it needs")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=32, help="new tokens in each generation")
    parser.add_argument("--rounds", type=int, default=3, help="generations after each prompt")
    parser.add_argument("--prompts", type=int, nargs="+", default=[32, 512, 1600], metavar="LENGTH")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    return parser


def main() -> None:
    own = parser(__doc__)
    own.add_argument("--alone", action="store_true", help="no peers")
    own.add_argument("--no-transformers", action="store_true", help="only llama.cpp as a peer")
    options = own.parse_args()
    if options.worker:
        serve(CONTESTANTS, options)
        return
    names = [OURS] if options.alone else [OURS, PEER] if options.no_transformers else [*CONTESTANTS]
    prepare(names)
    if not options.prepare:
        report.publish("decoding", results(names, options), options.write)


if __name__ == "__main__":
    main()
