"""Finds where the names of a file are defined."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from shapewright.diagnostics import ShapewrightError, Source, Span
from shapewright.language.evaluation import imports
from shapewright.language.syntax.parsing import Document, parse
from shapewright.plan import Limits

MAX_SKIPPED_LINES = 10


@dataclass(frozen=True, slots=True)
class Definition:
    """A place that binds a name. `within` holds the lines of the macro that it belongs to."""

    name: str
    span: Span
    macro: ast.FunctionDef | None = None
    value: ast.expr | None = None
    within: range | None = None


def definitions(
    source: Source, path: Path | None, seen: dict[Path, list[Definition]] | None = None
) -> list[Definition]:
    """Every binding in a file, in order. An imported name is traced to its own file."""
    document = _parse_leniently(source)
    seen = {} if seen is None else seen
    found: list[Definition] = []
    for statement in document.statements if document else ():
        assert document is not None
        if isinstance(statement, ast.ImportFrom) and statement.module:
            found += _imported(statement, path, seen)
        else:
            found += _bindings(statement, document, None)
    return found


def visible(found: list[Definition], line: int) -> list[Definition]:
    """Those of `found` that `line` can see. A macro's body can see one line beyond its end."""
    return [each for each in found if each.within is None or line in each.within]


def find(found: list[Definition], name: str, at: Span, *, callable_only: bool) -> Definition | None:
    """The definition that a use of `name` refers to: the nearest before it, else the first."""
    named = [each for each in visible(found, at.line) if each.name == name]
    fitting = [each for each in named if (each.macro is not None) == callable_only]
    candidates = fitting or ([] if callable_only else named)

    def precedes(each: Definition) -> bool:
        if each.span.source != at.source or each.span.start == at.start:
            return True
        # In `h = relu(h)`, the h on the right is an earlier one.
        return each.span.line < at.line or (each.value is None and each.span.start < at.start)

    return next((each for each in reversed(candidates) if precedes(each)), None) or next(
        iter(candidates), None
    )


def _parse_leniently(source: Source) -> Document | None:
    """The document, with lines that do not parse replaced by harmless ones."""
    lines = list(source.lines)
    for _ in range(MAX_SKIPPED_LINES):
        try:
            return replace(parse(Source(source.name, "\n".join(lines))), source=source)
        except ShapewrightError as error:
            row = (error.errors[-1].line or 1) - 1
            text = lines[row].lstrip()
            indent = lines[row].removesuffix(text)
            harmless = "if 0:" if text.startswith(("def ", "for ", "if ")) else "pass"
            lines[row] = "" if text in ("pass", "if 0:") else indent + harmless
    return None


def _bindings(node: ast.AST, document: Document, within: range | None) -> Iterator[Definition]:
    match node:
        case ast.FunctionDef(name):
            whole = document.span(node)
            column = document.source.line(whole.line).find(name, whole.column + 2) + 1
            span = Span(whole.source, whole.line, column, whole.line, column + len(name))
            yield Definition(name, span, macro=node)
            within = range(whole.line, whole.end_line + 2)
        case ast.arg(name) | ast.Name(name, ast.Store()):
            assert isinstance(node, ast.arg | ast.Name)
            yield Definition(name, document.span(node), within=within)
        case ast.Assign([ast.Name(name) as target], value) | ast.AnnAssign(
            ast.Name(name) as target, _, value
        ):
            if value is not None:
                macro = _shared_macro(value, document)
                yield Definition(name, document.span(target), macro, value, within)
            return
        case ast.Call(ast.Name("arguments"), _, keywords):
            for keyword in keywords:
                yield Definition(keyword.arg or "", document.span(keyword), value=keyword.value)
        case ast.Call(ast.Name("input"), _, keywords):
            for keyword in keywords:
                yield Definition(keyword.arg or "", document.span(keyword))
            symbols = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
            for each in reversed(symbols):
                if each.id.isupper():
                    yield Definition(each.id, document.span(each))
            if not keywords:
                yield Definition("x", document.span(node))
    if not isinstance(node, ast.expr) or isinstance(node, ast.Tuple | ast.List):
        for child in ast.iter_child_nodes(node):
            yield from _bindings(child, document, within)


def _shared_macro(value: ast.expr, document: Document) -> ast.FunctionDef | None:
    match value:
        case ast.Call(ast.Name("shared"), [ast.Name(name)]):
            macros = (each for each in document.statements if isinstance(each, ast.FunctionDef))
            return next((each for each in macros if each.name == name), None)
    return None


def _imported(
    statement: ast.ImportFrom, importer: Path | None, seen: dict[Path, list[Definition]]
) -> list[Definition]:
    try:
        path = imports.locate(statement, importer and importer.parent)
        if path not in seen:
            seen[path] = []  # Ends a cycle.
            seen[path] = definitions(imports.read_config(path, Limits()), path, seen)
    except ShapewrightError:
        return []  # The diagnostics say why.
    exported = {each.name: each for each in seen[path] if not each.within}
    return [
        replace(exported[alias.name], name=alias.asname or alias.name)
        for alias in statement.names
        if alias.name in exported
    ]
