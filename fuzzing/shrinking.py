"""Cuts a failing case down until no simpler one fails in the same way."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from fuzzing.configs import Config, Input

Case = TypeVar("Case")


def shrink(
    case: Case,
    simpler: Callable[[Case], Iterable[Case]],
    fails: Callable[[Case], bool],
    seconds: float,
) -> Case:
    deadline, resume = time.monotonic() + seconds, 0
    while True:
        # The candidates before the last success have mostly just been tried, so they go last.
        candidates = list(enumerate(simpler(case)))
        for position, candidate in candidates[resume:] + candidates[:resume]:
            if time.monotonic() > deadline:
                return case
            if fails(candidate):
                case, resume = candidate, position
                break
        else:
            return case


def simpler_configs(config: Config) -> Iterator[Config]:
    """Configs with a step, an argument or part of an extent less. Not all of them are valid."""
    plan, steps = config.solved(), config.steps
    assert plan is not None
    tensors = config.tensors(plan)
    for number in reversed(range(len(steps))):
        # Its results become inputs, for the steps that read them.
        inputs = {**config.inputs, **{name: tensors[name] for name in steps[number].results}}
        yield Config(inputs, steps[:number] + steps[number + 1 :]).without_unread_inputs()
    for number, step in enumerate(steps):
        for name, value in step.arguments.items():
            others = {key: each for key, each in step.arguments.items() if key != name}
            for arguments in others, *({**step.arguments, name: n} for n in _below(value)):
                changed = step._replace(arguments=arguments)
                yield replace(config, steps=(*steps[:number], changed, *steps[number + 1 :]))
    for extent in dict.fromkeys(n for each in config.inputs.values() for n in each.shape):
        for smaller in _below(extent):
            inputs = {
                name: Input(dtype, tuple(smaller if n == extent else n for n in shape))
                for name, (dtype, shape) in config.inputs.items()
            }
            yield replace(config, inputs=inputs)


def _below(value: Any) -> list[int]:
    return sorted({1, value // 2, value - 1}) if type(value) is int and value > 1 else []
