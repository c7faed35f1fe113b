"""Reads a pattern in einops' notation, such as `b (h w) c -> b c h w`."""

import re
from functools import lru_cache
from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError, listed

ELLIPSIS = "..."
MAX_AXES = 24

# The names that multiply to one axis of a tensor. An axis of 1 has none.
Group = tuple[str, ...]

_TOKEN = re.compile(r"[()]|[^\s()]+")


class Rearrangement(NamedTuple):
    """The axes of the input and of the result."""

    source: tuple[Group, ...]
    result: tuple[Group, ...]

    @property
    def names(self) -> list[str]:
        """Those of the input, in order."""
        return _names(self.source)

    def at_rank(self, rank: int) -> "Rearrangement":
        """This pattern for an input of `rank`, with a name for each axis that `...` stands for."""
        if ELLIPSIS not in self.names:
            return self
        middle = tuple(f"{ELLIPSIS}[{k}]" for k in range(rank - len(self.source) + 1))

        def spelled_out(group: Group) -> list[Group]:
            if group == (ELLIPSIS,):
                return [(name,) for name in middle]
            parts = (middle if name == ELLIPSIS else (name,) for name in group if name)
            return [tuple(name for part in parts for name in part)]

        return Rearrangement(
            *(tuple(each for group in side for each in spelled_out(group)) for side in self)
        )


@lru_cache(maxsize=256)
def parse(pattern: str) -> Rearrangement:
    """The two sides of a pattern, which must have the same names."""
    if pattern.count("->") != 1:
        raise _malformed("needs one -> between the input and the result")
    source, result = map(_side, pattern.split("->"))
    for side, other, where in (source, result, "left"), (result, source, "right"):
        names = _names(side)
        if len(names) > MAX_AXES:
            raise _malformed(f"has {len(names)} names; the limit is {MAX_AXES}")
        if twice := [name for name in names if names.count(name) > 1]:
            raise _malformed(f"has {twice[0]} twice on the {where}")
        if lone := [name for name in names if name not in _names(other)]:
            fix = "name each axis on both sides; only an axis of 1 can come or go"
            raise _malformed(f"has {listed(lone, 'and')} only on the {where}", fix)
    if any(ELLIPSIS in group and len(group) > 1 for group in source):
        raise _malformed("has ... in brackets on the left, where it cannot be split")
    return Rearrangement(source, result)


def _names(side: tuple[Group, ...]) -> list[str]:
    return [name for group in side for name in group if name]


def _side(text: str) -> tuple[Group, ...]:
    groups: list[Group] = []
    is_open = False
    for token in _TOKEN.findall(text):
        if token in "()":
            if is_open == (token == "("):
                raise _malformed("has brackets that are nested or do not match")
            is_open = not is_open
            groups += [()] * is_open
        elif not is_open:
            groups.append(_axis(token))
        else:
            # An empty name tells `(...)`, which is one axis, from `...`.
            groups[-1] += (*_axis(token), *[""] * (token == ELLIPSIS))
    if is_open:
        raise _malformed("has a bracket that is not closed")
    return tuple(groups)


def _axis(token: str) -> Group:
    if token == "1":
        return ()
    if token.isdecimal():
        raise _malformed(f"has the number {token}", f"name that axis, and give it as in k={token}")
    if token != ELLIPSIS and not (token.isidentifier() and token == token.strip("_")):
        fix = "write names with spaces between them, as in b (h w) c"
        raise _malformed(f"has {token!r:.40}, which cannot name an axis", fix)
    return (token,)


def _malformed(fault: str, fix: str | None = None) -> ShapewrightError:
    return ShapewrightError("E_ARGUMENT", f"the pattern {fault}", fix=fix)
