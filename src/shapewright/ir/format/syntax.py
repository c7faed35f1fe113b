"""Splits a text into bindings, without asking what they mean."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeAlias

from shapewright.diagnostics import Edit, ShapewrightError, Source, Span
from shapewright.diagnostics.lookalikes import advice_to_write, plain_form
from shapewright.ir.limits import MAX_NESTING

EXTENDED_MARK = "#!uir extended"
MOST_EDITS = 200  # Each takes a pass over the text to show.

_TOKEN = re.compile(
    r"""(?:[ \t]+|\#.*)*+
    (?: (?P<binding>%[A-Za-z0-9_]+) [ \t]*=
      | (?P<name>%[A-Za-z0-9_]+) (?![^ \t\[\]\#])
      | (?P<key>[A-Za-z_][A-Za-z0-9_]*) =(?=[^ \t\#])
      | (?P<word>[A-Za-z0-9_.+/:-]+) (?![^ \t\[\]\#])
      | (?P<mark>[][=])
      | (?P<size>\{[^{}\#]*\})
      | (?P<string>"(?:[ !\#-\[\]-~]|\\[ -~])*+")
      | (?P<stray>[^ \t\[\]\#]+)
      | $
    )""",
    re.VERBOSE,
)
_NOT_ASCII = re.compile(r"[^ -~]")
# What other languages write, and the format's way.
_HABITS = (
    (r"^(//|/\*|;)", "a comment begins with #"),
    (r"^```", "delete the Markdown fence"),
    (r"[()]", "operands follow their op without brackets, and a list is written [1 2 3]"),
    (r";", "a binding needs no semicolon at its end"),
)


class Token(NamedTuple):
    """A piece of one line. `kind` is the name of its group in the pattern above."""

    kind: str
    text: str
    line: int
    column: int

    def span(self, source: Source, last: Token | None = None) -> Span:
        """The place of this token, or of all from it to `last`."""
        last = last or self
        return Span(source, self.line, self.column, last.line, last.column + len(last.text))


class Brackets(NamedTuple):
    """A list."""

    opening: Token
    items: list[Atom]
    closing: Token


Atom: TypeAlias = Token | Brackets


@dataclass(frozen=True, slots=True)
class Binding:
    """`%name = atoms key=atom ..`. The first atom is the op, unless it stands alone as a value."""

    name: Token
    atoms: list[Atom]
    attributes: dict[str, Atom]
    span: Span


def names_in(atoms: Iterable[Atom]) -> Iterator[str]:
    """Each name that the atoms mention, without its `%`."""
    for atom in atoms:
        if isinstance(atom, Brackets):
            yield from names_in(atom.items)
        elif atom.kind == "name":
            yield atom.text[1:]


def span_of(atom: Atom, source: Source) -> Span:
    """Where an atom is written."""
    if isinstance(atom, Brackets):
        return atom.opening.span(source, atom.closing)
    return atom.span(source)


def is_extended(source: Source) -> bool:
    """Whether the first line asks for the extended format."""
    return source.line(1).rstrip(" \t") == EXTENDED_MARK


def bindings(source: Source) -> Iterator[Binding]:
    """Each binding in turn. A syntax error is raised when its binding is reached."""
    tokens: list[Token] = []
    for token in _tokens(source):
        if token.kind == "binding":
            if tokens:
                yield _binding(tokens, source)
            tokens = [token]
        elif token.text == "=" and tokens and tokens[-1].kind == "name":
            name = tokens.pop()  # A line break stands between the name and its `=`.
            if tokens:
                yield _binding(tokens, source)
            tokens = [name._replace(kind="binding")]
        else:
            tokens.append(token)
    if tokens:
        yield _binding(tokens, source)


def _tokens(source: Source) -> Iterator[Token]:
    for number, line in enumerate(source.lines, 1):
        for match in _TOKEN.finditer(line):
            if kind := match.lastgroup:
                yield Token(kind, match[kind], number, match.start(kind) + 1)


def _binding(tokens: list[Token], source: Source) -> Binding:
    def refusal(message: str, token: Token, fix: str | None = None) -> ShapewrightError:
        return ShapewrightError("E_SYNTAX", message, span=token.span(source), fix=fix)

    name = tokens[0]
    if name.kind != "binding":
        same_line = (token for token in tokens if token.line == name.line)
        odd = next((token for token in same_line if _NOT_ASCII.search(token.text)), name)
        raise _unexpected(odd, tokens, source, "begin each binding with %name =")
    atoms: list[Atom] = []
    attributes: dict[str, Atom] = {}
    unclosed: list[tuple[Token, list[Atom]]] = []
    key: Token | None = None
    for token in tokens[1:]:
        atom: Atom = token
        if token.kind == "mark" and token.text == "[":
            if len(unclosed) == MAX_NESTING:
                message = f"brackets nest over {MAX_NESTING} deep"
                raise ShapewrightError("E_RESOURCE", message, span=token.span(source))
            unclosed.append((token, []))
            continue
        if token.text == "]" and unclosed:
            atom = Brackets(*unclosed.pop(), token)
        elif token.kind == "key" and not (key or unclosed):
            if token.text in attributes:
                raise refusal(f"{token.text}= is given twice", token)
            key = token
            continue
        elif token.kind in ("stray", "mark", "key"):
            fix = "write %name = for a binding, and key=value without spaces for an attribute"
            raise _unexpected(token, tokens, source, fix if "=" in token.text else None)
        elif token.kind == "name" and key:
            raise refusal(f"{key.text}= takes words and literals, not names", token)
        if unclosed:
            unclosed[-1][1].append(atom)
        elif key:
            attributes[key.text], key = atom, None
        elif attributes:
            raise refusal("operands come before attributes", token)
        else:
            atoms.append(atom)
    if unclosed:
        raise refusal("this bracket is never closed", unclosed[-1][0])
    if key or not atoms:
        raise refusal(f"nothing usable follows {(key or name).text} =", key or name)
    return Binding(name, atoms, attributes, name.span(source, tokens[-1]))


def _unexpected(
    token: Token, binding: list[Token], source: Source, fix: str | None
) -> ShapewrightError:
    """The fault of a token that has no place in a binding, with `fix` if no better is known."""
    if found := _NOT_ASCII.search(token.text):
        character = found[0]
        name, plain = unicodedata.name(character, "a control character"), plain_form(character)
        message = f"only ASCII may stand outside comments, not U+{ord(character):04X} ({name})"
        span = _within(token, found, source)
        if plain is None:
            return ShapewrightError("E_SYNTAX", message, span=span, fix="delete or replace it")
        edits = _replacing(character, plain, binding, source)
        fix = advice_to_write(plain)
        return ShapewrightError("E_SYNTAX", message, span=span, fix=fix, edits=edits)
    edits = []
    if habit := next((way for sign, way in _HABITS if re.search(sign, token.text)), None):
        fix = habit
    elif "," in token.text and binding[0].kind == "binding":
        fix = "separate with spaces, not commas"
        if re.fullmatch(r"-?\d+,\d+", token.text):
            fix += f"; or, for a fraction, write {token.text.replace(',', '.')}"
        else:
            edits = _replacing(",$", "", binding, source)
            edits += _replacing(",(?=.)", " ", binding, source)
    message = f"unexpected {token.text[:40]!r}"
    return ShapewrightError("E_SYNTAX", message, span=token.span(source), fix=fix, edits=edits)


def _replacing(pattern: str, text: str, tokens: list[Token], source: Source) -> list[Edit]:
    strays = (token for token in tokens if token.kind == "stray")
    matches = ((token, found) for token in strays for found in re.finditer(pattern, token.text))
    return [Edit(_within(*match, source), text) for match in islice(matches, MOST_EDITS)]


def _within(token: Token, found: re.Match[str], source: Source) -> Span:
    return token._replace(text=found[0], column=token.column + found.start()).span(source)
