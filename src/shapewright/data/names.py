"""Compares and quotes the names of columns, categories and classes."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from shapewright.diagnostics import listed

_SHOWN_NAMES = 12


def folded(name: str) -> str:
    """What two spellings of one word have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def shown(names: Sequence[str]) -> str:
    """The first few, quoted."""
    words = [repr(name[:40]) for name in names[:_SHOWN_NAMES]]
    return listed([*words, f"{len(names) - len(words):,} more"] if names[len(words) :] else words)
