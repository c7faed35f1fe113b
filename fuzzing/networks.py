"""Random networks, on which PyTorch, the interpreter and native code must agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random

from fuzzing import comparing
from fuzzing.configs import Config, nearest_sizes
from fuzzing.data import Data
from fuzzing.growing import OPERATORS, Grower, is_affordable
from fuzzing.isolation import Fault
from fuzzing.long_sums import SUMMING, LongGrower
from fuzzing.shrinking import simpler_configs
from shapewright.runtime import TARGETS

_LONG_EVERY = 7  # It shares no factor with the number of operators, so none of them is passed over.


@dataclass(frozen=True)
class Case:
    """One compilation, and a call at each of `calls`. Without `hints` the sizes are bound."""

    config: Config
    calls: tuple[Mapping[str, int], ...]
    hints: Mapping[str, int] | None
    options: comparing.Options

    def __str__(self) -> str:
        sizes = "bound" if self.hints is None else f"symbolic with hints {self.hints}"
        return f"{self.config}\n# {sizes}, called at {list(self.calls)}\n# {self.options}"


def generate(seed: int, *, compile_once: bool = False) -> Case:
    """Consecutive seeds start with each operator in turn, or with a very long sum.

    With `compile_once`, falling back to code for each size counts as a fault.
    """
    rng = Random(seed)
    large, symbolic = rng.random() < 0.35, rng.random() < 0.5
    if seed % _LONG_EVERY == _LONG_EVERY - 1:
        grower: Grower = LongGrower(rng, symbolic=symbolic)
        config = grower.grow(rng.choice(SUMMING), rng.choice([1, 2]))
        data = rng.choice([Data.FLAT] * 3 + [Data.NORMAL])
    else:
        grower = Grower(rng, large=large, symbolic=symbolic)
        config = grower.grow(list(OPERATORS)[seed % len(OPERATORS)], rng.choice([2, 3, 4, 5, 7]))
        data = rng.choice([Data.NORMAL] * 3 + [Data.FLAT, Data.NAN])
    options = comparing.Options(
        target=rng.choice(list(TARGETS)),
        numerics=rng.choice(["fast"] * 4 + ["accurate", "exact"]),
        threads=rng.choice([1, 2, 3]),
        cores=Random(f"cores {seed}").choice([2, 2, 16, 64]),
        gradients=rng.random() < 0.4 and data is not Data.NAN,
        data=data,
        bfloat16=rng.random() < 0.1,
        guard_at_end=rng.random() < 0.7,
        compile_once=compile_once,
    )
    plan, usual = config.solved(), grower.wishes
    assert plan is not None
    if any(each.dtype.endswith("float16") for each in config.tensors(plan).values()):
        # PyTorch rounds the gradient of a half-precision value, where the IR keeps float32.
        options = options._replace(gradients=False)
    elif data is Data.NORMAL and not options.gradients:
        options = options._replace(imported=Random(f"imported {seed}").random() < 0.3)
    calls = [usual]
    if symbolic:
        # Growing, shrinking and growing again shows what an earlier call left behind.
        others = [{name: rng.randint(1, n + 3) for name, n in usual.items()} for _ in range(2)]
        calls = [others[0], usual, dict.fromkeys(usual, 1), others[1]]
    accepted = (nearest_sizes(plan, each) for each in calls if is_affordable(plan, each))
    hints = rng.choice([{}, nearest_sizes(plan, usual)]) if symbolic else None
    return Case(config, tuple(each for each in accepted if each is not None), hints, options)


def check(case: Case) -> Fault | None:
    plan = case.config.solved()
    assert plan is not None
    calls = [{name: sizes[name] for name in plan.symbols} for sizes in case.calls]
    if case.hints is None:
        return comparing.compare(plan.bind(**calls[0]), [{}], {}, case.options)
    hints = {name: size for name, size in case.hints.items() if name in plan.symbols}
    return comparing.compare(plan, calls, hints, case.options)


def simpler(case: Case) -> Iterator[Case]:
    """Valid cases that are a little simpler, the boldest first."""
    for each in _candidates(case):
        plan = each.config.solved() if each != case else None
        if plan and all(
            nearest_sizes(plan, sizes) == {name: sizes[name] for name in plan.symbols}
            and is_affordable(plan, sizes)
            for sizes in each.calls
        ):
            yield each


def _candidates(case: Case) -> Iterator[Case]:
    for name, plain in comparing.Options()._asdict().items():
        yield replace(case, options=case.options._replace(**{name: plain}))
    for sizes in case.calls:
        yield replace(case, calls=(sizes,), hints=None)
    for sizes in case.calls:
        yield replace(case, calls=(sizes,))
    for config in simpler_configs(case.config):
        yield replace(case, config=config)
    for name, size in case.calls[0].items():
        for smaller in sorted({1, size // 2, size - 1} - {0}):
            yield replace(case, calls=({**case.calls[0], name: smaller}, *case.calls[1:]))
