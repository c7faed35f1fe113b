"""Reads the text around a cursor, which need not parse: it is usually half typed."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from shapewright.diagnostics import Source

_TOKEN = re.compile(
    r'''(?P<comment>\#.*)
      | (?P<string>"""(?s:.*?)(?:"""|\Z) | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'?)
      | (?P<callee>\w+)[ \t]*\(
      | (?P<keyword>\w+)[ \t]*=(?!=)
      | \w+ | [][(){},]''',
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class OpenCall:
    """A call whose brackets hold the cursor. `keyword` is the one whose value is being written."""

    callee: str
    keyword: str | None = None
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Cursor:
    """A position, the name that it touches (starting at `column`), and its surroundings."""

    line: int
    column: int
    word: str
    is_ellipsis: bool
    is_callee: bool
    is_keyword: bool
    call: OpenCall | None
    in_string: bool
    in_comment: bool


def cursor_at(source: Source, line: int, column: int) -> Cursor:
    """What is at a position."""
    text = source.line(line)
    column = min(column, len(text) + 1)
    touched = (
        each for each in re.finditer(r"\w+|\.{3}", text) if each.start() < column <= each.end() + 1
    )
    word = next(touched, None)
    start, end = word.span() if word else (column - 1, column - 1)
    before = source.text[: source.offset(line, start + 1)]
    calls: list[OpenCall | None] = []
    token = None
    for token in _TOKEN.finditer(before):
        if token["callee"] or token[0] in "([{":
            calls.append(OpenCall(token["callee"]) if token["callee"] else None)
        elif token[0] in ")]}":
            del calls[-1:]
        elif calls and (call := calls[-1]) is not None:
            if name := token["keyword"]:
                calls[-1] = replace(call, keyword=name, keywords=(*call.keywords, name))
            elif token[0] == ",":
                calls[-1] = replace(call, keyword=None)
    last = token if token is not None and token.end() == len(before) else None
    string = last["string"] if last else None
    innermost = next((call for call in reversed(calls) if call is not None), None)
    return Cursor(
        line,
        start + 1,
        word[0] if word and word[0] != "..." else "",
        is_ellipsis=bool(word and word[0] == "..."),
        is_callee=bool(re.match(r"\s*\(", text[end:])),
        is_keyword=bool(calls and re.match(r"\s*=(?!=)", text[end:])),
        call=innermost,
        in_string=bool(string and (string in ('"', "'", '"""') or string[-1] != string[0])),
        in_comment=bool(last and last["comment"]),
    )


def code_length(line: str) -> int:
    """The length of `line` without its comment and trailing blanks."""
    comment = next((token for token in _TOKEN.finditer(line) if token["comment"]), None)
    return len(line[: comment.start() if comment else None].rstrip())
