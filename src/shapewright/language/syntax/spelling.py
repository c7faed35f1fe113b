"""Guesses what a misspelt name was meant to be."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterable, Mapping

from shapewright.diagnostics import Edit, ShapewrightError, Span, closest
from shapewright.diagnostics.wording import folded

_LITERALS = {"true": "True", "false": "False", "none": "None", "null": "None", "nil": "None"}
# What PyTorch and Keras call an operator, where the nearest spelling would be another one.
_ELSEWHERE = {
    **dict.fromkeys(("dense", "fc", "lazylinear"), "linear"),
    **dict.fromkeys(("cat", "concatenate"), "concat"),
    "multiheadattention": "attention",
    "swish": "silu",
    "view": "reshape",
}


def unknown_operator(name: str, span: Span, known: Mapping[str, str]) -> ShapewrightError:
    """The fault of calling `name`. `known` maps each spelling to the name that a config uses."""
    by_folded = _ELSEWHERE | {folded(spelling): meant for spelling, meant in known.items()}
    # PyTorch puts the rank in a layer's name, where we take it from the tensor.
    rankless = re.sub(r"\dd$", "", folded(name))
    meant = by_folded.get(folded(name)) or by_folded.get(rankless)
    meant = meant or known.get(closest(name, known) or "")
    fault = ShapewrightError("E_SYNTAX", f"unknown operator {span.text}", span=span)
    if meant is None:
        return fault.replace(fix="`shapewright ops` lists the operators; `def` defines a macro")
    return respelt(fault, meant)


def applied(call: ast.Call, span: Span, operators: Container[str]) -> ShapewrightError:
    """The fault of calling something other than a name, as in `h.relu()` or `linear(4)(h)`."""
    message = "only an operator or a macro can be called, by its name"
    fault = ShapewrightError("E_SYNTAX", message, span=span)
    match call:
        case ast.Call(ast.Attribute(tensor, "size"), [axis], []):
            return respelt(fault, f"{ast.unparse(tensor)}.shape[{ast.unparse(axis)}]")
        case ast.Call(ast.Attribute(tensor, name), arguments, keywords) if (
            alias := _ELSEWHERE.get(name, name)
        ) in operators:
            meant = ast.Call(ast.Name(alias), [tensor, *arguments], keywords)
        case ast.Call(ast.Call(ast.Name() as layer, arguments, keywords), tensors, []):
            meant = ast.Call(layer, tensors + arguments, keywords)
        case _:
            return fault
    return respelt(fault, ast.unparse(meant))


def undefined_name(name: str, span: Span, variables: Iterable[str]) -> ShapewrightError:
    """The fault of reading the variable `name`."""
    fault = ShapewrightError("E_NAME", f"{name} is not defined", span=span)
    if meant := _LITERALS.get(name.lower()) or closest(name, variables):
        return respelt(fault, meant)
    is_keyword_value = re.search(r"[(,]\s*\w+=$", span.source.line(span.line)[: span.column - 1])
    return fault.replace(fix=f'if it is a word, quote it: "{name}"') if is_keyword_value else fault


def uncalled(code: str, name: str, span: Span) -> ShapewrightError:
    """The fault of naming an operator or a macro without calling it."""
    return respelt(ShapewrightError(code, f"{name} is not called", span=span), f"{name}()")


def respelt(fault: ShapewrightError, text: str) -> ShapewrightError:
    """`fault`, with the fix of writing `text` at its span."""
    assert fault.span is not None
    return fault.replace(fix=f"write {text}", edits=(Edit(fault.span, text),))
