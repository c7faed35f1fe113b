"""Training: the contestants, and the files that they share. Run as a module, it writes those."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.entries import Entry, Settings
from benchmarks.workloads import all_workloads

# Each loss depends on every update before it. Adam takes a full step even for a gradient that is
# only rounding: at a rate of 1e-3, PyTorch's own float32 losses for ResNet-20 fail the check.
CHECKED_STEPS = 3
LR = 1e-4


def shapewright(case: Case, threads: int) -> Settings:
    def build() -> Entry:
        import shapewright as sw

        plan, optimizer = case.workload.plan(), sw.AdamW(LR)
        trainer = sw.Trainer(plan, "cross_entropy", optimizer, case.weights, threads=threads)
        return _entry(partial(trainer.step, *case.inputs()))

    yield "default", build


def pytorch(case: Case, threads: int, *, compiled: bool = False) -> Settings:
    import torch

    torch.set_num_threads(threads)

    def build(layout: torch.memory_format) -> Entry:
        return _entry(_torch_step(case, torch.float32, layout, compiled=compiled))

    yield "default", partial(build, torch.contiguous_format)
    if any(len(entry.shape) == 4 for entry in case.workload.plan().state.values()):
        yield "channels-last", partial(build, torch.channels_last)


def _entry(step: Callable[[], float]) -> Entry:
    """The output is the first losses, as long as the latest shows that training still works."""
    first = np.array([step() for _ in range(CHECKED_STEPS)])
    return Entry(step, lambda: first if step() < first[0] else first * math.nan)


def _torch_step(case: Case, dtype, layout, *, compiled: bool = False) -> Callable[[], float]:
    import torch

    from shapewright.torch import build
    from shapewright.weights import load_into

    module = load_into(build(case.workload.bound_plan()), case.weights)
    module.train().to(dtype, memory_format=layout)
    optimizer = torch.optim.AdamW(module.parameters(), LR, fused=True)
    x, target = map(torch.from_numpy, case.inputs())
    x = x.to(dtype) if x.is_floating_point() else x
    x, target = x.contiguous(memory_format=layout) if x.ndim == 4 else x, target.flatten()

    def loss_of(x, target):
        logits = module.forward(x)  # Without our checks on the inputs.
        return torch.nn.functional.cross_entropy(logits.flatten(0, -2), target)

    forward = torch.compile(loss_of) if compiled else loss_of

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(x, target)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def prepare(case: Case) -> None:
    import torch
    from safetensors.numpy import save_file

    from benchmarks.preparation import sample
    from shapewright.weights import load_state

    workload, generator = case.workload, np.random.default_rng(0)
    plan = workload.bound_plan()
    state = load_state(plan, seed=0)
    save_file({key: state[key] for key, e in plan.state.items() if not e.tied_to}, case.weights)
    *positions, classes = plan.output_shape
    x = sample(workload, workload.batch, generator)
    np.savez(case.folder / "inputs.npz", x, generator.integers(classes, size=positions))
    step = _torch_step(case, torch.float64, torch.contiguous_format)
    np.save(case.folder / "expected.npy", [step() for _ in range(CHECKED_STEPS)])


if __name__ == "__main__":
    prepare(Case(all_workloads()[sys.argv[1]], Path(sys.argv[2])))
