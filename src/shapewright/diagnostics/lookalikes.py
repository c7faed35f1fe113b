"""Characters that only look like a space or punctuation."""

from __future__ import annotations

import unicodedata

# What word processors and web pages put in place of plain characters, where Unicode's own
# compatibility forms do not already say so.
_LOOKALIKES = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u00b4`", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\u00ad", ""),
    **dict.fromkeys("\u2028\u2029\u0085", " "),
    "\u00d7": "*",
    "\u00f7": "/",
}


def plain_form(character: str) -> str | None:
    """What was meant by `character`, if it only resembles punctuation or a space."""
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    plain = unicodedata.normalize("NFKC", character)
    return plain if plain != character and plain.isascii() and not plain.isalnum() else None


def advice_to_write(plain: str) -> str:
    """The fix for a lookalike of `plain`."""
    return {"": "delete it", " ": "write an ordinary space"}.get(plain, f"write {plain} instead")
