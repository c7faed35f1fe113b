"""Links object files into one block of executable memory.

LLVM's own loaders map each section of each object apart. That takes pages for every small object,
and they end the process if a mapping fails or lands beyond the 2 GiB that an instruction can reach.
"""

from __future__ import annotations

from collections.abc import Iterable

from shapewright.runtime.elf import Definition, ObjectFile
from shapewright.runtime.relocations import BY_ELF_MACHINE
from shapewright.runtime.system import ExecutableMemory, system_function

# A routine then lies across cache lines in the same way, whatever is linked before it.
_MIN_ALIGNMENT = 64


class Library:
    """The routines named in `exports`, and what they refer to. It is freed with this object.

    Objects do not refer to each other. If several define a routine, the first is taken.
    """

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        code, self._offsets = link_objects(objects, exports)
        self._memory = ExecutableMemory(code)

    def address(self, name: str) -> int:
        return self._memory.address + self._offsets[name]


def link_objects(objects: Iterable[bytes], exports: Iterable[str]) -> tuple[bytes, dict[str, int]]:
    """Code that runs from the start of any page of this process, and each export's offset."""
    code, offsets, missing = bytearray(), {}, set(exports)
    for data in objects:
        file = ObjectFile(data)
        linker = _ObjectLinker(file, code)
        for name, definition in file.exports():
            if name in missing:
                missing.remove(name)
                offsets[name] = linker.offset_of(definition)
    assert not missing, f"no object defines {sorted(missing)}"
    return bytes(code), offsets


class _ObjectLinker:
    """Appends an object's sections to `code`, each when it is first needed."""

    def __init__(self, file: ObjectFile, code: bytearray) -> None:
        self._file, self._code = file, code
        self._architecture = BY_ELF_MACHINE[file.machine]
        self._starts: dict[int, int] = {}
        self._targets: dict[int, int] = {}

    def offset_of(self, definition: Definition) -> int:
        if definition.section not in self._starts:
            self._place(definition.section)
        return self._starts[definition.section] + definition.offset

    def _place(self, section: int) -> None:
        file, targets, patches = self._file, self._targets, self._architecture.patches
        start = self._starts[section] = self._append(
            file.contents(section), file.alignment(section)
        )
        for offset, kind, symbol, addend in file.relocations(section):
            if symbol not in targets:
                targets[symbol] = self._resolve(file.symbol(symbol))
            patches[kind](self._code, start + offset, targets[symbol] + addend)

    def _resolve(self, symbol: Definition | str) -> int:
        if isinstance(symbol, Definition):
            return self.offset_of(symbol)
        # LLVM calls the system where a CPU lacks an instruction, and on Windows to probe the stack.
        address = system_function(symbol).to_bytes(8, "little")
        return self._append(self._architecture.far_jump + address, 1)

    def _append(self, contents: bytes, alignment: int) -> int:
        self._code += bytes(-len(self._code) % max(alignment, _MIN_ALIGNMENT))
        self._code += contents
        return len(self._code) - len(contents)
