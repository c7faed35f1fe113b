"""Our places, faults and edits in the protocol's terms."""

from __future__ import annotations

from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from shapewright.diagnostics import ShapewrightError, Source, Span
from shapewright.diagnostics.rendering import expansion_notes
from shapewright.lsp.snapshot import Snapshot


class Translator:
    """Translates for one open file. The client counts columns in the units of `codec`."""

    def __init__(self, uri: str, snapshot: Snapshot, codec: PositionCodec) -> None:
        self.uri = uri
        self.snapshot = snapshot
        self._codec = codec

    def point(self, position: types.Position) -> tuple[int, int]:
        """The line and column of a position in this file."""
        text = self.snapshot.source.line(position.line + 1)
        column = units = 0
        while column < len(text) and units < position.character:
            units += self._codec.client_num_units(text[column])
            column += 1
        return position.line + 1, column + 1

    def position(self, source: Source, line: int, column: int) -> types.Position:
        units = self._codec.client_num_units(source.line(line)[: column - 1])
        return types.Position(line - 1, units)

    def range(self, span: Span) -> types.Range:
        return types.Range(
            self.position(span.source, *span.start), self.position(span.source, *span.end)
        )

    def location(self, span: Span) -> types.Location:
        is_here = span.source == self.snapshot.source
        uri = self.uri if is_here else Path(span.source.name).absolute().as_uri()
        return types.Location(uri, self.range(span))

    def place_of(self, fault: ShapewrightError) -> Span:
        """Where in this file to show a fault, which may lie in another file or nowhere."""
        source = self.snapshot.source
        candidates = [fault.span, *(note.span for note in fault.notes)]
        places = (place for span in candidates for place in self.snapshot.places(span))
        return next(places, Span(source, 1, 1, 1, len(source.line(1)) + 1))

    def diagnostic(self, fault: ShapewrightError) -> types.Diagnostic:
        place = self.place_of(fault)
        notes = [*fault.notes, *expansion_notes(fault.span)]
        related = [(note.span, note.message) for note in notes if note.span not in (None, place)]
        if fault.span not in (None, place):
            related.insert(0, (fault.span, fault.message))
        lines = [fault.message, *(note.message for note in notes if note.span is None)]
        return types.Diagnostic(
            self.range(place),
            "\n".join(lines + ([f"fix: {fault.fix}"] if fault.fix else [])),
            severity=types.DiagnosticSeverity.Error,
            code=fault.code,
            source="shapewright",
            related_information=[
                types.DiagnosticRelatedInformation(self.location(span), message)
                for span, message in related
                if span is not None
            ],
        )

    def quick_fix(self, fault: ShapewrightError) -> types.CodeAction:
        changes: dict[str, list[types.TextEdit]] = {}
        for edit in fault.edits:
            place = self.location(edit.span)
            changes.setdefault(place.uri, []).append(types.TextEdit(place.range, edit.replacement))
        return types.CodeAction(
            fault.fix or "Apply the fix",
            kind=types.CodeActionKind.QuickFix,
            diagnostics=[self.diagnostic(fault)],
            is_preferred=True,
            edit=types.WorkspaceEdit(changes=changes),
        )
