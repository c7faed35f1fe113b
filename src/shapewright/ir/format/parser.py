"""From text to a verified program."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from shapewright.diagnostics import Note, ShapewrightError, Source, Span, closest, decode_source
from shapewright.ir.collector import collector_paused
from shapewright.ir.format.arguments import EXTENDED_FIX, Arguments, Scope
from shapewright.ir.format.explaining import explained
from shapewright.ir.format.extended import EXTENDED
from shapewright.ir.format.files import read_program
from shapewright.ir.format.literals import read_literal
from shapewright.ir.format.published import PUBLISHED
from shapewright.ir.format.syntax import Binding, Token, bindings, is_extended
from shapewright.ir.format.verifier import verify
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import Node, Op
from shapewright.ir.program import Program

_READERS = EXTENDED | PUBLISHED


def parse(
    text: str,
    *,
    name: str = "<uir>",
    folder: str | os.PathLike[str] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Program:
    """Parse and verify a program. `folder` is where `url=` looks; without it no file is read."""
    if not isinstance(text, str | bytes | bytearray):
        message = f"a program's text is needed, not {type(text).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix="for a file, use parse_file")
    limits.check("source_bytes", len(text), "the text")
    return parse_source(decode_source(text, name), None if folder is None else Path(folder), limits)


def parse_file(path: str | os.PathLike[str], *, limits: Limits = DEFAULT_LIMITS) -> Program:
    """Parse and verify the program in a file."""
    if not isinstance(path, str | os.PathLike):
        raise ShapewrightError("E_ARGUMENT", f"a path is needed, not {type(path).__name__}")
    return parse_source(read_program(Path(path), limits), Path(path).parent, limits)


@collector_paused()
def parse_source(source: Source, folder: Path | None, limits: Limits) -> Program:
    """Parse and verify a text that has been read already."""
    scope = Scope(source, folder, limits, is_extended(source))
    spans: dict[str, Span] = {}
    origins: dict[Node, Span] = {}
    asserts: dict[str, Node] = {}
    for binding in bindings(source):
        name = binding.name.text[1:]
        if name in spans:
            raise ShapewrightError(
                "E_NAME",
                f"%{name} is bound twice",
                span=binding.name.span(source),
                notes=[Note("first here", spans[name])],
            )
        try:
            limits.check("nodes", len(spans) + 1, "the program")
            node = _read(binding, scope)
        except ShapewrightError as error:
            raise explained(error, scope.names, origins).at(binding.span) from None
        if node.op is Op.ASSERT and node not in origins:
            asserts[name] = node
        scope.names[name], spans[name] = node, binding.span
        _record_origin(node, binding.span, origins)
    try:
        program = verify(list(scope.names.values()), scope.outputs, asserts, limits)
    except ShapewrightError as error:
        raise explained(error, scope.names, origins) from None
    return replace(program, origins=origins, bindings=scope.names)


def _read(binding: Binding, scope: Scope) -> Node:
    first, *operands = binding.atoms
    name = binding.name.text[1:]
    if isinstance(first, Token) and first.kind == "word" and read_literal(first.text) is None:
        given = Arguments(scope, name, first.text, operands, binding.attributes)
        if given.op not in _READERS:
            near = closest(given.op, _READERS if scope.extended else PUBLISHED)
            raise given.refusal(
                f"there is no op {given.op}", first, near and f"did you mean {near}?"
            )
        if given.op in EXTENDED and not scope.extended:
            raise given.refusal(f"the published format has no op {given.op}", first, EXTENDED_FIX)
        node = _READERS[given.op](given)
    else:
        given = Arguments(scope, name, "a plain value", operands, binding.attributes)
        if operands:
            raise given.refusal("a value stands alone, or an op comes first", operands[0])
        node = given.node(first)
    for key, atom in given.attributes.items():
        raise given.refusal(f"{given.op} takes no {key}= here", atom)
    return node


def _record_origin(node: Node, span: Span, origins: dict[Node, Span]) -> None:
    """Give `span` to the nodes that this binding made, which for sugar are several."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node not in origins:
            origins[node] = span
            pending += node.operands
