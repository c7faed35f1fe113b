"""ResNet-18 in a new process: the time to its first result, and its peak memory.

A time runs from starting the interpreter to the result, so it includes every import. Contestants
take turns, and all have their bytecode cached.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import shapewright as sw
from benchmarks import report
from benchmarks.measuring import medians

_OPENING = """
import os, sys
import numpy as np
folder, threads = sys.argv[1], int(sys.argv[2])
x = np.ones((1, 3, 224, 224), np.float32)
"""
# The high-water mark of getrusage would count the parent's memory too.
_CLOSING = """
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line), flush=True)
"""
_OURS = """
import shapewright as sw
sw.load(f"{folder}/net.safetensors", threads=threads)(x)
"""
_SESSION = """
import {runtime} as runtime
path, options = f"{{folder}}/net.onnx", runtime.SessionOptions()
options.intra_op_num_threads = threads
{keeping}
runtime.InferenceSession(path, options).run(None, {feeds})
"""
# ONNX Runtime's counterpart of our cache. The first start writes it.
_KEEPING = """
if os.path.exists(kept := f"{folder}/optimised.onnx"):
    path, options.graph_optimization_level = kept, runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
else:
    options.optimized_model_filepath, options.log_severity_level = kept, 3
"""
PEER = "ONNX Runtime"


def session_script(runtime: str, feeds: str, keeping: str = "") -> str:
    """Runs the folder's `net.onnx` on the value of the expression `feeds`."""
    return _SESSION.format(runtime=runtime, feeds=feeds, keeping=keeping)


def peer_scripts(feeds: str) -> dict[str, str]:
    return {
        PEER: session_script("onnxruntime", feeds),
        f"{PEER}, optimised file": session_script("onnxruntime", feeds, _KEEPING),
    }


SCRIPTS = {
    **peer_scripts('{"x": x}'),
    "warm cache": _OURS,
    "empty cache": _OURS,
    "NumPy alone": "",
    "NumPy and LLVM": "import llvmlite.binding",
}
_COMPILED = "torch.compile, empty cache"
_TORCH_COMPILE = """
sys.path.insert(0, folder)
import net, torch
torch.set_num_threads(threads)
with torch.no_grad():
    torch.compile(net.Model().eval())(torch.from_numpy(x))
"""


class Start(NamedTuple):
    seconds: float
    mebibytes: float


def start(script: str, is_cold: bool, folder: Path, threads: int) -> Start:
    cache = tempfile.mkdtemp(dir=folder) if is_cold else folder / "cache"
    environment = os.environ | {
        "SHAPEWRIGHT_CACHE": str(cache),
        "TORCHINDUCTOR_CACHE_DIR": str(cache),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    command = [sys.executable, "-c", _OPENING + script + _CLOSING, folder, str(threads)]
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        kibibytes = int(process.stdout.readline())
        return Start(time.perf_counter() - began, kibibytes / 1024)


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--symbolic", action="store_true", help="leave the batch and image free")
    parser.add_argument("--torch-compile", action="store_true", help="it needs a C++ compiler")
    options = parser.parse_args()

    plan = sw.zoo("resnet18")
    plan = plan if options.symbolic else plan.bind(B=1, H=224, W=224)
    scripts = SCRIPTS | ({_COMPILED: _TORCH_COMPILE} if options.torch_compile else {})
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        for suffix in ".safetensors", ".onnx", ".py":
            sw.export(plan, folder / f"net{suffix}", seed=0)
        _, *rounds = (  # The first fills the caches.
            {
                name: start(script, "empty" in name, folder, options.threads)
                for name, script in scripts.items()
            }
            for _ in range(options.rounds + 1)
        )
    figures = {name: Start(*each) for name, each in medians(rounds).items()}
    peer = figures[PEER]
    rows = [["New process", "Seconds", "Over ONNX Runtime's", "Peak MiB"]]
    for name, (seconds, mebibytes) in figures.items():
        rows.append([name, f"{seconds:.3f}", f"{seconds / peer.seconds:.2f}", f"{mebibytes:.0f}"])
    report.publish("startup", report.table(rows), options.write)


if __name__ == "__main__":
    main()
