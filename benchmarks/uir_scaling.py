"""How the time of each `.uir` command grows from a chain of 10,000 bindings to one of 100,000."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import report
from shapewright import uir

SHORT, LONG = 10_000, 100_000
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


def main() -> None:
    options = report.parser(__doc__).parse_args()
    dict(seconds(100))  # Imports and LLVM's start-up are not part of the growth.
    short, long = dict(seconds(SHORT)), dict(seconds(LONG))
    rows = [["CPU seconds", f"{SHORT:,} bindings", f"{LONG:,}", "Ratio"]]
    for stage, less in short.items():
        rows.append([stage, f"{less:.2f}", f"{long[stage]:.2f}", f"{long[stage] / less:.1f}"])
    report.publish("long programs", report.table(rows), options.write)


if __name__ == "__main__":
    main()
