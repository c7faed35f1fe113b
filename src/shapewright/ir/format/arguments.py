"""Reads the operands and attributes of one binding as what its op expects."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shapewright.diagnostics import ShapewrightError, Source, closest, counted, listed
from shapewright.dims import Size, Symbol, parse_size
from shapewright.ir import build
from shapewright.ir.build.scalars import scalar_of
from shapewright.ir.format.literals import literal_dtype, read_literal
from shapewright.ir.format.syntax import EXTENDED_MARK, Atom, Brackets, Token, span_of
from shapewright.ir.limits import Limits
from shapewright.ir.nodes import PUBLISHED_DTYPES, DType, Node, Op, Scalar

EXTENDED_FIX = f"make `{EXTENDED_MARK}` the first line"


@dataclass(slots=True)
class Scope:
    """What a binding can see, and what the bindings so far have declared."""

    source: Source
    folder: Path | None
    limits: Limits
    extended: bool
    names: dict[str, Node] = field(default_factory=dict)
    symbols: dict[str, Symbol] = field(default_factory=dict)
    outputs: dict[str, Node] = field(default_factory=dict)
    file_bytes: int = 0
    differentiated_nodes: int = 0


@dataclass(slots=True)
class Arguments:
    """The parts of a binding that have not been taken yet."""

    scope: Scope
    name: str
    op: str
    operands: list[Atom]
    attributes: dict[str, Atom]

    def refusal(
        self, message: str, atom: Atom | None = None, fix: str | None = None, code: str = "E_SYNTAX"
    ) -> ShapewrightError:
        span = span_of(atom, self.scope.source) if atom else None
        return ShapewrightError(code, message, span=span, fix=fix)

    def nodes(self, count: int, *, or_more: bool = False) -> list[Node]:
        """Take all remaining operands."""
        if len(self.operands) < count or (len(self.operands) > count and not or_more):
            wanted = ("at least " if or_more else "") + counted(count, "operand")
            raise self.refusal(f"{self.op} takes {wanted}, not {len(self.operands)}")
        return [self.node(atom) for atom in self.operands]

    def take(self, key: str) -> Atom:
        """Take an attribute that must be there."""
        if key not in self.attributes:
            near = closest(key, self.attributes)
            raise self.refusal(f"{self.op} needs {key}=", fix=near and f"write {key}=, not {near}=")
        return self.attributes.pop(key)

    def take_list(self, key: str) -> Atom:
        """Take a list, written as the attribute `key` or else as the last operand."""
        if key not in self.attributes and len(self.operands) > 1:
            return self.operands.pop()
        return self.take(key)

    def take_integer(self, key: str, default: int | None = None) -> int:
        if default is not None and key not in self.attributes:
            return default
        return self.integer(self.take(key))

    def take_word(self, key: str, default: str | None = None) -> str:
        if default is not None and key not in self.attributes:
            return default
        atom = self.take(key)
        if not isinstance(atom, Token) or atom.kind != "word":
            raise self.refusal(f"{key}= takes a word", atom)
        return atom.text

    def take_string(self, key: str) -> str:
        return self.string(self.take(key))

    def take_dtype(self) -> DType:
        atom = self.attributes.get("dtype")
        word = self.take_word("dtype")
        known = {each.value: each for each in DType if each is not DType.VOID}
        if word in known and (self.scope.extended or known[word] in PUBLISHED_DTYPES):
            return known[word]
        fix = f"use {listed(sorted(each.value for each in PUBLISHED_DTYPES), 'or')}"
        raise self.refusal(
            f"there is no dtype {word}", atom, EXTENDED_FIX if word in known else fix
        )

    def node(self, atom: Atom) -> Node:
        """An atom as a value."""
        if isinstance(atom, Brackets):
            if not atom.items:
                raise self.refusal("[] is only a shape, not a value", atom)
            return build.stack([self.node(item) for item in atom.items])
        if atom.kind == "name":
            if node := self.scope.names.get(atom.text[1:]):
                return node
            near = closest(atom.text[1:], list(self.scope.names)[-1000:])
            fix = f"did you mean %{near}?" if near else "bind each name before its first use"
            raise self.refusal(f"{atom.text} is not bound", atom, fix, "E_NAME")
        if atom.kind == "size":
            return build.size(self.size(atom))
        value = self.literal(atom)
        return build.const(value, literal_dtype(value))

    def literal(self, atom: Atom) -> Scalar:
        """A literal, written out or named. A float is not yet rounded to f32."""
        value: Scalar | None = None
        if isinstance(atom, Token) and atom.kind == "word":
            value = read_literal(atom.text)
        elif isinstance(atom, Token) and atom.kind == "name":
            node = self.node(atom)
            value = node.attrs["value"] if node.op is Op.CONST else None
        if value is None:
            is_bare_name = isinstance(atom, Token) and atom.text in self.scope.names
            raise self.refusal(
                "expected a literal", atom, "put % before it" if is_bare_name else None
            )
        if type(value) is int:
            dtype = DType.I64 if self.scope.extended else DType.I32
            if not -(256**dtype.itemsize) <= 2 * value < 256**dtype.itemsize:
                raise self.refusal(f"this does not fit {dtype.value}", atom)
        return value

    def element(self, atom: Atom, dtype: DType) -> Scalar:
        """A literal of the kind that `dtype` has."""
        value = self.literal(atom)
        kind = float if dtype.is_float else int if dtype.is_integer else bool
        if type(value) is not kind:
            example = {float: "1.0", int: "1", bool: "true"}[kind]
            raise self.refusal(f"expected a literal of {dtype.value}, such as {example}", atom)
        return scalar_of(value, dtype)

    def integer(self, atom: Atom) -> int:
        value = self.literal(atom)
        if type(value) is not int:
            raise self.refusal("expected an integer", atom)
        return value

    def size(self, atom: Atom) -> Size:
        """An integer, or in the extended format an expression in braces."""
        if not isinstance(atom, Token) or atom.kind != "size":
            return self.integer(atom)
        if not self.scope.extended:
            raise self.refusal("the published format has no symbolic sizes", atom, EXTENDED_FIX)
        for name in re.findall(r"[^\W\d]\w*", atom.text):
            if name not in self.scope.symbols:
                fix = f"declare it first: %{name} = symbol"
                raise self.refusal(f"{name} is not a symbol", atom, fix, "E_NAME")
        return parse_size(atom.text[1:-1], self.scope.symbols)

    def items(self, atom: Atom) -> list[Atom]:
        if not isinstance(atom, Brackets):
            raise self.refusal(f"{self.op} needs a list here, such as [2 3]", atom)
        return atom.items

    def sizes(self, atom: Atom) -> list[Size]:
        """A list of sizes. Since `[2 3]` is a stack, a name for one will do."""
        if isinstance(atom, Token) and atom.kind == "name":
            node = self.node(atom)
            literals = [each.op is Op.CONST and each.dtype is DType.I32 for each in node.operands]
            if node.op is Op.STACK and all(literals):
                return [each.attrs["value"] for each in node.operands]
        return [self.size(item) for item in self.items(atom)]

    def string(self, atom: Atom) -> str:
        """A word, or any text in JSON's quotes."""
        if not isinstance(atom, Token) or atom.kind not in ("word", "string"):
            raise self.refusal("expected a word or a quoted string", atom)
        try:
            return str(json.loads(atom.text)) if atom.kind == "string" else atom.text
        except ValueError:
            raise self.refusal("this string has an escape that JSON lacks", atom) from None

    def plain_value(self, atom: Atom) -> Any:
        """A composite's attribute: a literal, a size, a string, or a list of them."""
        if isinstance(atom, Brackets):
            return tuple(map(self.plain_value, atom.items))
        if atom.kind == "size":
            return self.size(atom)
        is_literal = atom.kind == "word" and read_literal(atom.text) is not None
        return self.literal(atom) if is_literal else self.string(atom)
