"""Memory with an inaccessible page on each side, so that a stray access ends the process."""

from __future__ import annotations

import ctypes
import functools
import mmap
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np

from shapewright.ir.arrays import Array
from shapewright.runtime import frames

_PROT_NONE = 0
_POISON = 0xFF  # As a float, NaN.


def guarded_bytes(size: int, at_end: bool) -> Array:
    """Zeros that touch the guard after them, or else the one before them."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for guard in block[:page], block[-page:]:
        _protect(guard, _PROT_NONE)
    start = page + (inner - size) * at_end
    return block[start : start + size]


def guarded_output(shape: tuple[int, ...], dtype: np.dtype[Any], at_end: bool) -> Array:
    """An array in which an element that is never written shows."""
    block = guarded_bytes(int(np.prod(shape)) * dtype.itemsize, at_end)
    block[:] = _POISON
    return block.view(dtype).reshape(shape)


def guarded_copy(array: Array, at_end: bool, *, writable: bool = False) -> Array:
    copy = guarded_output(array.shape, array.dtype, at_end)
    copy[...] = array
    if not writable:
        _protect(copy, mmap.PROT_READ)
    return copy


def guarded_regions(at_end: bool) -> AbstractContextManager[Any]:
    """While this lasts, the runtime's own memory has guards too."""
    return mock.patch.object(frames, "allocate", lambda size, *_: guarded_bytes(size, at_end))


def _protect(array: Array, protection: int) -> None:
    slack = array.ctypes.data % mmap.PAGESIZE
    if array.nbytes and _mprotect()(array.ctypes.data - slack, array.nbytes + slack, protection):
        raise OSError(ctypes.get_errno(), "mprotect failed")


@functools.cache
def _mprotect() -> Any:
    signature = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return ctypes.CFUNCTYPE(*signature, use_errno=True)(("mprotect", ctypes.CDLL(None)))
