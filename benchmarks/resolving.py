"""How fast networks resolve, parsing included, and how fast `shapewright check` starts.

Times are the least CPU time of several runs, each library in a process of its own.
"""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import report

NODES, SHORT, LONG = 1_000, 4_000, 40_000
RUNS = 7
SMALL_FILE = "input([B, 16])\noutput([B, 10])\nlinear(64)\nrelu()\nlinear()\n"
RESIDUAL = "conv(h, 8, kernel_size=3, padding=1)\nbatch_norm()\nh = add(h, relu())\n"

Config = tuple[str, tuple[Any, ...], tuple[Any, ...]]

# Each gives a config of that many nodes, with its input and output shapes.
NETWORKS: dict[str, Callable[[int], Config]] = {
    "equal layers": lambda n: ("linear(32)\nrelu()\n" * (n // 2), ("B", 32), ("B", 32)),
    "no two layers alike": lambda n: (
        "".join(f"linear({k + 1})\nrelu()\n" for k in range(n // 2)),
        ("B", 32),
        ("B", n // 2),
    ),
    "residual convolutions": lambda n: (
        "h = x\n" + RESIDUAL * (n // 4),
        ("B", 8, 16, 16),
        ("B", 8, 16, 16),
    ),
    "solved backwards": lambda n: (
        "linear()\nrelu()\n" + "pad(1, 0)\nrelu()\n" * (n // 2 - 1),
        ("B", 8),
        ("B", n),
    ),
}


def time_resolving(library: str, nodes: int) -> dict[str, float]:
    resolve, times = import_module(library).resolve, {}
    for name, network in NETWORKS.items():
        source, input_shape, output_shape = network(nodes)
        runs = []
        for _ in range(RUNS if nodes == NODES else 2):
            start = time.process_time()
            plan = resolve(source, input_shape=input_shape, output_shape=output_shape)
            runs.append(time.process_time() - start)
            assert len(plan.nodes) == nodes
            del plan
        times[name] = min(runs)
    return times


def in_process_of_its_own(library: str, nodes: int) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.resolving", "--worker", library, str(nodes)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def time_command(command: Sequence[str]) -> float:
    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    runs = []
    for _ in range(3):
        start = children()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        runs.append(children() - start)
    return min(runs)


def markdown() -> str:
    ours, short, long = (in_process_of_its_own("shapewright", n) for n in (NODES, SHORT, LONG))
    theirs = in_process_of_its_own("hndl", NODES) if find_spec("hndl") else {}
    rows = [["Network", f"{NODES:,} nodes", "HNDL", "Speed-up", f"{LONG:,} nodes over {SHORT:,}"]]
    for name, seconds in ours.items():
        peer = theirs.get(name)
        versus = [f"{peer * 1e3:.0f} ms", f"{peer / seconds:.1f}x"] if peer else ["", ""]
        rows.append([name, f"{seconds * 1e3:.0f} ms", *versus, f"{long[name] / short[name]:.1f}x"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "small.hndl")
        path.write_text(SMALL_FILE)
        check = time_command(
            [str(Path(sys.executable).with_name("shapewright")), "check", str(path)]
        )
    torch = time_command([sys.executable, "-c", "import torch"])
    return (
        f"{report.table(rows)}\n\n`shapewright check` takes {check * 1e3:.0f} ms, "
        f"{check / torch:.2f} of the {torch * 1e3:.0f} ms of `import torch`."
    )


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(time_resolving(options.worker[0], int(options.worker[1]))))
    else:
        report.publish("resolving", markdown(), options.write)


if __name__ == "__main__":
    main()
