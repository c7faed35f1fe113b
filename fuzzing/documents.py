"""Strategies that damage sound texts, files and JSON, which gets far deeper than noise does."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hypothesis import strategies as st

_TOKEN = re.compile(r"[\w%.]+|\s+|.")
_INTEGERS = [0, 1, -1, 2, 3, 64, 2**31 - 1, 2**31, 2**63 - 1, 2**63, -(2**63), 10**30]
_WORDS = [*map(str, _INTEGERS), "1e999", "nan", "0.5", "...", "None", "é", "\0", "\ud800", "*", "_"]

VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.sampled_from([*_INTEGERS, *_WORDS]), st.floats()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def damaged_text(draw: st.DrawFn, texts: Sequence[str]) -> str:
    """One of `texts` with a few tokens replaced, removed or repeated."""
    tokens = _TOKEN.findall(draw(st.sampled_from(texts)))
    new = st.sampled_from(tokens) | st.sampled_from(_WORDS) | st.text(max_size=2)
    for _ in range(draw(st.integers(1, 3))):
        place = draw(st.sampled_from(range(len(tokens))))
        tokens[place] = draw(new | st.sampled_from(["", tokens[place] * 2, tokens[place] * 500]))
    return "".join(tokens)


@st.composite
def damaged_bytes(draw: st.DrawFn, files: Sequence[bytes]) -> bytes:
    data = draw(st.sampled_from(files))
    for _ in range(draw(st.integers(1, 3))):
        place = draw(st.sampled_from(range(len(data) + 1)))
        new = draw(st.binary(min_size=1, max_size=2) | st.sampled_from([b"\xff" * 4, b"9", b"-"]))
        data = (
            data[:place] + new + data[place + draw(st.sampled_from([len(new)] * 6 + [0, 9999])) :]
        )
    return data


@st.composite
def damaged_json(draw: st.DrawFn, documents: Sequence[Any]) -> Any:
    """One of `documents` with a few values replaced, removed or copied from elsewhere in it."""
    document = copy.deepcopy(draw(st.sampled_from(documents)))
    for _ in range(draw(st.integers(1, 2))):
        if places := list(_places(document)):
            (holder, key), (other, other_key) = (
                places[draw(st.sampled_from(range(len(places))))] for _ in range(2)
            )
            match draw(st.sampled_from(["replace", "replace", "copy", "remove"])):
                case "replace":
                    holder[key] = draw(VALUES)
                case "copy":
                    holder[key] = copy.deepcopy(other[other_key])
                case "remove":
                    del holder[key]
    return document


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
