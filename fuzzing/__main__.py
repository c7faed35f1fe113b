"""Checks one case for each seed, and prints each failure, shrunk. Exits with 1 if there is one."""

from __future__ import annotations

import argparse
import importlib
import sys
import time
from collections import Counter
from contextlib import closing
from types import ModuleType

from fuzzing.isolation import Fault, Worker, fault_of
from fuzzing.shrinking import shrink

_SHRUNK_PER_KIND = 3


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.compile_once and options.fuzzer != "networks":
        parser.error("--compile-once is for networks")
    fuzzer = importlib.import_module(f"fuzzing.{options.fuzzer}")
    kinds: Counter[str] = Counter()
    strictness = {"compile_once": True} if options.compile_once else {}
    start = time.monotonic()
    with closing(Worker(fuzzer.__name__, options.timeout)) as worker:
        for seed in options.seeds:
            try:
                case = fuzzer.generate(seed, **strictness)
            except Exception as error:
                case, fault = None, fault_of(error)
            else:
                fault = worker.verdict(fuzzer.check, case)
            if fault:
                kinds[fault.kind] += 1
                # Wrong results have many causes. One exception, raised in one place, has few.
                is_new = "differs" in fault.kind or kinds[fault.kind] <= _SHRUNK_PER_KIND
                print(f"seed {seed}: {fault.kind}", flush=True)
                if is_new and case is not None:
                    case, fault = _shrunk(fuzzer, worker, case, fault, options.shrink)
                if is_new:
                    print(f"{case}\n{fault.detail}\n", flush=True)
    print(f"{len(options.seeds)} cases in {time.monotonic() - start:.0f} s, {kinds.total()} failed")
    for kind, count in kinds.most_common():
        print(f"{count:6}  {kind}")
    return 1 if kinds else 0


def _shrunk(
    fuzzer: ModuleType, worker: Worker, case: object, fault: Fault, seconds: float
) -> tuple[object, Fault]:
    faults = [fault]

    def fails(candidate: object) -> bool:
        found = worker.verdict(fuzzer.check, candidate)
        faults.extend([found] if found and found.kind == fault.kind else [])
        return faults[-1] is found

    return shrink(case, fuzzer.simpler, fails, seconds), faults[-1]


def _seeds(text: str) -> range:
    first, _, stop = text.partition(":")
    return range(int(first), int(stop) if stop else int(first) + 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m fuzzing", description=__doc__)
    parser.add_argument("fuzzer", choices=["networks", "programs", "parsers", "resolving"])
    parser.add_argument("--seeds", type=_seeds, default="0:100", help="FIRST:STOP, or one seed")
    parser.add_argument("--shrink", type=float, default=20, help="seconds to spend on each failure")
    parser.add_argument("--timeout", type=float, default=120, help="seconds that count as a hang")
    parser.add_argument(
        "--compile-once", action="store_true", help="a network must not need code for each size"
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
