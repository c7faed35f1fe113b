"""The only use of LLVM: its text to object code, and object code into this process."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

_library_numbers = itertools.count()
# A target machine is not safe to share between threads. llvmlite's own lock also covers finalisers.
_lock = getattr(llvm.ffi.lib, "_lock", None) or threading.RLock()

if hasattr(os, "register_at_fork"):  # A child must not inherit LLVM in the middle of a change.
    _unlock = functools.partial(_lock.__exit__, None, None, None)
    os.register_at_fork(before=_lock.__enter__, after_in_parent=_unlock, after_in_child=_unlock)


@functools.cache
def host_features() -> frozenset[str]:
    """The instruction set extensions of this CPU, by LLVM's names."""
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def host_identity() -> str:
    """Everything about this process that decides whether object code may run in it."""
    cpu = (llvm.get_process_triple(), llvm.get_host_cpu_name(), *sorted(host_features()))
    return f"{llvm.llvm_version_info} {' '.join(cpu)}"


def assemble(text: str) -> bytes:
    """Compile LLVM text to an object file for this machine."""
    with _lock:
        return bytes(_host_machine().emit_object(_optimised(text)))


def assembly(text: str) -> str:
    """The instructions that `assemble` would give, to read."""
    with _lock:
        return str(_host_machine().emit_assembly(_optimised(text)))


class Library:
    """Object code in executable memory, which is freed with this object."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        with _lock:
            self._tracker = builder.link(_linker(), f"library{next(_library_numbers)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])


def _optimised(text: str) -> Any:
    header, passes, tuning = _pipeline()
    module = llvm.parse_assembly(header + text)
    passes.run(module, llvm.create_pass_builder(_host_machine(), tuning))
    return module


@functools.cache
def _pipeline() -> tuple[str, Any, Any]:
    """Made once, because a thread waits for Python's lock after every call into LLVM."""
    machine = _host_machine()
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # Schedules arrive vectorised and unrolled, so all that is left to do is to put variables in
    # registers. The code generator hoists and strength-reduces the address arithmetic.
    passes = llvm.create_new_module_pass_manager()
    passes.add_verifier()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return header, passes, llvm.create_pipeline_tuning_options()


def _new_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


_host_machine = functools.cache(_new_machine)


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_new_machine())
