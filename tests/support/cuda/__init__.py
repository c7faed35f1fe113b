"""Builds rendered CUDA against our emulator, and runs it. Many programs share one build."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

FOLDER = Path(__file__).parent
FLAGS = ["-std=c++17", "-ffp-contract=off", "-pthread", "-include", FOLDER / "emulator.h"]
SANITIZERS = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


class Emulated(NamedTuple):
    buffers: list
    copied_bytes: int


class EmulatorError(Exception):
    pass


def emulate(jobs, folder, flags=SANITIZERS):
    """Each job is the text of `render-cuda`, and its buffers in slot order."""
    parts, calls = [], []
    for number, (text, buffers) in enumerate(jobs):
        parts.append(f"namespace job{number} {{\n{text}}}")
        pointers = ", ".join(f"Any{{at[{slot}]}}" for slot in range(len(buffers)))
        call = f"[](void **at) {{ job{number}::kernel({pointers}); }}"
        sizes = "".join(f"{buffer.nbytes}, " for buffer in buffers)
        calls.append(f"{{ size_t n[] = {{{sizes}0}}; exchange({call}, {len(buffers)}, n); }}")
    pointer = "struct Any { void *p; template <class T> operator T *() { return (T *)p; } };"
    main = ["int main() {", "using emulator::exchange;", *calls, "}"]
    (folder / "all.cc").write_text("\n".join([pointer, *parts, *main]))
    _run(["g++", *FLAGS, *flags, folder / "all.cc", "-o", folder / "all"])
    data = _run([folder / "all"], b"".join(b.tobytes() for _, buffers in jobs for b in buffers))
    results, position = [], 0
    for _, buffers in jobs:
        arrays = []
        for like in (*buffers, np.zeros((), np.uint64)):
            arrays.append(np.ndarray(like.shape, like.dtype, data, position))
            position += like.nbytes
        results.append(Emulated(arrays[:-1], int(arrays[-1])))
    return results


def _run(command, data=b""):
    result = subprocess.run(command, input=data, capture_output=True, check=False, timeout=600)
    if result.returncode:
        raise EmulatorError(result.stderr.decode()[-3000:])
    return result.stdout
