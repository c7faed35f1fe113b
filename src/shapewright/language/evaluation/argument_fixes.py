"""Turns the advice on a faulty call into a change of its text."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import replace

from shapewright.diagnostics import Edit, Note, ShapewrightError, Span, closest
from shapewright.language.syntax.parsing import Located
from shapewright.operators import NODE_KEYWORDS, Operator


def with_edits(
    fault: ShapewrightError, operator: Operator, call: ast.Call, span: Callable[[Located], Span]
) -> ShapewrightError:
    """`fault`, pointing at the keyword to blame and with the edit that its fix describes."""
    if fault.code != "E_ARGUMENT":
        return fault
    for keyword in call.keywords:
        name = keyword.arg or ""
        known = [*operator.args, *NODE_KEYWORDS]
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
