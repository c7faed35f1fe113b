"""How each architecture's instructions refer to an address, by the types of its ELF ABI."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping
from typing import NamedTuple

Patch = Callable[[bytearray, int, int], None]
"""Makes the code at one offset refer to another. Offset 0 will be the start of a page."""

_SIGNED, _INSTRUCTION = struct.Struct("<i"), struct.Struct("<I")


class Architecture(NamedTuple):
    patches: Mapping[int, Patch]
    far_jump: bytes  # to the address in the eight bytes that follow it


def _relative(code: bytearray, place: int, target: int) -> None:
    _SIGNED.pack_into(code, place, target - place)


def _fill(code: bytearray, place: int, bits: int) -> None:
    _INSTRUCTION.pack_into(code, place, _INSTRUCTION.unpack_from(code, place)[0] | bits)


def _page(code: bytearray, place: int, target: int) -> None:
    pages = (target >> 12) - (place >> 12)
    _fill(code, place, (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5)


def _within_page(scale: int, code: bytearray, place: int, target: int) -> None:
    _fill(code, place, (target & 0xFFF) >> scale << 10)


def _branch(code: bytearray, place: int, target: int) -> None:
    _fill(code, place, (target - place) >> 2 & 0x3FFFFFF)


X86_64 = Architecture(
    {2: _relative, 4: _relative},  # PC32, PLT32
    bytes.fromhex("ff2500000000"),  # jmp *0(%rip)
)
AARCH64 = Architecture(
    {
        261: _relative,  # PREL32
        275: _page,  # ADR_PREL_PG_HI21
        277: functools.partial(_within_page, 0),  # ADD_ABS_LO12_NC
        **{  # LDST8_ABS_LO12_NC to LDST128_ABS_LO12_NC
            kind: functools.partial(_within_page, scale)
            for scale, kind in enumerate((278, 284, 285, 286, 299))
        },
        282: _branch,  # JUMP26
        283: _branch,  # CALL26
    },
    struct.pack("<2I", 0x58000050, 0xD61F0200),  # ldr x16, 8; br x16
)
BY_ELF_MACHINE = {62: X86_64, 183: AARCH64}
