"""The one error class."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from shapewright.diagnostics.spans import Edit, Span


@dataclass(frozen=True, slots=True)
class Note:
    """A fact that helps to explain an error, perhaps at another place."""

    message: str
    span: Span | None = None


class ShapewrightError(ValueError):
    """A fault in what the user gave us, identified by a stable `code`.

    `label` is printed beside the caret. `fix` says what to do, and `edits` do it. When several
    faults were found at once, this is the first and `others` holds the rest.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        span: Span | None = None,
        label: str | None = None,
        notes: Sequence[Note] = (),
        fix: str | None = None,
        edits: Sequence[Edit] = (),
        node: str | None = None,
        line: int | None = None,
        column: int | None = None,
        iterations: Sequence[Sequence[int]] | None = None,
        others: Sequence[ShapewrightError] = (),
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.span = span
        self.label = label
        self.notes = tuple(notes)
        self.fix = fix
        self.edits = tuple(edits)
        self.node = node
        self.others = tuple(others)
        self._line = line
        self._column = column
        self._iterations = tuple((index, count) for index, count in iterations or ())

    @property
    def line(self) -> int | None:
        """The line of the fault, from 1."""
        return self.span.line if self.span else self._line

    @property
    def column(self) -> int | None:
        """The column of the fault, from 1."""
        return self.span.column if self.span else self._column

    @property
    def iterations(self) -> tuple[tuple[int, int], ...]:
        """The index and count of each enclosing loop, outermost first."""
        return self._iterations or (self.span.iterations if self.span else ())

    @property
    def errors(self) -> tuple[ShapewrightError, ...]:
        """Every fault that was found, each on its own, beginning with this one."""
        return (self.replace(others=()), *self.others) if self.others else (self,)

    @property
    def location(self) -> str:
        """Such as `node n1; line 2, column 5, iteration 0 of 3`; empty if nothing is known."""
        place = [f"line {self.line}"] if self.line is not None else []
        if self.column is not None:
            place.append(f"column {self.column}")
        if self.iterations:
            place.append("iteration " + ", ".join(f"{i} of {n}" for i, n in self.iterations))
        parts = (f"node {self.node}" if self.node else "", ", ".join(place))
        return "; ".join(part for part in parts if part)

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes changed."""
        copy: Self = _restore(type(self), self.args, self.__dict__ | changes)
        return copy

    def at(self, span: Span | None, node: str | None = None) -> Self:
        """A copy that points to `span` and `node`, wherever it did not point anywhere yet."""
        return self.replace(span=self.span or span, node=self.node or node)

    def render(self, *, color: bool = False) -> str:
        """Every fault with its excerpt, optionally with ANSI colours."""
        from shapewright.diagnostics.rendering import render

        return render(self, color=color)

    def __str__(self) -> str:
        return self.render()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self.args, self.__dict__)


def _restore(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    # Skips the constructor, whose signature a subclass may have changed.
    error = kind.__new__(kind, *args)
    error.__dict__.update(attributes)
    return error


def combine(errors: Iterable[ShapewrightError]) -> ShapewrightError:
    """One error that reports all of `errors`, in that order. There must be at least one.

    A fault in a loop or a macro is reported once, not for each time that its line was reached.
    """
    distinct: dict[object, ShapewrightError] = {}
    for group in errors:
        for error in group.errors:
            span = error.span
            place = (span.source.name, span.start, span.end) if span else error.node
            repeated = span is not None and (span.iterations or span.expansion)
            distinct.setdefault((error.code, place, None if repeated else error.message), error)
    first, *others = distinct.values()
    return first.replace(others=tuple(others))
