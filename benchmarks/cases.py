"""The files that all contestants of a workload share, made once and kept on disk."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.workloads import EXAMPLES, HERE, Workload

CACHE = HERE.parent / ".benchmarks_cache"
_MAKERS = {
    "train": "training",
    "onnx": "published",
    "speech": "speech",
    "embedding": "embedding",
    "examples": "examples",
    "int8": "int8_preparation",
}


@dataclass(frozen=True)
class Case:
    """A workload with its weights, inputs, expected output and ONNX graphs."""

    workload: Workload
    folder: Path

    @property
    def weights(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def graphs(self) -> list[Path]:
        return sorted(self.folder.glob("*.onnx"))

    def inputs(self) -> list[np.ndarray]:
        with np.load(self.folder / "inputs.npz") as archive:
            return [aligned(array) for array in archive.values()]

    def expected(self) -> np.ndarray:
        return np.load(self.folder / "expected.npy")

    def new_output(self) -> np.ndarray:
        return aligned(np.zeros(self.expected().shape, np.float32))

    def error_of(self, output: np.ndarray) -> float:
        """The largest error as a fraction of the largest output. In int8, their lengths instead."""
        expected = self.expected()
        if self.workload.mode == "int8":
            return float(np.linalg.norm(output - expected) / np.linalg.norm(expected))
        return float(np.abs(output.reshape(expected.shape) - expected).max() / abs(expected).max())


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, so that no contestant depends on the allocator's luck."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def prepared(workload: Workload) -> Case:
    """The case, made in another process if its network, its maker or PyTorch has changed."""
    module = workload.bound_plan().to_python_source() if workload.source else ""
    if workload.example:
        module = (EXAMPLES / f"{workload.example}.py").read_text("utf-8")
    maker = _MAKERS.get(workload.mode, "preparation")
    facts = (workload, module, version("torch"), (HERE / f"{maker}.py").read_text("utf-8"))
    folder = CACHE / workload.id / hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    if not folder.exists():
        print(f"{workload.id}: preparing weights and graphs", file=sys.stderr)
        shutil.rmtree(folder.parent, ignore_errors=True)
        partial = folder.with_suffix(".partial")
        partial.mkdir(parents=True)
        command = [sys.executable, "-m", f"benchmarks.{maker}", workload.id, str(partial)]
        done = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"preparation failed:\n{done.stderr[-2000:]}")
        partial.rename(folder)
    return Case(workload, folder)
