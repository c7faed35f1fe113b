"""A published ONNX file in a new process: the time to its first result, and its peak memory.

Compiling is measured in CPU time, beside that of `import torch`, which most machines can repeat.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.cases import prepared
from benchmarks.measuring import medians
from benchmarks.published import GRAPH
from benchmarks.startup import peer_scripts, session_script, start
from benchmarks.workloads import all_workloads

_FEEDS = 'dict(np.load(f"{folder}/inputs.npz"))'
_OURS, _PEERS = session_script("shapewright.onnx", _FEEDS), peer_scripts(_FEEDS)
_WARM, _COLD, _TORCH = "warm cache", "empty cache", "`import torch` alone"
SCRIPTS = {**_PEERS, _WARM: _OURS, _TORCH: "import torch"}


def measured(script: str, folder: Path, threads: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MiB."""
    before = os.times()
    seconds, mebibytes = start(script, False, folder, threads)
    after = os.times()
    return seconds, sum(after[2:4]) - sum(before[2:4]), mebibytes


def main() -> None:
    published = {name: each for name, each in all_workloads().items() if each.mode == "onnx"}
    parser = report.parser(__doc__)
    parser.add_argument("id", nargs="?", default="onnx_piper", choices=published)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as place:
        folder, case = Path(place), prepared(published[options.id]).folder.resolve()
        (folder / "net.onnx").symlink_to(case / GRAPH)
        (folder / "inputs.npz").symlink_to(case / "inputs.npz")
        for script in "import shapewright.compiler, onnx", *_PEERS.values(), SCRIPTS[_TORCH]:
            start(script, False, folder, options.threads)  # for their bytecode, and the peer's file
        cold = measured(_OURS, folder, options.threads)
        rounds = [
            {name: measured(script, folder, options.threads) for name, script in SCRIPTS.items()}
            for _ in range(options.rounds)
        ]
    figures = medians(rounds) | {_COLD: cold}
    rows = [[f"New process, {options.id}", "Seconds", "CPU time over the import's", "Peak MiB"]]
    for name in *_PEERS, _WARM, _COLD, _TORCH:
        seconds, cpu, mebibytes = figures[name]
        rows.append([name, f"{seconds:.2f}", f"{cpu / figures[_TORCH][1]:.2f}", f"{mebibytes:.0f}"])
    report.publish("onnx startup", report.table(rows), options.write)


if __name__ == "__main__":
    main()
