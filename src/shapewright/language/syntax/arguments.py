"""Gives a definition its arguments, by writing them over the defaults in `arguments(...)`.

So a plan's source is a whole definition, and an error shows the value that caused it.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from typing import Any

from shapewright.diagnostics import ShapewrightError, Source, closest, listed
from shapewright.diagnostics.numbers import is_number
from shapewright.language.syntax.parsing import Document, parse

_KINDS = {bool: "True or False", int: "a number", float: "a number", str: "a string"}
_LIST = "a list"


def with_arguments(source: Source, values: Mapping[str, Any] | None) -> Source:
    """`source`, in which these arguments have these values."""
    if values is not None and not isinstance(values, Mapping):
        message = f"arguments must map names to values, not be a {type(values).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    if not values:
        return source
    document = parse(source)
    defaults = _defaults(document)
    for name in values:
        if name not in defaults:
            near = closest(str(name), defaults)
            fix = f"did you mean {near}?" if near else f"it takes {listed(defaults) or 'none'}"
            raise ShapewrightError("E_ARGUMENT", f"{source.name} has no argument {name}", fix=fix)
    lines = list(source.lines)
    for name in (name for name in reversed(defaults) if name in values):
        span, (text, parsed) = document.span(defaults[name]), _written(name, values[name])
        if (choices := _choices(defaults[name])) and text not in choices:
            message = f"the argument {name} must be {listed(choices, 'or')}, not {text:.60}"
            raise ShapewrightError("E_ARGUMENT", message, span=span)
        wanted, given = _kind(defaults[name]), _kind(parsed)
        if wanted and given and wanted != given:
            message = f"the argument {name} must be {wanted}, not {text:.60}"
            raise ShapewrightError("E_ARGUMENT", message, span=span)
        text = " or ".join(dict.fromkeys([text, *choices]))
        before = lines[span.line - 1][: span.column - 1]
        after = lines[span.end_line - 1][span.end_column - 1 :]
        lines[span.line - 1 : span.end_line] = [before + text + after]
    return Source(source.name, "\n".join(lines))


def _defaults(document: Document) -> dict[str, ast.expr]:
    for statement in document.statements:
        match statement:
            case ast.Expr(ast.Call(ast.Name("arguments"), _, keywords)):
                return {each.arg: each.value for each in keywords if each.arg}
    return {}


def _choices(node: ast.expr) -> list[str]:
    """Those of `"basic" or "wide"`, whose value is the first."""
    if not (isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or)):
        return []
    words = [each.value if isinstance(each, ast.Constant) else None for each in node.values]
    are_words = all(word and isinstance(word, str) for word in words)
    return [_literal("", word) for word in words] if are_words else []


def _kind(node: ast.expr) -> str | None:
    """None for what may stand for anything: `None`, or an expression."""
    if isinstance(node, ast.Tuple | ast.List):
        return _LIST
    node = node.operand if isinstance(node, ast.UnaryOp) and type(node.op) is ast.USub else node
    return _KINDS.get(type(node.value)) if isinstance(node, ast.Constant) else None


def _written(name: str, value: Any) -> tuple[str, ast.expr]:
    try:
        text = _literal(name, value)
        return text, ast.parse(text, mode="eval").body
    except ShapewrightError:
        raise
    except (ValueError, SyntaxError, RecursionError):  # Python's limits on digits and on nesting.
        raise ShapewrightError("E_ARGUMENT", f"the argument {name} is too large") from None


def _literal(name: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, str):
        quoted = repr(str(value))
        return quoted if '"' in value or "'" in value else f'"{quoted[1:-1]}"'
    if isinstance(value, tuple | list):
        return f"[{', '.join(_literal(name, item) for item in value)}]"
    if is_number(value, int):
        return repr(int(value))
    if is_number(value, float) and math.isfinite(value):
        return repr(float(value))
    raise ShapewrightError(
        "E_ARGUMENT",
        f"the argument {name} cannot be {value!r:.60}",
        fix="give a finite number, a string, True, False, None or a list of those",
    )
