"""Errors with a code, source spans, notes and a fix."""

from shapewright.diagnostics.codes import CODES
from shapewright.diagnostics.errors import Note, ShapewrightError, combine
from shapewright.diagnostics.files import decode_source, read_source
from shapewright.diagnostics.spans import Edit, Expansion, Round, Source, Span
from shapewright.diagnostics.wording import closest, counted, listed, ordinal

__all__ = [
    "CODES",
    "Edit",
    "Expansion",
    "Note",
    "Round",
    "ShapewrightError",
    "Source",
    "Span",
    "closest",
    "combine",
    "counted",
    "decode_source",
    "listed",
    "ordinal",
    "read_source",
]
