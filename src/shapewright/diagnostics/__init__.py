"""Errors with a code, source spans, notes and a fix."""

from shapewright.diagnostics.errors import Note, ShapewrightError, Source, Span

__all__ = ["Note", "ShapewrightError", "Source", "Span"]
