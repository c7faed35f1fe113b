"""Guesses what a misspelt name was meant to be."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from shapewright.diagnostics import Edit, ShapewrightError, Span, closest

_LITERALS = {"true": "True", "false": "False", "none": "None", "null": "None", "nil": "None"}


def unknown_operator(name: str, span: Span, known: Mapping[str, str]) -> ShapewrightError:
    """The fault of calling `name`. `known` maps each spelling to the name that a config uses."""
    by_folded = {_folded(spelling): meant for spelling, meant in known.items()}
    # PyTorch puts the rank in a layer's name, where we take it from the tensor.
    rankless = re.sub(r"\dd$", "", _folded(name))
    meant = by_folded.get(_folded(name)) or by_folded.get(rankless)
    meant = meant or known.get(closest(name, known) or "")
    fault = ShapewrightError("E_SYNTAX", f"unknown operator {span.text}", span=span)
    if meant is None:
        return fault.replace(fix="`shapewright ops` lists the operators; `def` defines a macro")
    return respelt(fault, meant)


def undefined_name(name: str, span: Span, variables: Iterable[str]) -> ShapewrightError:
    """The fault of reading the variable `name`."""
    fault = ShapewrightError("E_NAME", f"{name} is not defined", span=span)
    meant = _LITERALS.get(name.lower()) or closest(name, variables)
    return respelt(fault, meant) if meant else fault


def uncalled(code: str, name: str, span: Span) -> ShapewrightError:
    """The fault of naming an operator or a macro without calling it."""
    return respelt(ShapewrightError(code, f"{name} is not called", span=span), f"{name}()")


def respelt(fault: ShapewrightError, text: str) -> ShapewrightError:
    """`fault`, with the fix of writing `text` at its span."""
    assert fault.span is not None
    return fault.replace(fix=f"write {text}", edits=(Edit(fault.span, text),))


def _folded(name: str) -> str:
    return name.lower().replace("_", "")
