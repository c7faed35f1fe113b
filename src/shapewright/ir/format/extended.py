"""How each op of the extended format is written."""

from __future__ import annotations

import keyword

from shapewright.dims import MAX_SIZE, Symbol
from shapewright.ir import build
from shapewright.ir.build.checks import require_values
from shapewright.ir.errors import type_error
from shapewright.ir.format.arguments import Arguments
from shapewright.ir.format.published import Reader, read_elementwise
from shapewright.ir.format.syntax import Atom
from shapewright.ir.nodes import ELEMENTWISE, EXTENDED_OPS, Node


def is_symbol_name(name: str) -> bool:
    """Whether `name` can stand both after `%` and inside a size."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _only_operand(given: Arguments) -> Atom:
    if len(given.operands) != 1:
        raise given.refusal(f"{given.op} takes 1 operand, not {len(given.operands)}")
    return given.operands[0]


def _name(given: Arguments) -> str:
    return given.take_string("name") if "name" in given.attributes else given.name


def _symbol(given: Arguments) -> Node:
    given.nodes(0)
    symbol = Symbol(
        _name(given), given.take_integer("low", 1), given.take_integer("high", MAX_SIZE)
    )
    if not is_symbol_name(given.name):
        raise given.refusal(f"%{given.name} can't name a symbol, as it is not an identifier")
    if symbol.low > symbol.high:
        raise type_error(f"low={symbol.low} is above high={symbol.high}")
    given.scope.symbols[given.name] = symbol
    return build.size(symbol.expr)


def _input(given: Arguments) -> Node:
    construct = build.input if given.op == "input" else build.weight
    return construct(_name(given), given.take_dtype(), given.sizes(_only_operand(given)))


def _output(given: Arguments) -> Node:
    (value,), name = given.nodes(1), _name(given)
    require_values(given.op, value)
    if name in given.scope.outputs:
        raise given.refusal(f"there is already an output called {name!r}", code="E_NAME")
    given.scope.outputs[name] = value
    return value


def _window(given: Arguments) -> Node:
    axis, size = given.take_integer("axis"), given.size(given.take("size"))
    stride, dilation = given.take_integer("stride", 1), given.take_integer("dilation", 1)
    return build.window(given.nodes(1)[0], axis, size, stride, dilation)


def _scan(given: Arguments) -> Node:
    """Without `emits=` one value is emitted, and the binding is its stack."""
    is_whole, count = "emits" in given.attributes, given.take_integer("emits", 1)
    if count < 0:
        raise given.refusal(f"emits= can't be negative, as {count} is")
    step, *values = given.nodes(1 + count, or_more=True)
    emitted, pairs = values[:count], values[count:]
    if len(pairs) % 2:
        raise given.refusal("scan takes a step, what it emits, then each carry and its next value")
    scan = build.scan(step, emitted, zip(pairs[::2], pairs[1::2], strict=True))
    return scan if is_whole else build.result(scan, 0)


def _composite(given: Arguments) -> Node:
    from shapewright.ir.composites import apply  # Most .uir programs never need them.

    name, operands = given.take_string("name"), given.nodes(0, or_more=True)
    require_values(name, *operands)
    picks = name == "attention_gradient" and "of" in given.attributes
    picked = given.take_string("of") if picks else None
    attrs = {key: given.plain_value(given.take(key)) for key in list(given.attributes)}
    node = apply(name, operands, attrs)
    return node if picked is None else _gradient_of(node, picked)


def _gradient_of(node: Node, operand: str) -> Node:
    """Stored files name one result of `attention_gradient` with `of=`."""
    results = dict(zip(("q", "k", "v", "bias"), build.results(node), strict=False))
    if operand not in results:
        raise type_error(f"attention_gradient: there is no {operand}")
    return results[operand]


EXTENDED: dict[str, Reader] = {
    **{op.value: read_elementwise for op in ELEMENTWISE & EXTENDED_OPS},
    "symbol": _symbol,
    "input": _input,
    "weight": _input,
    "output": _output,
    "iota": lambda given: build.iota(given.size(_only_operand(given))),
    "window": _window,
    "flip": lambda given: build.flip(given.nodes(1)[0], given.take_integer("axis")),
    "concat": lambda given: build.concat(given.nodes(1, or_more=True), given.take_integer("axis")),
    "gather": lambda given: build.gather(*given.nodes(2)),
    "step": lambda given: build.step(given.size(_only_operand(given))),
    "carry": lambda given: build.carry(*given.nodes(2)),
    "scan": _scan,
    "result": lambda given: build.result(given.nodes(1)[0], given.take_integer("index")),
    "composite": _composite,
}
