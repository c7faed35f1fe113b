"""Reading a CSV file of a million rows by 20, beside `np.loadtxt`: CPU time and peak memory.

Each contestant has a new process. The peak is that of the whole process, with its imports.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.cases import CACHE
from benchmarks.measuring import medians

COLUMNS = 20
PEER = "`np.loadtxt`, as float32"

_SCRIPT = """
import json, sys, time
from pathlib import Path
import numpy as np
path = Path(sys.argv[1])
{imports}
began = time.process_time()
{work}
seconds = time.process_time() - began
peak = next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line)
print(json.dumps([seconds, int(peak) / 1024, len(last), float(last.mean(dtype=float))]))
"""
_OURS = """
import shapewright as sw
from shapewright.data import Preparation
from shapewright.data.dataset import prepare
from shapewright.data.sources import Reading, open_source
plan = sw.resolve("linear(1)", input_shape=("B", 19))
"""
_READING = """
source = open_source(path, Reading(target="c19"))
last = source.target
"""
CONTESTANTS = {
    PEER: ("", 'last = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)[:, -1]'),
    "Shapewright, reading": (_OURS, _READING),
    "Shapewright, also splitting and standardising": (
        _OURS,
        _READING + "prepare(source, plan, loss=None, held_out=0.1, seed=0, known=Preparation())",
    ),
}


def table_file(rows: int) -> Path:
    path = CACHE / "tables" / f"{rows}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        values = np.random.default_rng(0).standard_normal((rows, COLUMNS))
        header = ",".join(f"c{number}" for number in range(COLUMNS))
        np.savetxt(path.with_suffix(".part"), values, "%.6f", ",", header=header, comments="")
        path.with_suffix(".part").rename(path)
    return path


def measure(name: str, path: Path) -> list[float]:
    imports, work = CONTESTANTS[name]
    command = [sys.executable, "-c", _SCRIPT.format(imports=imports, work=work), path]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prepare", action="store_true", help="only write the file")
    options = parser.parse_args()
    path = table_file(options.rows)
    if options.prepare:
        return
    rounds = [{name: measure(name, path) for name in CONTESTANTS} for _ in range(options.rounds)]
    figures = medians(rounds)
    peer_seconds, peer_peak, *expected = figures[PEER]
    rows = [[f"{options.rows:,} rows", "CPU seconds", "Over NumPy's", "Peak MiB", "Over NumPy's"]]
    for name, (seconds, peak, *found) in figures.items():
        np.testing.assert_allclose(found, expected, atol=1e-8, err_msg=name)
        times, peaks = f"{seconds / peer_seconds:.2f}", f"{peak / peer_peak:.2f}"
        rows.append([name, f"{seconds:.2f}", times, f"{peak:.0f}", peaks])
    report.publish("tables", report.table(rows), options.write)


if __name__ == "__main__":
    main()
