"""Fills in the templates of an exported C library: `library.h` and `library.c`.

The only names that reach C are those of the file, the ports and the symbols. Each is reduced to
letters, digits and underscores, and is only ever part of a longer identifier.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

from shapewright import dims
from shapewright.compiler.c.modules import size_names
from shapewright.compiler.c.prelude import SCALAR_TYPES, Prelude
from shapewright.compiler.c.scalars import bare, index, magnitude
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType
from shapewright.module import Signature
from shapewright.native.varying import MAX_RUN_TIME_SIZE, Varying
from shapewright.runtime.image import Image, Port, Region

# No machine has this many bytes, and a thousand threads' copies still fit in 63 bits.
_MAX_MAGNITUDE = 2.0**51


def identifier(text: str) -> str:
    """The letters and digits of `text`, with an underscore for each run of anything else."""
    words = "_".join(re.findall("[A-Za-z0-9]+", text))
    return words if words[:1].isalpha() else f"net_{words}".rstrip("_")


def _distinct(kind: str, names: Iterable[str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for name in names:
        candidate = f"{kind}_{identifier(name)}"
        while candidate in chosen.values():
            candidate += "_"
        chosen[name] = candidate
    return chosen


class Interface:
    """The C for one image, which `varying` made from a module with this signature."""

    def __init__(
        self, signature: Signature, varying: Varying, image: Image, prelude: Prelude
    ) -> None:
        self._signature, self._varying = signature, varying
        self._image, self._prelude = image, prelude
        self._symbols = _distinct("size", signature.symbols)
        self._inputs = _distinct("input", (port.name for port in image.inputs))
        self._outputs = _distinct("output", (port.name for port in image.outputs))
        self._sizes = size_names(image.sizes, "sizes")

    def fields(self, prefix: str) -> dict[str, object]:
        image, symbols = self._image, [f"int64_t {name}" for name in self._symbols.values()]
        arrays = [f"const {_type(p)} *{self._inputs[p.name]}" for p in image.inputs]
        arrays += [f"{_type(p)} *{self._outputs[p.name]}" for p in image.outputs]
        given = ", ".join([*self._symbols.values(), "0"])
        counters = _distinct("count", self._outputs)
        counts = {
            f"int64_t {prefix}_{counters[port.name]}({', '.join(symbols) or 'void'})": (
                f"  int64_t sizes[SIZES + 1];\n  return accept_sizes((int64_t[]){{{given}}}, sizes)"
                f" ? {self._index(math.prod(port.shape))} : -1;"
            )
            for port in image.outputs
        }
        read_in_calls = {place for step in image.run for place in step.arrays}
        below = [n - back for n, slot in enumerate(image.slots) for back in slot.above or ()]
        return {
            "prefix": prefix,
            "PREFIX": prefix.upper(),
            "contract": "\n".join(f"     {line}" for line in self._contract()),
            "parameters": ", ".join([f"{prefix}_model *model", *symbols, *arrays]),
            "given": given,
            "arrays": ", ".join([*self._inputs.values(), *self._outputs.values()]),
            "count_declarations": "\n".join(f"{head};" for head in counts),
            "count_definitions": "\n\n".join(f"{h} {{\n{body}\n}}" for h, body in counts.items()),
            "sizes": len(image.sizes),
            "slots": len(image.slots),
            "weights": len(image.weights),
            "ports": len(arrays),
            "checks": len(image.checks),
            "regions": ", ".join(region.name for region in Region),
            "least_sizes": ", ".join([*(str(symbol.low) for symbol in image.sizes), "0"]),
            "slot_table": _table(
                (s.region.name, s.per_thread, s.has_halo, -1 if s.above is None else len(s.above))
                for s in image.slots
            ),
            "below": ", ".join([*map(str, below), "0"]),
            "weight_table": _table(
                (_bytes(port), place in read_in_calls)
                for place, port in enumerate(image.weights, len(image.slots))
            ),
            "accept": "\n".join(f"  {line}" for line in self._accept()),
            "measure": "\n".join(f"  {line}" for line in self._measure()),
        }

    def _contract(self) -> Iterator[str]:
        """Lines for a comment. No size's text has `*/`, since a quotient is written `a // 2`."""
        renamed = {name: Symbol(c_name).expr for name, c_name in self._symbols.items()}
        signature = self._signature
        for ports, names in (signature.inputs, self._inputs), (signature.outputs, self._outputs):
            for name, port in ports.items():
                shape = ", ".join(str(dims.evaluate(size, renamed)) for size in port.sizes)
                yield f"{names[name]} is [{shape}]"
        for each in signature.guards:
            yield f"requires {each._replace(size=dims.evaluate(each.size, renamed))}"

    def _accept(self) -> Iterator[str]:
        symbols = [Symbol(name, 1, MAX_RUN_TIME_SIZE) for name in self._symbols]
        given, bounded = size_names(symbols, "given"), {s.name: s.expr for s in symbols}
        for text in given.values():
            yield f"if ({text} < 1 || {text} > {MAX_RUN_TIME_SIZE}) return false;"
        for size, low, high, *_ in self._signature.guards:
            size = dims.evaluate(size, bounded)
            text = index(size, given, self._prelude)
            tests = [f"{magnitude(size, given)} > {_MAX_MAGNITUDE}"]
            tests += [f"{text} < {int(low)}"] if math.isfinite(low) else []
            tests += [f"{text} > {int(high)}"] if math.isfinite(high) else []
            yield f"if ({' || '.join(tests)}) return false;"
        texts = {symbol.name: text for symbol, text in given.items()}
        for name, size in self._varying.forms.items():
            if name in self._varying.ranges:
                for symbol in dims.symbols_of(size) & self._sizes.keys():
                    step = self._varying.ranges[name].step
                    yield f"{self._sizes[symbol]} = {texts[name]} / {step};"
        image = self._image
        largest = [size for slot in image.slots for size in slot.sizes]
        largest += map(_bytes, image.inputs + image.outputs)
        for size in dict.fromkeys(size for size in largest if not isinstance(size, int)):
            yield f"if ({magnitude(size, self._sizes)} > {_MAX_MAGNITUDE}) return false;"

    def _measure(self) -> Iterator[str]:
        for number, slot in enumerate(self._image.slots):
            for text in dict.fromkeys(map(self._index, slot.sizes)):
                yield f"if (bytes[{number}] < {text}) bytes[{number}] = {text};"

    def _index(self, size: Size) -> str:
        return bare(index(size, self._sizes, self._prelude))


def _type(port: Port) -> str:
    return SCALAR_TYPES[DType(port.dtype)]


def _bytes(port: Port) -> Size:
    return math.prod(port.shape) * DType(port.dtype).itemsize


def _table(rows: Iterable[tuple[object, ...]]) -> str:
    cells = ([str(x).lower() if isinstance(x, bool) else str(x) for x in row] for row in rows)
    return "\n".join([*(f"  {{{', '.join(row)}}}," for row in cells), "  {0}"])
