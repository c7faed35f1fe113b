"""What a module takes and gives, and the one matcher from a call's shapes to its symbols."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import MAX_SIZE, Size, Symbol, as_symbol, evaluate, symbols_of, typical
from shapewright.ir.nodes import DType, Shape
from shapewright.module.guards import Guard, require

if TYPE_CHECKING:
    from shapewright.ir.program import Program
    from shapewright.solver import Requirements

Shapes = Mapping[str, Sequence[int]]


class Port(NamedTuple):
    dtype: DType
    sizes: Shape


@dataclass(frozen=True)
class Signature:
    """`guards` state all that the symbols must meet. `ranges` and `aliases` follow from them."""

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    guards: tuple[Guard, ...] = ()
    ranges: Mapping[str, range] = field(default_factory=dict)
    """The values of each symbol that is no alias."""
    aliases: Mapping[str, Size] = field(default_factory=dict)
    """The other symbols, in terms of those."""
    defaults: Mapping[str, float] = field(default_factory=dict)
    """What fills each input that a call may leave out."""

    @staticmethod
    def of(program: Program, guards: Iterable[Guard] = ()) -> Signature:
        """The ports of a program, with `guards` and the bounds that its symbols declare."""
        inputs, outputs = (
            {name: Port(node.dtype, node.shape) for name, node in nodes.items()}
            for nodes in (program.inputs, program.outputs)
        )
        own = _symbols_in(inputs)
        stated = list(guards)
        for guard in stated:
            if unknown := sorted({symbol.name for symbol in symbols_of(guard.size)} - own.keys()):
                message = f"the guard {guard} is about {unknown[0]}, which is no size of an input"
                raise ShapewrightError("E_ARGUMENT", message)
        # The solver compares symbols with their bounds, and a guard only by name.
        unbounded = {name: Symbol(name).expr for name in own}
        distinct: dict[object, Guard] = {}
        for guard in (*stated, *map(_bounds_of, own.values())):
            for each in guard._replace(size=evaluate(guard.size, unbounded)).comparisons():
                distinct.setdefault(each[:3], each)
        ranges = {name: range(max(each.low, 1), each.high + 1) for name, each in own.items()}
        for name in (name for name, values in ranges.items() if not values):
            raise ShapewrightError("E_CONSTRAINT", f"the symbol {name} allows no positive size")
        signature = Signature(inputs, outputs, tuple(distinct.values()), ranges)
        return signature.solved(_analysed(signature)) if stated else signature

    def solved(self, requirements: Requirements) -> Signature:
        """With the ranges and aliases that the solver found for the guards."""
        own = {name: symbol.expr for name, symbol in _symbols_in(self.inputs).items()}
        aliases = {s.name: evaluate(size, own) for s, size in requirements.aliases.items()}
        ranges = dict.fromkeys((name for name in own if name not in aliases), _ANY_SIZE)
        for symbol, domain in requirements.domains.items():
            if symbol.name in ranges:
                ranges[symbol.name] = range(domain.low, domain.high + 1, domain.modulus)
        return replace(self, ranges=ranges, aliases=aliases)

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The names of the sizes that vary at run time, in the order of the inputs' axes."""
        return tuple(_symbols_in(self.inputs))

    @property
    def token_input(self) -> str | None:
        """The name of the input of ids `[B, T]`, if the one output has the shape of logits."""
        output, *others = self.outputs.values()
        if others or not output.dtype.is_float or not output.sizes:
            return None
        for name, port in self.inputs.items():
            is_ids = port.dtype.is_integer and len(port.sizes) == 2
            if is_ids and output.sizes[:-1] in (port.sizes, port.sizes[:1]):
                return name
        return None

    def default_shape(self, name: str, shapes: Shapes) -> tuple[int, ...]:
        """The shape of an optional input, in a call whose required inputs have these shapes."""
        values = self._of_required_inputs.match(shapes)
        return tuple(typical(evaluate(size, values)) for size in self.inputs[name].sizes)

    @cached_property
    def _of_required_inputs(self) -> Signature:
        return Signature({n: port for n, port in self.inputs.items() if n not in self.defaults}, {})

    def match(self, shapes: Shapes) -> dict[str, int]:
        """The value of each symbol in a call with these input shapes. A batch may be empty."""
        values: dict[str, int] = {}
        derived: list[tuple[str, Size, int]] = []
        for name, port in self.inputs.items():
            if len(shapes[name]) != len(port.sizes):
                raise _mismatch(name, port, shapes, {})
            for axis, (size, extent) in enumerate(zip(port.sizes, shapes[name], strict=True)):
                symbol = as_symbol(size)
                if extent < 1 and axis > 0:
                    raise _mismatch(name, port, shapes, {})
                if symbol is None or symbol.name in values:
                    derived.append((name, size, extent))
                else:
                    values[symbol.name] = extent
        if len(values) < len(self.symbols):
            values |= _roots(evaluate(size, values) - extent for _, size, extent in derived)
        for name, size, extent in derived:
            if evaluate(size, values) != extent:
                raise _mismatch(name, self.inputs[name], shapes, values)
        require(self.guards, values, "E_RUNTIME")
        return values


_ANY_SIZE = range(1, MAX_SIZE + 1)


def format_sizes(sizes: Iterable[Size]) -> str:
    """Such as `[B, 3]`."""
    return f"[{', '.join(map(str, sizes))}]"


def _symbols_in(ports: Mapping[str, Port]) -> dict[str, Symbol]:
    sizes = (size for port in ports.values() for size in port.sizes)
    return {symbol.name: symbol for size in sizes for symbol in sorted(symbols_of(size))}


def _bounds_of(symbol: Symbol) -> Guard:
    low = symbol.low if symbol.low > 1 else -math.inf
    return Guard(symbol.expr, low, symbol.high if symbol.high < MAX_SIZE else math.inf)


def _analysed(signature: Signature) -> Requirements:
    from shapewright.solver import UnsatisfiableError, analyse

    conditions = [each.condition for each in signature.guards]
    try:
        return analyse(conditions, list(map(Symbol, signature.symbols)))
    except UnsatisfiableError:
        message = f"no sizes meet {listed(signature.guards)}"
        raise ShapewrightError("E_CONSTRAINT", message) from None


def _roots(sizes: Iterable[Size]) -> dict[str, int]:
    """Values of the symbols that make each of these 0, if there are any."""
    from shapewright.solver import Condition, search

    solutions = search([Condition(size) for size in sizes if symbols_of(size)], 1).found
    return {symbol.name: value for found in solutions for symbol, value in found.items()}


def _mismatch(name: str, port: Port, shapes: Shapes, values: Mapping[str, int]) -> ShapewrightError:
    sizes, shape = port.sizes, tuple(shapes[name])
    expected = tuple(evaluate(size, values) for size in sizes)
    message = f"the input {name} must be {format_sizes(sizes)}, not {format_sizes(shape)}"
    if clashes := [
        f"{size} is {value}"
        for size, value, extent in zip(sizes, expected, shape, strict=False)
        if size != value != extent
    ]:
        message += f" ({listed(clashes)} in this call)"

    def fits(candidate: tuple[int, ...]) -> bool:
        pairs = zip(sizes, candidate, strict=False)
        return len(candidate) == len(sizes) and all(a == b for a, b in pairs if isinstance(a, int))

    fix = None
    if fits((1, *shape)):
        fix = "add a batch axis, as in x[None]"
    elif len(shape) > 2 and not fits(shape) and fits((shape[0], shape[-1], *shape[1:-1])):
        fix = "it looks channels-last: move the last axis to axis 1"
    return ShapewrightError("E_RUNTIME", message, fix=fix)
