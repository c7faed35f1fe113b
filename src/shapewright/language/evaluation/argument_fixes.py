"""Turns the advice on a faulty call into a change of its text."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from shapewright.diagnostics import Edit, Note, ShapewrightError, Span, closest
from shapewright.dims import Expr
from shapewright.language.building.values import Tensor, Value
from shapewright.language.syntax.parsing import Located
from shapewright.operators import NODE_KEYWORDS, Operator, bind_arguments


def with_edits(
    fault: ShapewrightError,
    operator: Operator,
    call: ast.Call,
    span: Callable[[Located], Span],
    positional: Sequence[Value],
) -> ShapewrightError:
    """`fault`, pointing at the keyword to blame and with the edit that its fix describes."""
    if fault.code != "E_ARGUMENT":
        return fault
    if advised := _without_batch(operator, call, span, positional):
        return fault.replace(fix=advised[0], edits=advised[1])
    if advice := _of_numbers(operator, call, positional):
        return fault.replace(fix=advice)
    for keyword in call.keywords:
        name = keyword.arg or ""
        known = [*operator.args, *operator.synonyms, *NODE_KEYWORDS]
        if name not in known and operator.input_port(name) is None:
            if (meant := closest(name, known)) and fault.fix and meant in fault.fix:
                start = span(keyword)
                written = replace(start, end_line=start.line, end_column=start.column + len(name))
                return fault.replace(edits=(Edit(written, meant),))
        elif keyword.lineno != call.lineno and fault.message.startswith(f"{name} "):
            return fault.replace(notes=(*fault.notes, Note("given here", span(keyword))))
    # The binder rewrites only the literal numbers of a call, so the rest is carried over.
    rewritten = re.search(rf"\b{operator.alias}\(([^()]+)\)$", fault.fix or "")
    numbers = [each for each in call.args if isinstance(each, ast.Constant)]
    if rewritten and numbers and numbers == call.args[-len(numbers) :] and len(numbers) > 1:
        last = span(numbers[-1])
        written = replace(span(numbers[0]), end_line=last.end_line, end_column=last.end_column)
        return fault.replace(edits=(Edit(written, rewritten[1]),))
    return fault


def _of_numbers(operator: Operator, call: ast.Call, positional: Sequence[Value]) -> str | None:
    """The fix for an operator that is called as Python's function of the same name."""
    if call.keywords or not all(type(value) in (int, float, Expr) for value in positional):
        return None
    match operator.alias, len(positional):
        case "sqrt", 1:
            return "the root of a number is n ** 0.5"
        case "max", 2:
            return "the greater of two numbers is a if a > b else b"
    return None


def _without_batch(
    operator: Operator, call: ast.Call, span: Callable[[Located], Span], positional: Sequence[Value]
) -> tuple[str, tuple[Edit, ...]] | None:
    """The fix and edits for a list of extents or axes that is valid but for the batch in front."""
    skipped = sum(type(value) is Tensor for value in positional)
    values, written = positional[skipped:], call.args[skipped:]
    if len(values) == 1 and type(values[0]) is tuple:
        values, written = values[0], getattr(written[0], "elts", [])
    if len(values) < 2:
        return None
    is_batch = {"shape": values[0] == -1 or isinstance(values[0], Expr), "dims": values[0] == 0}
    if not is_batch.get(operator.positional_rest or ""):
        return None
    try:
        bind_arguments(operator, values[1:], {})
    except ShapewrightError:
        return None
    fix = f"leave the batch out: {operator.alias} takes the axes of one sample"
    if not written:
        return fix, ()
    second = span(written[1])
    first = replace(span(written[0]), end_line=second.line, end_column=second.column)
    is_plain = first.text.count("(") == first.text.count(")")
    return fix, (Edit(first, ""),) * is_plain
