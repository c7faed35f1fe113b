"""Valid and invalid networks. Each must resolve, as HNDL resolves it, or get a fitting error."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import shapewright as sw
from fuzzing import hndl_oracle
from fuzzing.arguments import SMALL
from fuzzing.configs import Config
from fuzzing.growing import Grower
from fuzzing.isolation import Fault
from fuzzing.variations import Variations
from shapewright.plan import Plan

# What a config that is well written, but wrong in its shapes or arguments, can be told.
_FITTING = {
    *("E_CONSTRAINT", "E_RESHAPE", "E_AMBIGUOUS", "E_UNRESOLVED", "E_DTYPE", "E_ARGUMENT"),
    *("E_POLICY_CONFLICT", "E_BINDING", "E_CAPTURE", "E_OUTPUT_ARITY"),
    *("E_UNSUPPORTED", "E_RESOURCE"),
}
# What shows only when the state is declared: it is too large, or starts beyond float32.
_OF_EXTREME_VALUES = ("E_RESOURCE", "E_INITIALIZATION")
_INTERNAL_NAME = re.compile(r"\?\d|\w#\d|Ellipsis|failed_call|faulty_call| at 0x|\w\(\w+=<")
_LARGE_NUMBER = re.compile(r"\d{7}|e\+\d")
_LIMIT = re.compile(r"limit\D+\d")


@dataclass(frozen=True)
class Case:
    """`outputs` has the stated shape of each output, or is None if they are left to follow."""

    config: Config
    outputs: Mapping[str, tuple[Any, ...]] | None = None

    def __str__(self) -> str:
        return f"{self.source}\n# {self.contract}"

    @property
    def source(self) -> str:
        """The calls. The contract is declared only if HNDL could not read it anyway."""
        steps = "\n".join(map(str, self.config.steps))
        return (steps if self.outputs else str(self.config)).replace("Ellipsis", "...")

    @property
    def contract(self) -> dict[str, Any]:
        inputs = self.config.inputs
        if not self.outputs:
            return {}
        return {
            "input_shape": {name: each.shape for name, each in inputs.items()},
            "input_dtype": {name: each.dtype for name, each in inputs.items()},
            "output_shape": self.outputs,
        }


def generate(seed: int) -> Case:
    """A valid network, varied. Two seeds in three keep to what HNDL can express."""
    rng, portable = Random(seed), seed % 3 > 0
    symbolic = not portable and rng.random() < 0.5
    grower = Grower(rng, large=False, symbolic=symbolic, portable=portable)
    first = grower.names[seed // 3 % len(grower.names)]
    config = grower.grow(first, rng.choice([1, 1, 1, 2, 3, 4]))
    plan = config.solved()
    assert plan is not None
    varied = Variations(rng, config, config.tensors(plan), grower.names)
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        varied.withhold()
    if rng.random() < 0.2:
        varied.hide_rank()
    mistakes = rng.choice([0, 0, 1, 1, 2])
    for _ in range(mistakes):
        varied.spoil()
    if rng.random() < 0.1:
        varied.fix_batch()
    if not portable and rng.random() < 0.5:
        return Case(varied.config)
    if rng.random() < (0.6 if mistakes else 0.1):
        varied.end_in_one_number()
    outputs = {name: varied.tensors[name].shape for name in varied.config.outputs}
    if rng.random() < 0.1:
        name = rng.choice(list(outputs))
        outputs[name] = varied.with_extent(outputs[name], rng.choice(SMALL))
    return Case(varied.config, outputs)


def check(case: Case) -> Fault | None:
    theirs = hndl_oracle.resolve(case.source, case.contract) if case.outputs else None
    try:
        plan = sw.resolve(case.source, **case.contract)
    except sw.ShapewrightError as refusal:
        if theirs is not None and hndl_oracle.runs(theirs):
            return Fault(f"{refusal.code} for what HNDL resolves", str(refusal))
        return next(filter(None, (_unfitting(case, each) for each in refusal.errors)), None)
    try:
        plan.lower()
    except sw.ShapewrightError as refusal:
        is_extreme = refusal.code in _OF_EXTREME_VALUES and _is_extreme(case, refusal)
        return None if is_extreme else Fault("a plan does not lower", str(refusal))
    if Plan.from_json(plan.to_json()).to_json() != plan.to_json():
        return Fault("the plan changes when it is saved")
    return theirs and hndl_oracle.compare(plan, theirs)


def simpler(case: Case) -> Iterator[Case]:
    """Cases with a step or an argument less."""
    config, steps = case.config, case.config.steps
    for at, step in reversed(list(enumerate(steps))):
        passed = dict.fromkeys(step.results, next(iter(step.operands.values())))
        later = [
            each._replace(operands={p: passed.get(n, n) for p, n in each.operands.items()})
            for each in steps[at + 1 :]
        ]
        fewer = replace(config, steps=(*steps[:at], *later)).without_unread_inputs()
        shapes = {passed.get(name, name): shape for name, shape in (case.outputs or {}).items()}
        if fewer.steps:
            yield Case(fewer, {name: shapes[name] for name in fewer.outputs if name in shapes})
    for at, step in enumerate(steps):
        for name in step.arguments:
            others = {key: each for key, each in step.arguments.items() if key != name}
            changed = (*steps[:at], step._replace(arguments=others), *steps[at + 1 :])
            yield replace(case, config=replace(config, steps=changed))


def _unfitting(case: Case, error: sw.ShapewrightError) -> Fault | None:
    if error.code not in _FITTING:
        return Fault(f"{error.code} for a mistake in shapes or arguments", str(error))
    if error.code == "E_RESOURCE" and not _is_extreme(case, error):
        return Fault("E_RESOURCE for a small network", str(error))
    if _INTERNAL_NAME.search(str(error)):
        return Fault(f"an internal name in {error.code}", str(error))
    return None


def _is_extreme(case: Case, error: sw.ShapewrightError) -> bool:
    """Whether the case has a huge number, or the error states the limit that it is over."""
    return bool(_LARGE_NUMBER.search(str(case)) or _LIMIT.search(error.message))
