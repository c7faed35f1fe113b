"""Texts, places in them, and changes to them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Source:
    """A text that a user wrote, with the name to show for it. Lines end in a bare line feed."""

    name: str
    text: str = field(repr=False)

    @cached_property
    def lines(self) -> list[str]:
        """The lines, without their endings."""
        return self.text.split("\n")

    def line(self, number: int) -> str:
        """Line `number`, counted from 1; empty if there is none."""
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def offset(self, line: int, column: int) -> int:
        """The index in `text` of a position."""
        return sum(len(text) + 1 for text in self.lines[: line - 1]) + column - 1

    def edited(self, edits: Iterable[Edit]) -> Source:
        """This text after those of `edits` that apply to it. They must not overlap."""
        text = self.text
        own = [edit for edit in edits if edit.span.source == self]
        for edit in sorted(own, key=lambda edit: edit.span.start, reverse=True):
            start, end = self.offset(*edit.span.start), self.offset(*edit.span.end)
            text = text[:start] + edit.replacement + text[end:]
        return Source(self.name, text)


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a source. Lines and columns count characters from 1; the end is exclusive.

    Text in a loop or a macro is evaluated many times. `iterations` (index and count, outermost
    loop first) and `expansion` say which time is meant. `rounds` says more about each iteration.
    """

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int
    iterations: tuple[tuple[int, int], ...] = ()
    expansion: Expansion | None = None
    rounds: tuple[Round, ...] = field(default=(), compare=False, repr=False)

    @property
    def start(self) -> tuple[int, int]:
        """The line and column of the first character."""
        return self.line, self.column

    @property
    def end(self) -> tuple[int, int]:
        """The line and column just after the last character."""
        return self.end_line, self.end_column

    @property
    def text(self) -> str:
        """What is written here."""
        lines = self.source.lines[self.line - 1 : self.end_line] or [""]
        lines[-1] = lines[-1][: self.end_column - 1]
        return "\n".join(lines)[self.column - 1 :]

    def overlaps(self, other: Span) -> bool:
        """Whether edits of the two would clash: they share a character, or start together."""
        overlap = self.start < other.end and other.start < self.end
        return self.source == other.source and (overlap or self.start == other.start)


@dataclass(frozen=True, slots=True)
class Expansion:
    """Call number `index` (from 0) of a macro. The call may itself lie in an expansion.

    `values` shows the constants that it was given, such as `width=64`.
    """

    macro: str
    index: int
    call: Span
    values: str = ""


@dataclass(frozen=True, slots=True)
class Round:
    """One iteration: the heading of its loop, and the `values` of the loop's variables."""

    loop: Span
    values: str


@dataclass(frozen=True, slots=True)
class Edit:
    """A change that an editor can apply. An empty span inserts."""

    span: Span
    replacement: str
