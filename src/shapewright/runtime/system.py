"""What machine code needs of the operating system: memory to run from, and a few functions."""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
import os
import sys
import weakref
from ctypes import c_int, c_size_t, c_uint32, c_void_p
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import out_of_memory


class ExecutableMemory:
    """A copy of `code` that starts on a page. It is never writable and executable at once."""

    def __init__(self, code: bytes) -> None:
        size = len(code) or 1
        try:
            self.address = _map(size)
            # Not at exit, when a daemon thread may still be running it.
            weakref.finalize(self, _unmap, self.address, size).atexit = False
            ctypes.memmove(self.address, code, len(code))
            _make_executable(self.address, size)
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise out_of_memory(size, "machine code", "keep fewer models at once") from None
            raise ShapewrightError(
                "E_RESOURCE",
                f"this system does not let the process run code that it compiled: {error.strerror}",
                fix="allow executable memory (systemd's MemoryDenyWriteExecute=no, SELinux's "
                "execmem), or export the model as C or ONNX",
            ) from None


def system_function(name: str) -> int:
    """The address of a function in the C library."""
    library = next((each for each in _libraries() if hasattr(each, name)), None)
    assert library is not None, f"the system has no function {name}"
    return ctypes.cast(library[name], c_void_p).value or 0


def _typed(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


if sys.platform == "win32":
    YIELD_FUNCTION = "SwitchToThread"
    _MEM_COMMIT_AND_RESERVE, _MEM_RELEASE = 0x3000, 0x8000
    _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20
    _THIS_PROCESS = -1

    @functools.cache
    def _libraries() -> list[ctypes.CDLL]:
        names = "kernel32", "ucrtbase", "ntdll"
        return [ctypes.CDLL(name, use_last_error=True) for name in names]

    def _map(size: int) -> int:
        types = c_void_p, c_void_p, c_size_t, c_uint32, c_uint32
        allocate = _typed(_libraries()[0], "VirtualAlloc", *types)
        if not (address := allocate(None, size, _MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE)):
            raise OSError(errno.ENOMEM, ctypes.FormatError(ctypes.get_last_error()))
        return int(address)

    def _make_executable(address: int, size: int) -> None:
        kernel, before = _libraries()[0], c_uint32()
        protect = _typed(kernel, "VirtualProtect", c_int, c_void_p, c_size_t, c_uint32, c_void_p)
        if not protect(address, size, _PAGE_EXECUTE_READ, ctypes.byref(before)):
            raise ctypes.WinError(ctypes.get_last_error())
        flush = _typed(kernel, "FlushInstructionCache", c_int, c_void_p, c_void_p, c_size_t)
        flush(_THIS_PROCESS, address, size)

    def _unmap(address: int, size: int) -> None:
        free = _typed(_libraries()[0], "VirtualFree", c_int, c_void_p, c_size_t, c_uint32)
        free(address, 0, _MEM_RELEASE)

else:
    YIELD_FUNCTION = "sched_yield"
    _MAP_FAILED = c_void_p(-1).value

    @functools.cache
    def _libraries() -> list[ctypes.CDLL]:
        return [ctypes.CDLL(None, use_errno=True)]

    def _map(size: int) -> int:
        """Python's own `mmap` would be unmapped at exit."""
        types = c_void_p, c_void_p, c_size_t, c_int, c_int, c_int, ctypes.c_long
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        address = _typed(_libraries()[0], "mmap", *types)(None, size, access, flags, -1, 0)
        if address == _MAP_FAILED:
            raise _last_error()
        return int(address)

    def _make_executable(address: int, size: int) -> None:
        protect = _typed(_libraries()[0], "mprotect", c_int, c_void_p, c_size_t, c_int)
        if protect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise _last_error()
        # Arm's instruction cache does not follow stores.
        if sys.platform == "darwin":
            flush = _typed(_libraries()[0], "sys_icache_invalidate", None, c_void_p, c_size_t)
            flush(address, size)
        elif os.uname().machine == "aarch64":
            flush = _typed(ctypes.CDLL("libgcc_s.so.1"), "__clear_cache", None, c_void_p, c_void_p)
            flush(address, address + size)

    def _unmap(address: int, size: int) -> None:
        _typed(_libraries()[0], "munmap", c_int, c_void_p, c_size_t)(address, size)

    def _last_error() -> OSError:
        return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
