"""Finds the text of a call's arguments, so that a fix can be applied by an editor."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shapewright.diagnostics import Edit, Span
from shapewright.operators.binding import EXPLICIT
from shapewright.plan.graph import Node


@dataclass(frozen=True)
class WrittenCall:
    """A node's call as the user wrote it: its leading tensors, and the other values by name.

    `a + b` counts as a call with two tensors. Values that are spread over the last positions, as
    in `reshape(2, 3)`, count as one list.
    """

    span: Span
    syntax: ast.Call | ast.BinOp
    tensors: list[ast.expr]
    values: dict[str, ast.expr]

    def is_literal(self, name: str) -> bool:
        """Whether the argument is absent or a plain value, and so the same each time it is run."""
        value = self.values.get(name)
        return value is None or not _has_name(value)

    def setting(self, name: str, text: str) -> Edit:
        """The edit that gives an argument this value."""
        if (value := self.values.get(name)) is not None:
            is_spread = isinstance(value, ast.List) and value not in ast.walk(self.syntax)
            return Edit(self.span_of(value), text.strip("(,)") if is_spread else text)
        before = self.span.text[:-1].rstrip()
        joint = {"(": "", ",": " "}.get(before[-1], ", ")
        end = before.count("\n") + 2, len(before.rpartition("\n")[2])
        return Edit(self._between(end, end), f"{joint}{name}={text}")

    def on_result_of(self, call: str) -> Edit:
        """The edit that makes a call on the current tensor take the result of another call."""
        whole = self.span
        line = whole.source.line(whole.line)
        start = re.fullmatch(r"(\s*)(\w+\s*=\s*|return\s+)?", line[: whole.column - 1])
        above = whole.source.text[: whole.source.offset(whole.line, 1)]
        is_in_brackets = sum(map(above.count, "([{")) != sum(map(above.count, ")]}"))
        if start and not is_in_brackets and not above.endswith("\\\n"):
            return Edit(Span(whole.source, whole.line, 1, whole.line, 1), f"{start[1]}{call}\n")
        opening = 2, whole.text.index("(") + 1
        return Edit(self._between(opening, opening), call + ", " * (not whole.text.endswith("()")))

    def span_of(self, part: ast.expr) -> Span:
        """Where a part of the call is written."""
        end = part.end_lineno or 0, part.end_col_offset or 0
        return self._between((part.lineno, part.col_offset), end)

    def _between(self, start: tuple[int, int], end: tuple[int, int]) -> Span:
        """Lines count from 2, as the text was parsed below an opening bracket."""
        whole = self.span
        first, last = (
            (whole.line + line - 2, offset + (whole.column if line == 2 else 1))
            for line, offset in (start, end)
        )
        return replace(whole, line=first[0], column=first[1], end_line=last[0], end_column=last[1])


def written_call(node: Node) -> WrittenCall | None:
    """None unless the node's text is a plain call, whose values can be told apart."""
    text = node.span.text if node.span else ""
    if node.span is None or not text.isascii():
        return None
    try:
        call = ast.parse(f"(\n{text}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None
    if isinstance(call, ast.BinOp) and len(node.inputs) == 2:
        return WrittenCall(node.span, call, [call.left, call.right], {})
    operator = node.call.operator
    if not (isinstance(call, ast.Call) and text.startswith(f"{operator.alias}(")):
        return None
    if "#" in text.rstrip(") \n").rpartition("\n")[2]:  # What is added last would be a comment.
        return None
    values = {keyword.arg or "": keyword.value for keyword in call.keywords}
    values = {operator.synonyms.get(name, name): value for name, value in values.items()}
    unnamed = [
        name
        for name, origin in node.call.given.items()
        if origin == EXPLICIT
        and name not in (*values, operator.input_count, *(operator.keyword_rest or ()))
    ]
    arguments = call.args
    if (rest := operator.positional_rest or "") in unnamed:
        if _may_be_tensor_and_list(arguments, node.call.args[rest]):
            return None
        arguments = _gathered(arguments, len(node.call.args[rest]))
    count = len(arguments) - len(unnamed)
    if not 0 <= count <= len(node.inputs) or values.keys() & node.inputs.keys():
        return None
    values |= zip(unnamed, arguments[count:], strict=True)
    return WrittenCall(node.span, call, arguments[:count], values)


def is_expression(span: Span) -> bool:
    """Whether a node's text can be put inside a call, as that of `h += y` cannot."""
    return not re.match(r"\w+\s*[-+*/@]+=", span.text)


def _may_be_tensor_and_list(arguments: list[ast.expr], entries: Sequence[object]) -> bool:
    """Whether a call could be like `reshape(h, SHAPE)` as well as like `reshape(ROWS, WIDTH)`."""
    if not len(arguments) == len(entries) == 2 or isinstance(arguments[1], ast.Tuple | ast.List):
        return False
    return all(map(_has_name, arguments)) and ast.unparse(arguments[0]) != str(entries[0])


def _has_name(value: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(value))


def _gathered(arguments: list[ast.expr], count: int) -> list[ast.expr]:
    """The arguments with the last `count` as one list, unless they are given as one."""
    is_sequence = isinstance(arguments[-1], ast.Tuple | ast.List | ast.Attribute)
    if is_sequence or len(arguments) < count or not count:
        return arguments
    first, last = arguments[-count], arguments[-1]
    gathered = ast.copy_location(ast.List(arguments[-count:], ast.Load()), first)
    gathered.end_lineno, gathered.end_col_offset = last.end_lineno, last.end_col_offset
    return [*arguments[:-count], gathered]


def lies_in(span: Span | None, outer: Span) -> bool:
    """Whether some text, or a macro call that led to it, is a part of `outer`."""
    return any(
        each.source == outer.source and outer.start <= each.start and each.end <= outer.end
        for each in _with_callers(span)
    )


def _with_callers(span: Span | None) -> Iterator[Span]:
    while span is not None:
        yield span
        span = span.expansion.call if span.expansion else None


def as_written(value: object) -> object:
    """An argument as one would write it: a pair of equal numbers is one number."""
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value


def literal(value: object) -> str:
    """The text of an argument."""
    return str(as_written(value))
