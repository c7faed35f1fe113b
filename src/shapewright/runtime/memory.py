"""Aligned blocks of memory, and the addresses of arrays."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics.resources import out_of_memory, require_memory
from shapewright.runtime.target import CACHE_LINE

USE_SMALLER_SIZES = "use a smaller batch, smaller sizes or a smaller network"

Name = TypeVar("Name")

PAGE_BYTES = 4096
_HUGE_PAGE_BYTES = 2 * 2**20

first_byte: Callable[[Any], ctypes.c_char] = ctypes.c_char.from_buffer


def allocate(size: int) -> NDArray[np.uint8]:
    """`size` zeroed bytes that start on a page."""
    require_memory(size, "this program", USE_SMALLER_SIZES)
    # NumPy asks for huge pages from 4 MiB on. They cut TLB misses and stop L2 sets colliding.
    alignment = _HUGE_PAGE_BYTES if size >= _HUGE_PAGE_BYTES // 4 else PAGE_BYTES
    try:
        block = np.zeros(-(-size // alignment) * alignment + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise out_of_memory(size, "this program", USE_SMALLER_SIZES) from None
    start = -address(block) % alignment
    return block[start : start + size]


def zeros_like(
    arrays: Mapping[Name, NDArray[Any]],
) -> tuple[NDArray[np.uint8], dict[Name, NDArray[Any]]]:
    """One block of bytes, and in it an array like each of these that starts on a cache line."""
    sizes = [-(-array.nbytes // CACHE_LINE) * CACHE_LINE for array in arrays.values()]
    block = allocate(sum(sizes))
    return block, {
        name: block[start : start + like.nbytes].view(like.dtype).reshape(like.shape)
        for (name, like), start in zip(arrays.items(), accumulate(sizes, initial=0), strict=False)
    }


def require_addressable(size: int) -> None:
    """Refuse a size whose offsets and counts would not even fit the driver's words."""
    if size > sys.maxsize:
        raise out_of_memory(size, "this program", USE_SMALLER_SIZES)


def address(array: NDArray[Any]) -> int:
    """Where a contiguous array starts."""
    try:  # Three times as quick as `array.ctypes`, which matters to a small model's call.
        return ctypes.addressof(first_byte(array))
    except (TypeError, ValueError):  # read-only or empty
        return array.ctypes.data
