"""Reads the object files that `machine.assemble` gives: 64-bit, little-endian ELF."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = struct.Struct("<18xH20xQ12xH")  # machine, where the sections' headers are, how many
_SECTION = struct.Struct("<4xI16xQQIIQ8x")  # type, offset, size, link, info, alignment
_SYMBOL = struct.Struct("<IBxHQ8x")  # name, binding and type, section, offset
_RELOCATION = struct.Struct("<QIIq")  # offset, type, symbol, addend
_SHT_SYMTAB, _SHT_RELA = 2, 4
_STB_GLOBAL = 1


class Definition(NamedTuple):
    """Where a symbol lies in its object."""

    section: int
    offset: int


class ObjectFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.machine, start, count = _HEADER.unpack_from(data)
        self._sections = list(_SECTION.iter_unpack(data[start : start + count * _SECTION.size]))
        self._relocations: dict[int, int] = {}
        for number, (kind, _, _, link, info, _) in enumerate(self._sections):
            if kind == _SHT_RELA:
                self._relocations[info] = number
            elif kind == _SHT_SYMTAB:
                self._symbols = list(_SYMBOL.iter_unpack(self.contents(number)))
                self._names = self.contents(link)

    def contents(self, section: int) -> bytes:
        _, start, size, *_ = self._sections[section]
        return self._data[start : start + size]

    def alignment(self, section: int) -> int:
        return int(self._sections[section][-1])

    def exports(self) -> Iterator[tuple[str, Definition]]:
        for name, info, section, offset in self._symbols:
            if section and info >> 4 == _STB_GLOBAL:
                yield self._name(name), Definition(section, offset)

    def symbol(self, number: int) -> Definition | str:
        """Its place, or its name if the object does not define it."""
        name, _, section, offset = self._symbols[number]
        return Definition(section, offset) if section else self._name(name)

    def relocations(self, section: int) -> Iterator[tuple[int, int, int, int]]:
        """The offset, type, symbol and addend of each reference that a section makes."""
        table = self._relocations.get(section)
        return _RELOCATION.iter_unpack(self.contents(table) if table else b"")

    def _name(self, start: int) -> str:
        return self._names[start : self._names.index(0, start)].decode()
