"""Hand-scheduled `.uir` programs as native code, against our own C through a C compiler."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.workloads import HERE
from shapewright import uir
from shapewright.ir.program import Program
from shapewright.runtime import host_target

Buffers = dict[int, np.ndarray]

LEVELS = ["-O2", "-O3 -march=native"]
if host_target().name == "avx512":  # Compilers keep to half of its width unless they are asked.
    LEVELS.append(f"{LEVELS[-1]} -mprefer-vector-width=512")
ONE_THREAD = """
void uir_parallel_for(int32_t n, void (*body)(int32_t, void *), void *ctx) {
  for (int32_t task = 0; task < n; task++) body(task, ctx);
}
"""


def built(program: Program, compiler: str, flags: str) -> Callable[[Buffers], Buffers]:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "a.c"), Path(folder, "a.so")
        source.write_text(uir.render(program) + ONE_THREAD)
        command = [compiler, *flags.split(), "-ffp-contract=off", "-shared", "-fPIC", source]
        subprocess.run([*command, "-o", library, "-lm"], check=True)
        kernel = ctypes.CDLL(str(library)).kernel

    def call(given: Buffers) -> Buffers:
        *inputs, last = given.values()
        arrays = [*inputs, last.copy()]  # As a `Runner` copies what the program writes.
        kernel(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        return dict(enumerate(arrays))

    return call


def race(program: Program, compiler: str, rounds: int) -> tuple[list[float], bool]:
    """The least time of native code and then of each build, and whether all gave the same bits."""
    rng = np.random.default_rng(0)
    given = dict(enumerate(rng.standard_normal(b.shape, np.float32) for b in program.buffers))
    runner = uir.Runner(program, threads=1)
    calls = [lambda given: runner(given).buffers, *(built(program, compiler, f) for f in LEVELS)]
    bits = {b"".join(map(np.ndarray.tobytes, call(given).values())) for call in calls}
    least = [float("inf")] * len(calls)
    for _ in range(rounds):
        for number, call in enumerate(calls):
            start = time.perf_counter()
            call(given)
            least[number] = min(least[number], time.perf_counter() - start)
    return least, len(bits) == 1


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--cc", default=os.environ.get("CC", "gcc"))
    options = parser.parse_args()
    rows = [["Milliseconds", "native", *(f"{options.cc} {flags}" for flags in LEVELS), "Ratio"]]
    for path in sorted(HERE.glob("uir/*.uir")):
        seconds, is_same = race(uir.parse_file(path), options.cc, options.rounds)
        if not is_same:
            sys.exit(f"{path.name}: the results differ")
        ratio = min(seconds[1:]) / seconds[0]
        rows.append([path.name, *(f"{each * 1e3:.1f}" for each in seconds), f"{ratio:.2f}"])
    report.publish("hand-written schedules", report.table(rows), options.write)
    return 0


if __name__ == "__main__":
    sys.exit(main())
