"""Guesses what a misspelt name was meant to be."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterable, Mapping

from shapewright.diagnostics import Edit, ShapewrightError, Span, closest
from shapewright.diagnostics.wording import folded
from shapewright.operators.rules import RANK_SUFFIXES

_LITERALS = {"true": "True", "false": "False", "none": "None", "null": "None", "nil": "None"}
# What PyTorch and Keras call an operator, where the nearest spelling would be another one.
_ELSEWHERE = {
    **dict.fromkeys(("dense", "fc", "lazylinear"), "linear"),
    **dict.fromkeys(("cat", "concatenate"), "concat"),
    "multiheadattention": "attention",
    "swish": "silu",
    "view": "reshape",
}
# What has no operator here, and so no right spelling.
_INSTEAD = {
    "squeeze": "index the axis away, as in h[:, 0]",
    "stack": "add an axis and join on it, as in concat(a[:, None], b[:, None])",
    "min": "of a tensor, write -max(-h, dim); of numbers, a if a < b else b",
    "round": "for a positive number, write int(n + 0.5)",
}
# The words in which their names differ from ours, and ours.
_SYNONYMS = {
    "convolution": "conv",
    "convtranspose|transposed?conv": "deconv",
    "pooling": "pool",
    "average": "avg",
    "normali[sz]ation": "norm",
    "upsampling": "upsample",
}
_DIMENSIONS = re.compile(r"([123])d")


def meant_operator(name: str, known: Mapping[str, str], rank: int | None = None) -> str | None:
    """What a call of `name` was meant to be. `known` maps each spelling to a config's name for it.

    Of a family such as `conv1d`, `conv` and `conv3d`, it is the member that `name` asks for, or
    else that for a tensor of `rank`.
    """
    if name in _INSTEAD and name not in known:
        return None
    by_folded = {folded(spelling): meant for spelling, meant in known.items()}
    families = _ELSEWHERE | {_family(spelling): meant for spelling, meant in known.items()}
    meant = by_folded.get(folded(name)) or families.get(_family(name))
    meant = meant or families.get(closest(_family(name), families) or "")
    if meant is None:
        return None
    if stated := _DIMENSIONS.search(folded(name)):
        rank = int(stated[1]) + 2
    plain = _DIMENSIONS.sub("", meant)
    members = (plain + RANK_SUFFIXES.get(rank or 0, ""), plain)
    return next((member for member in members if known.get(member) == member), meant)


def _family(name: str) -> str:
    name = _DIMENSIONS.sub("", folded(name))
    for theirs, ours in _SYNONYMS.items():
        name = re.sub(theirs, ours, name)
    return name


def unknown_operator(span: Span, meant: str | None) -> ShapewrightError:
    """The fault of calling the name at `span`."""
    fault = ShapewrightError("E_SYNTAX", f"unknown operator {span.text}", span=span)
    if meant is None:
        general = "`shapewright ops` lists the operators; `def` defines a macro"
        return fault.replace(fix=_INSTEAD.get(span.text.rpartition(".")[2], general))
    return respelt(fault, meant)


def applied(call: ast.Call, span: Span, operators: Container[str]) -> ShapewrightError:
    """The fault of calling something other than a name, as in `h.relu()` or `linear(4)(h)`."""
    message = "only an operator or a macro can be called, by its name"
    fault = ShapewrightError("E_SYNTAX", message, span=span)
    match call:
        case ast.Call(ast.Attribute(tensor, "size"), [axis], []):
            return respelt(fault, f"{ast.unparse(tensor)}.shape[{ast.unparse(axis)}]")
        case ast.Call(ast.Attribute(ast.Name("math" | "np"), "sqrt"), [number], []):
            root = ast.BinOp(number, ast.Pow(), ast.Constant(0.5))
            return respelt(fault, f"({ast.unparse(root)})")
        case ast.Call(ast.Attribute(ast.Name("math" | "np"))):
            return fault
        case ast.Call(ast.Attribute(tensor, name), arguments, keywords) if (
            alias := _ELSEWHERE.get(name, name)
        ) in operators:
            meant = ast.Call(ast.Name(alias), [tensor, *arguments], keywords)
        case ast.Call(ast.Call(ast.Name() as layer, arguments, keywords), tensors, []):
            meant = ast.Call(layer, tensors + arguments, keywords)
        case ast.Call(ast.Attribute(_, name)):
            return fault.replace(fix=_INSTEAD.get(name))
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
