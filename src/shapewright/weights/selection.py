"""Globs that choose layers, as for freezing them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any

from shapewright.diagnostics import ShapewrightError, closest, listed

_NODE_PREFIX = "nodes.n_"
_MAX_SHOWN = 8


def layer_name(key: str) -> str:
    """A state key as users write it: `block0.attn.q_proj.weight`."""
    return key.removeprefix(_NODE_PREFIX)


@dataclass(frozen=True)
class Selection:
    """A glob chooses what it matches, and all that lies within: a node, a layer or a tensor."""

    globs: tuple[str, ...] = ()

    @staticmethod
    def of(option: str, given: Any) -> Selection:
        globs = () if given is None else (given,) if isinstance(given, str) else given
        globs = tuple(globs) if isinstance(globs, Iterable) else (globs,)
        if not all(isinstance(each, str) for each in globs):
            message = f'{option} takes globs such as ["head", "stage*"], not {given!r:.60}'
            raise ShapewrightError("E_ARGUMENT", message)
        return Selection(globs)

    def __bool__(self) -> bool:
        return bool(self.globs)

    def __contains__(self, name: str) -> bool:
        globs = list(map(layer_name, self.globs))
        return any(fnmatchcase(each, glob) for each in _enclosing(name) for glob in globs)

    def among(self, names: Collection[str], option: str, what: str) -> list[str]:
        """The names that are chosen. A glob that chooses none is a mistake."""
        for glob in self.globs:
            if not any(name in Selection((glob,)) for name in names):
                message = f"in {option}, {glob!r:.80} matches no {what}"
                raise ShapewrightError("E_ARGUMENT", message, fix=_advice(glob, names))
        return [name for name in names if name in self]


def _enclosing(name: str) -> Iterable[str]:
    return accumulate(layer_name(name).split("."), "{}.{}".format)


def _advice(glob: str, names: Collection[str]) -> str:
    for wider in (f"{glob}*", f"*.{glob}"):
        if any(name in Selection((wider,)) for name in names):
            return f"did you mean {wider}?"
    if near := closest(glob, {each: None for name in names for each in _enclosing(name)}):
        return f"did you mean {near}?"
    tops = list(dict.fromkeys(layer_name(name).partition(".")[0] for name in names))
    if len(tops) > _MAX_SHOWN:
        tops[_MAX_SHOWN - 2 : -1] = ["..."]
    return f"the network has {listed(tops) or 'none'}"
