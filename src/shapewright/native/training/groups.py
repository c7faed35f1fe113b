"""Groups of parameters that have optimizer options of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate
from typing import Any

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.ir.tensor import Tensor
from shapewright.module import Weight
from shapewright.native.training.optimizers import Optimizer
from shapewright.weights.selection import Selection


@dataclass(frozen=True)
class Groups:
    """A rule for each group. Rates are inputs and no part of the code, so each rule's own is 0."""

    rules: tuple[Optimizer, ...]
    shares: tuple[float, ...]
    """Each group's rate over the trainer's."""
    numbers: Mapping[str, int]
    """The group of each parameter that is not in the first."""

    @staticmethod
    def of(optimizer: Any, options: Any, state: Mapping[str, Weight]) -> Groups:
        """A parameter takes the options of every glob that chooses it, and later ones win."""
        if not isinstance(optimizer, Optimizer):
            message = f"optimizer must be sw.SGD(), sw.Adam() or sw.AdamW(), not {optimizer!r:.60}"
            raise ShapewrightError("E_ARGUMENT", message)
        changes: dict[str, dict[str, Any]] = {}
        trained = [key for key, entry in state.items() if entry.trainable]
        for globs, given in _checked(options, optimizer).items():
            for key in Selection.of("groups", globs).among(trained, "groups", "trainable layer"):
                changes.setdefault(state[key].tied_to or key, {}).update(given)
        own = {key: replace(optimizer, **each) for key, each in changes.items()}
        rules = [optimizer]
        for rule in own.values():
            rules += [] if rule in rules else [rule]
        if not optimizer.lr and any(rule.lr for rule in rules):
            message = "a group's rate keeps its ratio to the optimizer's, so that cannot be 0"
            raise ShapewrightError("E_ARGUMENT", message, fix="leave layers out with freeze=")
        return Groups(
            tuple(replace(rule, lr=0.0) for rule in rules),
            tuple(rule.lr / optimizer.lr if optimizer.lr else 1.0 for rule in rules),
            {key: rules.index(rule) for key, rule in own.items()},
        )

    def number(self, key: str) -> int:
        return self.numbers.get(key, 0)

    def rule(self, key: str) -> Optimizer:
        return self.rules[self.number(key)]

    def factors(self, lr: float, step: int) -> list[float]:
        """Those of all the rules, one after the other."""
        pairs = zip(self.rules, self.shares, strict=True)
        return [each for rule, share in pairs for each in rule.factors(lr * share, step)]

    def split(self, factors: Tensor) -> Sequence[Tensor]:
        """Each rule's part of the factors."""
        counts = [len(rule.factors(0, 1)) for rule in self.rules]
        starts = accumulate(counts, initial=0)
        return [
            factors.slice(0, start, count) for start, count in zip(starts, counts, strict=False)
        ]


def _checked(options: Any, optimizer: Optimizer) -> Mapping[Any, Mapping[str, Any]]:
    options = {} if options is None else options
    if not isinstance(options, Mapping) or not all(
        isinstance(o, Mapping) for o in options.values()
    ):
        raise ShapewrightError(
            "E_ARGUMENT",
            f"groups must map globs to options, not be {options!r:.60}",
            fix='write groups={"head": {"lr": 0.01}, "*.bias": {"weight_decay": 0}}',
        )
    known = [each.name for each in fields(optimizer) if each.init]
    for name in (name for given in options.values() for name in given if name not in known):
        message = f"{type(optimizer).__name__} has no option {name!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message, fix=f"it has {listed(known)}")
    return options
