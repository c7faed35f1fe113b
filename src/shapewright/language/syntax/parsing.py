"""Text to a syntax tree. Python's parser reads the text; nothing is ever executed."""

from __future__ import annotations

import ast
import re
import unicodedata
import warnings
from dataclasses import dataclass

from shapewright.diagnostics import Edit, Expansion, Round, ShapewrightError, Source, Span, combine
from shapewright.diagnostics.lookalikes import advice_to_write, plain_form

Located = ast.stmt | ast.expr | ast.keyword | ast.arg | ast.alias

MAX_REPAIRED_LINES = 20
MAX_LITERAL_BITS = 4096

# For a line that Python cannot parse, by what it holds.
_ADVICE = (
    (r"\0", "if the file is UTF-16, save it as UTF-8"),
    (r"\x1b\[", "remove the terminal's colour codes"),
    (r"^\s*```", "delete the Markdown fence"),
    (r"^\s*(//|/\*)", "a comment begins with #"),
    (r"\)\s*(->|=>|\|>)", "write one call on each line: each takes the result of the last"),
)


@dataclass(frozen=True, slots=True)
class Document:
    """A parsed source. `faults` are those that parsing could read past."""

    source: Source
    statements: list[ast.stmt]
    faults: tuple[ShapewrightError, ...]
    _parsed: Source
    _added_lines: int

    def span(
        self,
        node: Located,
        iterations: tuple[tuple[int, int], ...] = (),
        expansion: Expansion | None = None,
        rounds: tuple[Round, ...] = (),
    ) -> Span:
        """Where `node` is written."""
        line = node.lineno - self._added_lines
        end_line = (node.end_lineno or node.lineno) - self._added_lines
        start, end = node.col_offset, node.end_col_offset or 0
        if not self._parsed.text.isascii():  # Python counts columns in UTF-8 bytes.
            start = len(self._parsed.line(line).encode()[:start].decode())
            end = len(self._parsed.line(end_line).encode()[:end].decode())
        return Span(self.source, line, start + 1, end_line, end + 1, iterations, expansion, rounds)


def parse(source: Source) -> Document:
    """Parse `source`, which may be indented as a whole."""
    # Parsing indented text as a block, rather than dedenting it, keeps every column true.
    first_code = re.search(r"^([ \t]*)[^\s#]", source.text, re.MULTILINE)
    added_lines = 1 if first_code and first_code[1] else 0
    parsed = source
    faults: list[ShapewrightError] = []
    while True:
        try:
            statements = _statements(parsed.text, added_lines)
        except SyntaxError as error:
            span = _error_span(source, error, added_lines)
            fault = _lookalike_fault(span, parsed)
            if fault is None or len(faults) == MAX_REPAIRED_LINES:
                raise combine([*faults, _syntax_fault(error, span, added_lines)]) from None
            faults.append(fault)
            parsed = _read_past(fault, parsed)
        except (RecursionError, MemoryError):
            raise too_deep() from None
        else:
            return Document(source, statements, tuple(faults), parsed, added_lines)


def too_deep(span: Span | None = None) -> ShapewrightError:
    """The refusal of text that would exhaust Python's stack."""
    return ShapewrightError(
        "E_RESOURCE",
        "brackets, operations, blocks and macro calls are nested too deeply",
        span=span,
        fix="give inner parts names of their own",
    )


def _statements(text: str, added_lines: int) -> list[ast.stmt]:
    if stray := re.search("[\0\ud800-\udfff]", text):
        before = text[: stray.start()].split("\n")
        place = (None, len(before) + added_lines, len(before[-1]) + 1, None)
        raise SyntaxError(f"U+{ord(stray[0]):04X} cannot appear in text", place)
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse("if 1:\n" * added_lines + text)
    if re.search(rf"0[bBoOxX]\w{{{MAX_LITERAL_BITS // 4}}}", text):
        _refuse_long_numbers(module)
    body = module.body
    if not added_lines:
        return body
    block = body[0]
    assert isinstance(block, ast.If)
    if outside := block.orelse + body[1:]:
        place = (None, outside[0].lineno, 1, None)
        raise SyntaxError("this line is indented less than the first", place)
    return block.body


def _refuse_long_numbers(module: ast.Module) -> None:
    """Python reads a hexadecimal, octal or binary number of any length, but cannot print it."""
    for node in ast.walk(module):
        match node:
            case ast.Constant(int(value)) if value.bit_length() > MAX_LITERAL_BITS:
                place = (None, node.lineno, node.col_offset + 1, None)
                raise SyntaxError("this number has too many digits", place)


def _error_span(source: Source, error: SyntaxError, added_lines: int) -> Span:
    line = min(max((error.lineno or 1) - added_lines, 1), len(source.lines))
    column = min(max(error.offset or 1, 1), len(source.line(line)) + 1)
    end = error.end_offset if error.end_lineno == error.lineno else None
    return Span(source, line, column, line, max(end or 0, column + 1))


def _syntax_fault(error: SyntaxError, span: Span, added_lines: int) -> ShapewrightError:
    if re.search("too many (nested|levels)|too complex", error.msg):
        return too_deep(span)
    message = re.sub(r"line (\d+)", lambda line: f"line {int(line[1]) - added_lines}", error.msg)
    line = span.source.line(span.line)
    fix = next((advice for pattern, advice in _ADVICE if re.search(pattern, line)), None)
    return ShapewrightError("E_SYNTAX", message, span=span, fix=fix)


def _lookalike_fault(span: Span, parsed: Source) -> ShapewrightError | None:
    """The fault of a lookalike at `span`, with edits for it and its like on that line."""
    line = parsed.line(span.line)
    character = line[span.column - 1 : span.column]
    plain = plain_form(character)
    if plain is None or line.lstrip().startswith("```"):
        return None
    edits = [
        Edit(Span(span.source, span.line, column, span.line, column + 1), plain)
        for column, other in enumerate(line[span.column - 1 :], span.column)
        if plain_form(other) == plain
    ]
    name = unicodedata.name(character, "control character").lower()
    return ShapewrightError(
        "E_SYNTAX",
        f"U+{ord(character):04X} ({name}) is not part of the language",
        span=edits[0].span,
        fix=advice_to_write(plain),
        edits=edits,
    )


def _read_past(fault: ShapewrightError, parsed: Source) -> Source:
    """`parsed` with the fault's characters replaced one for one, so that no column moves."""
    lines = list(parsed.lines)
    row = fault.edits[0].span.line - 1
    characters = list(lines[row])
    for edit in fault.edits:
        fits = len(edit.replacement) == 1
        characters[edit.span.column - 1] = edit.replacement if fits else " "
    lines[row] = "".join(characters)
    return Source(parsed.name, "\n".join(lines))
