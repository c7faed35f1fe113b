"""Gives each stored tensor its place in a plan's state, or says what does not fit."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shapewright.diagnostics import Note, ShapewrightError, closest, counted, listed
from shapewright.ir.arrays import Array
from shapewright.plan import format_shape
from shapewright.plan.state import StateEntry, state_key
from shapewright.weights.files import BFLOAT16, widen
from shapewright.weights.rules import DISCARD, Rule

MAX_SHOWN = 3

# What DistributedDataParallel and torch.compile put before each key of the module they wrap.
_WRAPPERS = ("module.", "_orig_mod.")
# What checkpoints that were converted from TensorFlow call a norm's parameters.
_LEGACY_NAMES = {"gamma": "weight", "beta": "bias"}


def unwrapped(name: str, state: Mapping[str, StateEntry]) -> str:
    """`name` without the prefixes of wrappers, except those that are part of a key of `state`."""
    while name not in state and name.startswith(_WRAPPERS):
        name = name.partition(".")[2]
    return name


@dataclass
class _Matching:
    state: Mapping[str, StateEntry]
    fresh: Collection[str]
    misshapen: set[str] = field(default_factory=set)
    arrays: dict[str, Array] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    unexpected: dict[str, tuple[int, ...]] = field(default_factory=dict)
    strays: dict[str, str] = field(default_factory=dict)
    unfit: list[Note] = field(default_factory=list)
    fallbacks: list[tuple[str, Array, str]] = field(default_factory=list)

    def place(self, stored: str, array: Array, rules: Sequence[Rule]) -> None:
        name = unwrapped(stored, self.state)
        if name in self.state:
            self._assign(name, array, stored)
            return
        for rule in rules:
            if (targets := rule.rename(name)) is not None:
                self._apply(rule, targets, stored, array)
                return
        self.unexpected[stored] = array.shape

    def _apply(self, rule: Rule, targets: list[str], stored: str, array: Array) -> None:
        keys = [self._key(name) for name in targets if name != DISCARD]
        if unknown := [key for key in keys if key not in self.state]:
            if "optional" not in rule.steps:
                self.unexpected[stored] = array.shape
                self.strays[stored] = unknown[0]
            return
        if "transpose" in rule.steps and array.ndim > 1:
            array = array.swapaxes(0, 1)
        parts = [array] * len(keys)
        if len(targets) > 1:
            parts = self._split(array, keys, has_rest=DISCARD in targets)
        for key, part in zip(keys, parts, strict=True):
            entry = self.state[key]
            reshapes = "reshape" in rule.steps and part.size == entry.size
            shaped = part.reshape(entry.shape) if reshapes else part
            if "fallback" in rule.steps:
                self.fallbacks.append((key, shaped, stored))
            else:
                self._assign(key, shaped, stored)

    def fall_back(self) -> None:
        for key, array, stored in self.fallbacks:
            if (self.state[key].tied_to or key) not in self.origins:
                self._assign(key, array, stored)

    def _key(self, target: str) -> str:
        key = state_key(*target.partition(".")[::2])
        owner, _, last = key.rpartition(".")
        modern = f"{owner}.{_LEGACY_NAMES.get(last, last)}"
        return modern if key not in self.state and modern in self.state else key

    def _split(self, array: Array, keys: list[str], *, has_rest: bool) -> list[Array]:
        """As many rows for each key as its elements fill. The last takes any that are over."""
        array = np.atleast_1d(array)
        row = max(math.prod(array.shape[1:]), 1)
        ends = np.cumsum([self.state[key].size // row for key in keys])
        return np.split(array, ends if has_rest else ends[:-1])[: len(keys)]

    def _assign(self, key: str, array: Array, stored: str) -> None:
        entry = self.state[key]
        owner = entry.tied_to or key
        if owner in self.fresh:
            return
        first = self.origins.setdefault(owner, stored)
        name = key if stored == key else f"{key} (from {stored})"
        if array.shape != entry.shape:
            self.misshapen.add(self.state[owner].node)
            problem = f"{name} is {format_shape(entry.shape)}, but {format_shape(array.shape)} in "
            problem += "the checkpoint"
            problem += "; is it transposed?" if array.shape[::-1] == entry.shape else ""
        elif _is_float(array) != entry.dtype.is_float:
            wanted = "floating-point" if entry.dtype.is_float else "whole"
            problem = f"{name} holds {wanted} numbers, but {array.dtype.name} in the checkpoint"
        elif owner in self.arrays and not _equal(self.arrays[owner], array):
            problem = f"{first} and {stored} differ, but in the network they are one tensor"
        else:
            self.arrays.setdefault(owner, array)
            return
        self.unfit.append(Note(problem))


def match(
    state: Mapping[str, StateEntry],
    tensors: Mapping[str, Array],
    rules: Sequence[Rule],
    name: str,
    fresh: Collection[str] = (),
) -> dict[str, Array]:
    """Views of `tensors` by state key, a tied one under its owner's. Raises unless all fit.

    The keys that are `fresh` are left out. What they replace may then be left over.
    """
    matching = _Matching(state, fresh)
    for stored in sorted(tensors):
        matching.place(stored, tensors[stored], rules)
    matching.fall_back()
    missing = {
        key: entry.shape
        for key, entry in state.items()
        if not (entry.tied_to or key in matching.origins or key in fresh or _may_be_absent(entry))
    }
    if missing or matching.unfit or (matching.unexpected and not fresh):
        raise _report(matching, missing, name)
    if unused := list(matching.unexpected):
        such = f"{counted(len(unused), 'tensor')} of {name}, such as {listed(unused[:MAX_SHOWN])}"
        warnings.warn(f"the network has no place for {such}", stacklevel=2)
    return matching.arrays


def _may_be_absent(entry: StateEntry) -> bool:
    """Tables that follow from the definition, and counters of steps, hold nothing learnt."""
    is_counter = not entry.shape and not entry.dtype.is_float
    return not entry.is_parameter and (is_counter or entry.init.kind == "computed")


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype == BFLOAT16


def _equal(one: Array, other: Array) -> bool:
    if one.dtype != other.dtype and _is_float(one):
        one, other = widen(one), widen(other)
    return np.array_equal(one, other, equal_nan=True)


def _report(
    matching: _Matching, missing: Mapping[str, tuple[int, ...]], name: str
) -> ShapewrightError:
    unexpected, unfit = matching.unexpected, matching.unfit
    notes = []
    for key, shape in list(missing.items())[:MAX_SHOWN]:
        alike = [stored for stored in unexpected if unexpected[stored] == shape]
        near = closest(key, alike) or (alike[0] if len(alike) == 1 else closest(key, unexpected))
        hint = f"; the checkpoint has {near} {format_shape(unexpected[near])}" if near else ""
        notes.append(Note(f"missing: {key} {format_shape(shape)}{hint}"))
    for stored, shape in list(unexpected.items())[:MAX_SHOWN]:
        target = matching.strays.get(stored)
        hint = f"; a rule sends it to {target}, which does not exist" if target else ""
        notes.append(Note(f"unexpected: {stored} {format_shape(shape)}{hint}"))
    counts = {"missing": len(missing), "unexpected": len(unexpected), "mismatched": len(unfit)}
    summary = listed(f"{count:,} {kind}" for kind, count in counts.items() if count)
    needed = sum(not entry.tied_to for entry in matching.state.values())
    fix = "check that the checkpoint belongs to this network"
    if head := _new_head(matching, missing):
        quoted, flags = ", ".join(f'"{node}"' for node in head), " --fresh ".join(head)
        fix = f"to train a new {listed(head)}, pass fresh=[{quoted}] to Trainer or --fresh {flags}"
    elif missing and unexpected:
        fix = "if only the names differ, add #map rules to the definition"
    return ShapewrightError(
        "E_WEIGHTS",
        f"{name} does not fit the network's {counted(needed, 'tensor')}: {summary}",
        notes=[*notes, *unfit[:MAX_SHOWN]],
        fix=f"nothing was loaded; {fix}",
    )


def _new_head(matching: _Matching, missing: Collection[str]) -> list[str]:
    """The nodes that do not fit, if they are the last few with state and all before them do."""
    nodes = list(dict.fromkeys(e.node for e in matching.state.values() if not e.tied_to))
    absent = {matching.state[key].node for key in missing}
    faulty = matching.misshapen | absent
    last = nodes[len(nodes) - len(faulty) :]
    is_head = set(last) == faulty and len(faulty) <= min(MAX_SHOWN, len(nodes) - 1)
    shapes = sorted(matching.state[key].shape for key in missing)
    is_renamed = absent and shapes == sorted(matching.unexpected.values())
    return last if is_head and not is_renamed else []
