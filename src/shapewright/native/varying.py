"""The sizes that vary from call to call: what they may be, and what code is tuned for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from shapewright import dims
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import Size, Symbol

if TYPE_CHECKING:
    from shapewright.module import Module
    from shapewright.plan import Plan

# Up to here positions fit in 32 bits. A larger size gets code of its own.
MAX_RUN_TIME_SIZE = 2**31 - 1
# By the rank of the input that has the axis: sequences, images, volumes.
_TYPICAL_LENGTHS = {4: 224, 5: 32}
_TYPICAL_LENGTH = 128
_TYPICAL_BATCH = 1


def typical_length(rank: int) -> int:
    """Of a free axis, other than the batch, of an input of this rank."""
    return _TYPICAL_LENGTHS.get(rank, _TYPICAL_LENGTH)


class Range(NamedTuple):
    """`low`, `low + step` and so on up to `high`."""

    low: int
    high: int
    typical: int
    step: int = 1


@dataclass(frozen=True)
class Varying:
    """The range of each free symbol, and the others in terms of those."""

    ranges: Mapping[str, Range] = field(default_factory=dict)
    aliases: Mapping[str, Size] = field(default_factory=dict)

    @staticmethod
    def of(network: Plan | Module, hints: Mapping[str, int] | None = None) -> Varying:
        signature = network.signature
        typical = {
            symbol.name: typical_length(len(port.sizes)) if axis else _TYPICAL_BATCH
            for port in signature.inputs.values()
            for axis, size in enumerate(port.sizes)
            for symbol in dims.symbols_of(size)
        } | _checked(hints or {}, signature.symbols)
        ranges = {
            name: Range(each[0], each[-1], typical[name], each.step)
            for name, each in signature.ranges.items()
        }
        return Varying(ranges, signature.aliases)

    @property
    def forms(self) -> dict[str, Size]:
        """Each symbol in terms of the sizes that machine code takes, which count in steps."""
        free = {
            name: _run_time_size(name, each).expr * each.step + each.low % each.step
            for name, each in self.ranges.items()
        }
        return free | {name: dims.evaluate(size, free) for name, size in self.aliases.items()}

    def sizes(self, symbols: Sequence[Symbol], values: Mapping[str, int]) -> tuple[int, ...] | None:
        """The values of those sizes, unless one is beyond what the code was made for."""
        names = [symbol.name.removeprefix(_MARK) for symbol in symbols]
        sizes = tuple(values[name] // self.ranges[name].step for name in names)
        return (
            sizes
            if all(s.low <= n <= s.high for s, n in zip(symbols, sizes, strict=True))
            else None
        )


_MARK = "$"  # It keeps a user's name apart from those of the compiler's counters.


def _run_time_size(name: str, values: Range) -> Symbol:
    low, high, typical = (min(each, MAX_RUN_TIME_SIZE) // values.step for each in values[:3])
    return Symbol(_MARK + name, low, high, typical=min(max(typical, low), high))


def _checked(hints: Mapping[str, int], symbols: Sequence[str]) -> dict[str, int]:
    if not isinstance(hints, Mapping):
        message = f"hints must map symbols to sizes, not be a {type(hints).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix='write hints={"B": 32}')
    for name in hints:
        if name not in symbols:
            known = f"it has {listed(symbols) or 'none'}"
            raise ShapewrightError("E_ARGUMENT", f"the network has no symbol {name}", fix=known)
    return {
        name: checked_number(f"the hint for {name}", value, int, least=1)
        for name, value in hints.items()
    }
