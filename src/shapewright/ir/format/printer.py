"""From a program to text that parses back to the same graph."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from shapewright.dims import MAX_SIZE, Expr, Symbol, substitute
from shapewright.ir.accesses import length_of
from shapewright.ir.format.extended import is_symbol_name
from shapewright.ir.format.literals import (
    format_elements,
    format_literal,
    literal_dtype,
    read_literal,
)
from shapewright.ir.format.syntax import EXTENDED_MARK
from shapewright.ir.nodes import (
    EXTENDED_OPS,
    PUBLISHED_DTYPES,
    RESULT_TYPES,
    DType,
    Node,
    Op,
    post_order,
)
from shapewright.ir.passes import symbols_in
from shapewright.ir.program import Program, require_program

_SHAPED = frozenset({Op.RESHAPE, Op.EXPAND, Op.SHRINK, Op.VIEW, Op.INPUT, Op.WEIGHT, Op.PARAM})
_TYPED = frozenset(
    {Op.CONST, Op.CAST, Op.BITCAST, Op.INPUT, Op.WEIGHT, Op.PARAM, Op.BUFFER, Op.ALLOC}
)
_DEFAULTS = {"pop": 1, "block": 0, "stride": 1, "dilation": 1, "axis": "loop"}


def format_program(program: Program) -> str:
    """The text of a program. One with a body must be as it was parsed, not rewritten."""
    require_program(program)
    if program.body and not program.bindings:
        raise ValueError("a rewritten body has no text, since the text would place it afresh")
    unnamed = [*program.inputs.values(), *program.buffers]
    return format_nodes({**program.bindings, **program.asserts}, program.outputs, unnamed)


def format_nodes(
    named: Mapping[str, Node],
    outputs: Mapping[str, Node] | None = None,
    unnamed: Iterable[Node] = (),
) -> str:
    """A text that binds each of the names, in the extended format only if it needs that."""
    outputs = outputs or {}
    nodes = post_order([*unnamed, *named.values(), *outputs.values()])
    plain = _plain_scans(nodes, named)
    printer = _Printer(named, symbols_in(nodes), plain)
    lines = [EXTENDED_MARK] if outputs or printer.symbols or any(map(_is_extended, nodes)) else []
    lines += printer.declarations()
    for node in nodes:
        lines += () if node in plain else printer.bindings(node)
    for name, node in outputs.items():
        lines.append(f"%{printer.fresh()} = output {printer.atoms[node]} name={_string(name)}")
    return "".join(f"{line}\n" for line in lines)


def _plain_scans(nodes: Sequence[Node], named: Mapping[str, Node]) -> set[Node]:
    """Those that give only one stack. They are written as that result, without `emits=`."""
    scans = {node for node in nodes if node.op is Op.SCAN and node.attrs["emits"] == 1}
    results = [node for node in nodes if node.op is Op.RESULT]
    used = {node.operands[0] for node in results}
    others = {node.operands[0] for node in results if node.attrs["index"]}
    return scans.intersection(used).difference(others, named.values())


def _is_extended(node: Node) -> bool:
    if node.op is Op.PAD and not _pads_with_zero(node):
        return True
    if node.op is Op.REDUCE and node.attrs["block"]:
        return True
    is_huge = any(not isinstance(size, int) or size >= 2**31 for size in node.shape)
    return is_huge or node.op in EXTENDED_OPS or node.dtype not in {*PUBLISHED_DTYPES, DType.VOID}


def _pads_with_zero(node: Node) -> bool:
    return repr(node.attrs["value"]) in ("0", "0.0", "False")  # -0.0 is another value.


def _string(text: str) -> str:
    is_word = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", text) and read_literal(text) is None
    return text if is_word else json.dumps(text).replace("\x7f", "\\u007f")


class _Printer:
    def __init__(self, named: Mapping[str, Node], symbols: list[Symbol], plain: set[Node]) -> None:
        self.plain_scans = plain
        self.names: dict[Node, list[str]] = {}
        for name, node in named.items():
            self.names.setdefault(node, []).append(name)
        self.taken = set(named)
        self.numbers = count()
        self.atoms: dict[Node, str] = {}
        self.symbols: dict[Symbol, str] = {}
        for symbol in symbols:
            own = named.get(symbol.name)
            is_own = own is not None and own.attrs.get("size") == symbol.expr
            if own is not None and is_own:
                self.names[own].remove(symbol.name)
            is_usable = is_symbol_name(symbol.name) and (is_own or symbol.name not in self.taken)
            self.symbols[symbol] = symbol.name if is_usable else self.fresh("size")
            self.taken.add(self.symbols[symbol])

    def fresh(self, prefix: str = "") -> str:
        return next(name for n in self.numbers if (name := f"{prefix}{n}") not in self.taken)

    def declarations(self) -> Iterator[str]:
        for symbol, name in self.symbols.items():
            yield " ".join(
                [f"%{name} = symbol"]
                + [f"name={_string(symbol.name)}"] * (name != symbol.name)
                + [f"low={symbol.low}"] * (symbol.low != 1)
                + [f"high={symbol.high}"] * (symbol.high != MAX_SIZE)
            )

    def bindings(self, node: Node) -> Iterator[str]:
        """The lines that define `node`: none for a literal or a size without a name."""
        names = self.names.get(node, [])
        if node.op is Op.SIZE:
            self.atoms[node] = self.value(node.attrs["size"])
        elif node.op is Op.CONST and literal_dtype(node.attrs["value"]) is node.dtype:
            self.atoms[node] = format_literal(node.attrs["value"], node.dtype)
        else:
            first, *names = names or [self.fresh()]
            self.atoms[node] = f"%{first}"
            yield f"%{first} = {' '.join(self.words(node))}"
        for alias in names:
            yield f"%{alias} = {self.atoms[node]}"

    def words(self, node: Node) -> Iterator[str]:
        op, attrs = node.op, dict(node.attrs)
        attrs.pop(RESULT_TYPES, None)
        if op is Op.RESULT and (scan := node.operands[0]) in self.plain_scans:
            yield from ("scan", *(self.atoms[operand] for operand in scan.operands))
            return
        yield "shrink" if op is Op.VIEW else op.value
        yield from (self.atoms[operand] for operand in node.operands)
        if op in _SHAPED:
            yield self.value(node.shape)
        match op:
            case Op.CONST:
                yield format_literal(attrs.pop("value"), node.dtype)
            case Op.PERMUTE:
                yield self.value(attrs.pop("order"))
            case Op.PAD:
                yield self.value(tuple(amount for pair in attrs.pop("pads") for amount in pair))
                value = format_literal(attrs.pop("value"), node.dtype)
                yield from [f"value={value}"] * (not _pads_with_zero(node))
            case Op.PARAM:
                if limits := attrs.pop("limits"):
                    yield _list(format_literal(end, node.dtype) for end in limits)
                attrs["addrspace"] = "ALU"
            case Op.BUFFER | Op.ALLOC:
                yield str(length_of(node))
                data, file = attrs.pop("data", None), attrs.pop("file", None)
                if file:
                    yield f"url={file[0]} sha256={file[1]}"
                elif data is not None:
                    yield _list(format_elements(data, node.dtype))
            case Op.IOTA:
                yield self.value(node.shape[0])
            case Op.STEP:
                yield self.value(attrs.pop("length"))
            case Op.COMPOSITE:
                yield f"name={_string(attrs.pop('name'))}"
        for key, value in attrs.items():
            if op is Op.COMPOSITE or value != _DEFAULTS.get(key):
                yield f"{key}={self.value(value)}"
        if op in _TYPED:
            yield f"dtype={node.dtype.value}"

    def value(self, value: Any) -> str:
        match value:
            case tuple():
                return _list(map(self.value, value))
            case Expr():
                renamed = {
                    s: s._replace(name=n).expr for s, n in self.symbols.items() if n != s.name
                }
                return f"{{{substitute(value, renamed)}}}"
            case Op():
                return value.value
            case str():
                return _string(value)
            case bool():
                return format_literal(value, DType.BOOL)
        return format_literal(value, DType.F64 if isinstance(value, float) else DType.I64)


def _list(items: Iterable[str]) -> str:
    return f"[{' '.join(items)}]"
