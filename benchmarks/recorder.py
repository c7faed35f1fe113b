"""Runs one job of the replay, and prints the routines that LLVM was given and a result's digest.

It must work with every commit, so it uses only the public interface, and listens at llvmlite's.
"""

from __future__ import annotations

import hashlib
import json
import re
import sys
from typing import Any

import llvmlite.binding as llvm
import numpy as np

import shapewright as sw

_SIZES = {"B": 1, "H": 64, "W": 64}
_LENGTH = 24


def routines_in(text: str) -> list[str]:
    """Digests of the kernels' bodies. Their names follow from their order, so they are left out."""
    bodies = re.findall(r"^define void @kernel.*?\n(.*?)^}", text, re.MULTILINE | re.DOTALL)
    return [_digest(_renumbered(re.sub(r"@kernel\w*", "@", body)).encode()) for body in bodies]


def _renumbered(body: str) -> str:
    """Values are numbered as they are made, which can be in another order from run to run."""
    numbers: dict[str, int] = {}
    return re.sub(r"%v\d+", lambda name: f"%v{numbers.setdefault(name[0], len(numbers))}", body)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def run(job: dict[str, Any]) -> tuple[list[np.ndarray], list[str]]:
    """The results, and the label of each step."""
    shapes = {key: job.get(key) for key in ("input_shape", "output_shape", "input_dtype")}
    plan = sw.resolve(job["source"], **shapes)
    plan = plan.bind(B=job["batch"]) if "batch" in job else plan
    bound = plan.bind(**{name: _SIZES.get(name, _LENGTH) for name in plan.symbols})
    rng = np.random.default_rng(0)
    inputs = [(rng.random(p.shape) + 0.5).astype(p.dtype) for p in bound.inputs.values()]
    if job.get("mode") == "train":
        (output,) = bound.outputs.values()
        trainer = sw.Trainer(plan, seed=0, threads=2)
        trainer.step(*inputs, np.zeros(output.shape[:-1], np.int64))
        return list(trainer.state_dict().values()), []
    model = sw.compile(plan, seed=0, threads=2)
    results = [model(*inputs)]
    takes_ids = [each.dtype.kind for each in inputs] == ["i"]
    if "batch" not in job and takes_ids and results[0].ndim == 3:  # A language model.
        results.append(model.generate(inputs[0], 2))
    return results, [kernel.label for kernel in model.profile(*inputs, repeats=1)]


def main() -> None:
    routines: list[str] = []
    parse = llvm.parse_assembly

    def listening(text: str, *rest: Any) -> Any:
        routines.extend(routines_in(text))
        return parse(text, *rest)

    llvm.parse_assembly = listening
    results, steps = run(json.loads(sys.argv[1]))
    assert routines, "no kernel reached LLVM"
    bits = _digest(b"".join(each.tobytes() for each in results))
    print(json.dumps({"routines": sorted(routines), "steps": steps, "bits": bits}))


if __name__ == "__main__":
    main()
