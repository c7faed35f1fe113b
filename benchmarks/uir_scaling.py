"""How the time of each `.uir` command grows from a chain of 10,000 bindings to one of 100,000.

python benchmarks/uir_scaling.py [SHORT LONG]
"""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from shapewright import uir

OPS = ("add {} 7", "mul {} 3", "xor {} 21", "max {} -1000")


def chain(length: int) -> str:
    """A load, `length` ops that each use the one before, and a store."""
    lines = ["%m = buffer 1 [1] dtype=i32 slot=0", "%cell = shrink %m 0 []", "%0 = load %cell"]
    for number, op in zip(range(length), itertools.cycle(OPS)):
        lines.append(f"%{number + 1} = {op.format(f'%{number}')}")
    return "\n".join([*lines, f"%out = %{length}", "%s = store %cell %out", "%m1 = after %m %s"])


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = action()
    return time.process_time() - start, result


def seconds(length: int) -> Iterator[tuple[str, float]]:
    text = chain(length)
    spent, program = timed(lambda: uir.parse(text))
    yield "parse and verify", spent
    spent, expected = timed(lambda: uir.run(program, backend="interpreter"))
    yield "interpret", spent
    spent, actual = timed(lambda: uir.run(program, threads=1))
    assert actual.buffers[0] == expected.buffers[0]
    yield "compile and run", spent
    for command in (uir.simplify, uir.render):
        yield command.__name__, timed(lambda command=command: command(program))[0]


def main(short: int = 10_000, long: int = 100_000) -> None:
    dict(seconds(100))  # Imports and LLVM's start-up are not part of the growth.
    first, second = dict(seconds(short)), dict(seconds(long))
    print(f"{'CPU seconds':18}{short:>10,}{long:>10,}{'ratio':>8}")
    for stage, less in first.items():
        print(f"{stage:18}{less:10.2f}{second[stage]:10.2f}{second[stage] / less:8.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
