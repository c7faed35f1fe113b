"""The steps of `examples/` beside their twins in PyTorch. Run as a module, it writes a case."""

from __future__ import annotations

import importlib
import itertools
import math
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.entries import Entry, Settings
from benchmarks.training import CHECKED_STEPS
from benchmarks.workloads import EXAMPLES, all_workloads

# On one batch, gradients would fade into subnormal numbers, which slow PyTorch down.
BATCHES = 16

Step = Callable[..., float]


def example(name: str) -> ModuleType:
    if str(EXAMPLES) not in sys.path:
        sys.path.append(str(EXAMPLES))  # As when one is run as a script.
    return importlib.import_module(name)


def trainer_of(name: str, threads: int) -> Any:
    make = example(name).Gan if name == "gan" else example(name).make_trainer
    return make(threads=threads)


def first_batches(name: str, count: int, scratch: Path) -> list[Any]:
    arguments = []
    if name == "finetune":
        subprocess.run([sys.executable, EXAMPLES / "digits" / "pictures.py", scratch], check=True)
        arguments = [scratch / "train"]
    return list(itertools.islice(example(name).batches(*arguments), count))


def state_of(trainer: Any) -> dict[str, np.ndarray]:
    """By the names that the twin has, with any adapters apart."""
    if not hasattr(trainer, "players"):
        state = {k: a for k, a in trainer.snapshot().items() if not k.startswith("trainer.")}
    else:
        players = zip(("generator", "critic"), trainer.players, strict=True)
        state = {f"{name}.{k}": a for name, (p, b, _) in players for k, a in (p | b).items()}
    renamed = {key.replace("nodes.n_", ""): array.copy() for key, array in state.items()}
    # A macro's nodes are joined to its name by "_", and a child module by ".".
    return {
        k.replace("plain_", "plain.").replace("shifted_", "shifted."): a for k, a in renamed.items()
    }


def twin_of(
    name: str, state: Mapping[str, np.ndarray], dtype: Any = None, layout: Any = None
) -> Any:
    import torch

    from benchmarks.twins import TWINS

    twin = TWINS[name]()
    twin.load_state_dict({key: torch.from_numpy(state[key]) for key in twin.state_dict()})
    return twin.to(dtype=dtype or torch.float32, memory_format=layout or torch.contiguous_format)


def tensors_of(batch: Any, dtype: Any = None, layout: Any = None) -> list[Any]:
    import torch

    from shapewright.tensor.trees import flatten

    tensors = map(torch.from_numpy, flatten(batch)[0])
    tensors = (each.to(dtype) if dtype and each.is_floating_point() else each for each in tensors)
    return [t.contiguous(memory_format=layout) if layout and t.ndim == 4 else t for t in tensors]


def shapewright(case: Case, threads: int) -> Settings:
    yield "default", lambda: _entry(trainer_of(case.workload.example, threads).step, _batches(case))


def pytorch(case: Case, threads: int, *, compiled: bool = False) -> Settings:
    import torch
    from safetensors.numpy import load_file

    torch.set_num_threads(threads)
    state = load_file(case.weights)

    def build(layout: torch.memory_format) -> Entry:
        twin = twin_of(case.workload.example, state, layout=layout)
        if compiled:
            twin.compile()
        batches = [tensors_of(each, layout=layout) for each in _batches(case)]
        return _entry(partial(twin.step, twin.optimizers()), batches)

    yield "default", partial(build, torch.contiguous_format)
    if any(each.ndim == 4 for each in state.values()):
        yield "channels-last", partial(build, torch.channels_last)


def _batches(case: Case) -> list[Any]:
    return pickle.loads((case.folder / "batches.pickle").read_bytes())


def _entry(step: Step, batches: Sequence[Any]) -> Entry:
    """The output is the first losses, as long as the latest is finite."""
    losses = itertools.starmap(step, itertools.cycle(batches))
    first = np.array([next(losses) for _ in range(CHECKED_STEPS)])
    return Entry(
        losses.__next__, lambda: first if math.isfinite(next(losses)) else first * math.nan
    )


def prepare(case: Case) -> None:
    import torch
    from safetensors.numpy import save_file

    name = case.workload.example
    state, batches = state_of(trainer_of(name, 1)), first_batches(name, BATCHES, case.folder)
    twin = twin_of(name, state, torch.float64)
    save_file({key: state[key] for key in twin.state_dict()}, case.weights)
    (case.folder / "batches.pickle").write_bytes(pickle.dumps(batches))
    step = partial(twin.step, twin.optimizers())
    losses = [step(*tensors_of(each, torch.float64)) for each in batches[:CHECKED_STEPS]]
    np.save(case.folder / "expected.npy", losses)


if __name__ == "__main__":
    prepare(Case(all_workloads()[sys.argv[1]], Path(sys.argv[2])))
