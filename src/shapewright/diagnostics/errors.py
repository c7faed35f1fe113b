"""The one error class, and the places in a text that it points to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Source:
    """A text that a user wrote, with the name to show for it."""

    name: str
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a source. Lines and columns count characters from 1; the end is exclusive."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True, slots=True)
class Note:
    """A fact that helps to explain an error, perhaps at another place."""

    message: str
    span: Span | None = None


class ShapewrightError(ValueError):
    """A fault in what the user gave us, identified by a stable `code`."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        span: Span | None = None,
        notes: Sequence[Note] = (),
        fix: str | None = None,
        node: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.span = span
        self.notes = tuple(notes)
        self.fix = fix
        self.node = node

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
