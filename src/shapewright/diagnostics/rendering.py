"""Prints errors: a headline, then the lines concerned with carets, notes and the fix."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from shapewright.diagnostics.errors import Note, ShapewrightError
from shapewright.diagnostics.spans import Edit, Source, Span
from shapewright.diagnostics.wording import ordinal

MAX_ERRORS_SHOWN = 20
MAX_LINE_WIDTH = 160
MAX_EDITED_LINES = 8

_ERROR, _FRAME, _FIX, _BOLD = "1;31", "1;34", "1;32", "1"


@dataclass(frozen=True, slots=True)
class _Mark:
    span: Span
    message: str
    primary: bool = False


def render(error: ShapewrightError, *, color: bool = False) -> str:
    """The text of `error` and of the faults found with it."""
    errors = error.errors
    blocks = ["\n".join(_Printer(one, color).lines()) for one in errors[:MAX_ERRORS_SHOWN]]
    if len(errors) > MAX_ERRORS_SHOWN:
        blocks.append(f"Found {len(errors)} errors; the first {MAX_ERRORS_SHOWN} are shown.")
    elif len(errors) > 1:
        blocks.append(f"Found {len(errors)} errors.")
    return "\n\n".join(blocks)


def expansion_notes(span: Span | None) -> Iterator[Note]:
    """The macro calls that led to `span`, innermost first."""
    while span is not None and (expansion := span.expansion) is not None:
        span = expansion.call
        yield Note(f"in the {ordinal(expansion.index + 1)} call of {expansion.macro}", span)


class _Printer:
    def __init__(self, error: ShapewrightError, color: bool) -> None:
        self.error = error
        self.color = color
        self.notes = (*error.notes, *expansion_notes(error.span))
        self.marks = [_Mark(error.span, error.label or "", primary=True)] if error.span else []
        self.marks += [_Mark(note.span, note.message) for note in self.notes if note.span]
        spans = [mark.span for mark in self.marks] + [edit.span for edit in error.edits]
        self.gutter = len(str(max((span.end_line for span in spans), default=0)))

    def lines(self) -> Iterator[str]:
        error = self.error
        location = f" ({error.location})" if error.location else ""
        message = "\n".join(map(_printable, error.message.split("\n")))
        yield self.paint(error.code, _ERROR) + self.paint(f"{location}: {message}", _BOLD)
        for source in dict.fromkeys(mark.span.source for mark in self.marks):
            yield from self.excerpt(source)
        for note in self.notes:
            if note.span is None:
                yield from self.remark("note", note.message, _BOLD)
        if error.fix:
            yield from self.remark("fix", error.fix, _FIX)
        yield from self.edited_lines(error.edits)

    def excerpt(self, source: Source) -> Iterator[str]:
        marks = [mark for mark in dict.fromkeys(self.marks) if mark.span.source == source]
        first = marks[0].span
        arrow = self.paint(" " * self.gutter + "-->", _FRAME)
        yield f"{arrow} {_printable(source.name)}:{first.line}:{first.column}"
        yield self.row("")
        previous = None
        marks.sort(key=lambda mark: mark.span.line)
        for number, group in groupby(marks, key=lambda mark: mark.span.line):
            if previous is not None and number == previous + 2:
                yield self.row(_printable(_window(source.line(number - 1), 0)[0]), number - 1)
            elif previous is not None and number > previous + 2:
                yield self.paint("...", _FRAME)
            yield from self.marked_line(source.line(number), number, list(group))
            previous = number

    def marked_line(self, line: str, number: int, marks: Sequence[_Mark]) -> Iterator[str]:
        shown = None
        for mark in marks:
            span = mark.span
            text, shift = _window(line, span.column - 1)
            if text != shown:
                yield self.row(_printable(shown := text), number)
            start = span.column - 1 - shift
            end = span.end_column - 1 - shift if span.end_line == number else len(text.rstrip())
            underline = ("^" if mark.primary else "-") * max(1, _width(text[start:end]))
            remark = f"{underline} {_printable(mark.message)}".rstrip()
            style = _ERROR if mark.primary else _FRAME
            yield self.row(" " * _width(text[:start]) + self.paint(remark, style))

    def remark(self, kind: str, message: str, style: str) -> Iterator[str]:
        first, *rest = map(_printable, message.split("\n"))
        margin = " " * (self.gutter + 1)
        yield f"{margin}{self.paint('=', _FRAME)} {self.paint(kind, style)}: {first}"
        for line in rest:
            yield f"{margin}{' ' * (len(kind) + 4)}{line}"

    def edited_lines(self, edits: Sequence[Edit]) -> Iterator[str]:
        if not edits:
            return
        source = edits[0].span.source
        own = [edit.span for edit in edits if edit.span.source == source]
        before, after = source.lines, source.edited(edits).lines
        first = min(own, key=lambda span: span.start)
        last = max(span.end_line for span in own) + len(after) - len(before)
        changed = [
            (number, line)
            for number, line in enumerate(after[first.line - 1 : last], first.line)
            if line.strip() and line not in before[first.line - 1 : last]
        ]
        for number, line in changed[:MAX_EDITED_LINES]:
            text = _printable(_window(line, first.column - 1)[0])
            margin = self.paint(f"{number:>{self.gutter}}", _FRAME)
            yield margin + self.paint(f" + {text}", _FIX)

    def row(self, text: str, number: int | None = None) -> str:
        frame = self.paint(f"{number or '':>{self.gutter}} |", _FRAME)
        return f"{frame} {text}".rstrip()

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.color else text


def _window(line: str, position: int) -> tuple[str, int]:
    """The part of a long line around `position`, and how far that moves positions left."""
    if len(line) <= MAX_LINE_WIDTH:
        return line, 0
    start = max(0, position - MAX_LINE_WIDTH // 2)
    text = line[start : start + MAX_LINE_WIDTH]
    if start > 0:
        text = "..." + text[3:]
    return text + ("..." if start + MAX_LINE_WIDTH < len(line) else ""), start


def _printable(text: str) -> str:
    """`text` without anything that a terminal would obey or hide."""
    return "".join(
        "    " if character == "\t" else character if _is_visible(character) else "\ufffd"
        for character in text
    )


def _is_visible(character: str) -> bool:
    return character.isprintable() or unicodedata.category(character) == "Zs"


def _width(text: str) -> int:
    """How many terminal cells `text` takes."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in _printable(text)
        if not unicodedata.combining(character)
    )
