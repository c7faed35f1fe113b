"""A published ONNX file in a new process: the time to its first result, and its peak memory.

Compiling is measured in CPU time, beside that of `import torch`, which most machines can repeat.
"""

from __future__ import annotations

import os
import statistics
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.cases import prepared
from benchmarks.startup import start
from benchmarks.workloads import all_workloads

_SCRIPT = """
import {runtime} as runtime
options = runtime.SessionOptions()
options.intra_op_num_threads = threads
session = runtime.InferenceSession(f"{{folder}}/case/model.onnx", options)
session.run(None, dict(np.load(f"{{folder}}/case/inputs.npz")))
"""
_OURS = _SCRIPT.format(runtime="shapewright.onnx")
_PEER, _TORCH, _COLD = "ONNX Runtime", "`import torch` alone", "empty cache"
SCRIPTS = {
    _PEER: _SCRIPT.format(runtime="onnxruntime"),
    "warm cache": _OURS,
    _TORCH: "import torch",
}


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
        folder = Path(place)
        (folder / "case").symlink_to(prepared(published[options.id]).folder.resolve())
        for script in "import shapewright.compiler, onnx", SCRIPTS[_PEER], SCRIPTS[_TORCH]:
            start(script, False, folder, options.threads)  # for their bytecode
        cold = measured(_OURS, folder, options.threads)
        rounds = [
            [measured(script, folder, options.threads) for script in SCRIPTS.values()]
            for _ in range(options.rounds)
        ]
    figures = {
        name: tuple(map(statistics.median, zip(*runs, strict=True)))
        for name, runs in zip(SCRIPTS, zip(*rounds, strict=True), strict=True)
    } | {_COLD: cold}
    rows = [[f"New process, {options.id}", "Seconds", "CPU time over the import's", "Peak MiB"]]
    for name in _PEER, "warm cache", _COLD, _TORCH:
        seconds, cpu, mebibytes = figures[name]
        rows.append([name, f"{seconds:.2f}", f"{cpu / figures[_TORCH][1]:.2f}", f"{mebibytes:.0f}"])
    report.publish("onnx startup", report.table(rows), options.write)


if __name__ == "__main__":
    main()
