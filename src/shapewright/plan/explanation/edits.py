"""Finds the text of a call's arguments, so that a fix can be applied by an editor."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, replace

from shapewright.diagnostics import Edit, Span
from shapewright.operators.binding import EXPLICIT
from shapewright.plan.graph import Node


@dataclass(frozen=True)
class WrittenCall:
    """A node's call as the user wrote it: its leading tensors, and the other values by name."""

    span: Span
    tensors: list[ast.expr]
    values: dict[str, ast.expr]

    def is_literal(self, name: str) -> bool:
        """Whether the argument is absent or a plain value, and so the same each time it is run."""
        value = self.values.get(name)
        return value is None or not any(isinstance(part, ast.Name) for part in ast.walk(value))

    def setting(self, name: str, text: str) -> Edit:
        """The edit that gives an argument this value."""
        if name in self.values:
            return Edit(self._span_of(self.values[name]), text)
        before = self.span.text[:-1].rstrip()
        joint = {"(": "", ",": " "}.get(before[-1], ", ")
        end = before.count("\n") + 1, len(before.rpartition("\n")[2])
        return Edit(self._between(end, end), f"{joint}{name}={text}")

    def passing_through(self, alias: str) -> Edit | None:
        """The edit that makes the call's one tensor go through another operator first."""
        if self.tensors:
            span = self._span_of(self.tensors[0])
            return Edit(span, f"{alias}({span.text})")
        line = self.span.source.line(self.span.line)
        start = re.fullmatch(r"(\s*)(\w+\s*=\s*|return\s+)?", line[: self.span.column - 1])
        if start is None:
            return None
        number = self.span.line
        return Edit(Span(self.span.source, number, 1, number, 1), f"{start[1]}{alias}()\n")

    def _span_of(self, part: ast.expr) -> Span:
        end = part.end_lineno or 1, part.end_col_offset or 0
        return self._between((part.lineno, part.col_offset), end)

    def _between(self, start: tuple[int, int], end: tuple[int, int]) -> Span:
        whole = self.span
        first, last = (
            (whole.line + line - 1, offset + (whole.column if line == 1 else 1))
            for line, offset in (start, end)
        )
        return replace(whole, line=first[0], column=first[1], end_line=last[0], end_column=last[1])


def written_call(node: Node) -> WrittenCall | None:
    """None unless the node's text is a plain call, whose values can be told apart."""
    text = node.span.text if node.span else ""
    if node.span is None or not text.isascii() or "#" in text:
        return None
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None
    operator = node.call.operator
    if not (isinstance(call, ast.Call) and text.startswith(f"{operator.alias}(")):
        return None
    values = {keyword.arg or "": keyword.value for keyword in call.keywords}
    unnamed = [
        name
        for name, origin in node.call.given.items()
        if origin == EXPLICIT and name not in (*values, operator.input_count)
    ]
    count = len(call.args) - len(unnamed)
    if operator.positional_rest in unnamed or count < 0 or values.keys() & node.inputs.keys():
        return None
    values |= zip(unnamed, call.args[count:], strict=True)
    return WrittenCall(node.span, call.args[:count], values)


def literal(value: object) -> str:
    """An argument as one would write it: a pair of equal numbers is one number."""
    return str(value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value)
