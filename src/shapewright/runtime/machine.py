"""The only use of LLVM: what this CPU is, and text to object code. A warm start imports none."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import require_address_space

# LLVM ends the process if an allocation fails. Its library maps 163 MiB, 7 of them data, and
# compiling takes about 16 bytes for each character. The rest is for Python's other threads.
_LIBRARY_BYTES, _WORKING_BYTES, _BYTES_PER_CHARACTER = 192 * 2**20, 32 * 2**20, 64

if "llvmlite.binding" not in sys.modules:
    require_address_space(_LIBRARY_BYTES, "loading LLVM", is_file=True)
    require_address_space(_WORKING_BYTES, "loading LLVM")

import llvmlite.binding as llvm  # noqa: E402

OPTIMISED = '"shapewright-optimised"'
"""The attribute of a function that LLVM is to unroll and vectorise, with all others in its text."""
UNROLLED = "!0"
"""The metadata of a loop that it is to unroll in full."""
_MOST_OPTIMISED_CHARACTERS = 500_000  # Its time grows faster than a function's length.

# A target machine is not safe to share between threads. llvmlite's own lock also covers finalisers.
_lock = getattr(llvm.ffi.lib, "_lock", None) or threading.RLock()

if hasattr(os, "register_at_fork"):  # A child must not inherit LLVM in the middle of a change.
    _unlock = functools.partial(_lock.__exit__, None, None, None)
    os.register_at_fork(before=_lock.__enter__, after_in_parent=_unlock, after_in_child=_unlock)


def cpu_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def cpu_description() -> str:
    return " ".join([llvm.get_process_triple(), llvm.get_host_cpu_name(), *sorted(cpu_features())])


def assemble(text: str) -> bytes:
    """Compile LLVM text to an ELF object file for this machine, whatever its system."""
    with _lock:
        return bytes(_host_machine().emit_object(_optimised(text)))


def assembly(text: str) -> str:
    """The instructions that `assemble` would give, to read."""
    with _lock:
        return str(_host_machine().emit_assembly(_optimised(text)))


def require_room_to_compile(characters: int = 0) -> None:
    require_address_space(_WORKING_BYTES + _BYTES_PER_CHARACTER * characters, "compiling")


def _optimised(text: str) -> Any:
    require_room_to_compile(len(text))
    header, passes, tuning = _pipeline()
    module = llvm.parse_assembly(header + text)
    passes.run(module, llvm.create_pass_builder(_host_machine(), tuning))
    if OPTIMISED in text and len(text) <= _MOST_OPTIMISED_CHARACTERS:
        builder = llvm.create_pass_builder(_host_machine(), tuning)
        builder.getModulePassManager().run(module, builder)
    return module


@functools.cache
def _pipeline() -> tuple[str, Any, Any]:
    """Made once, because a thread waits for Python's lock after every call into LLVM."""
    # Schedules arrive vectorised and unrolled, so all that is left to do is to put variables in
    # registers. The code generator hoists and strength-reduces the address arithmetic.
    passes = llvm.create_new_module_pass_manager()
    passes.add_verifier()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_always_inliner_pass()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.slp_vectorization = True
    return module_header(_host_machine()), passes, tuning


@functools.cache
def _host_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return target_machine(llvm.get_process_triple(), cpu, features)


def target_machine(process: str, cpu: str, features: str) -> Any:
    """One that keeps to the conventions of a process with that triple, but always writes ELF."""
    architecture = process.partition("-")[0]
    if architecture not in ("x86_64", "aarch64", "arm64"):
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"native code needs an x86-64 or AArch64 processor, not {architecture}",
            fix="export the model as C or ONNX, or use shapewright.torch",
        )
    if architecture == "x86_64" and "windows" in process:
        triple = "x86_64-pc-windows-msvc-elf"
    else:  # The other systems pass pointers and 64-bit integers as Linux does.
        triple = f"{architecture}-unknown-linux-gnu"
        if architecture != "x86_64" and "linux" not in process:
            features += ",+reserve-x18"  # They keep that register for themselves.
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


def module_header(machine: Any) -> str:
    """It gives functions the attributes `#0`, with which a large frame cannot skip a guard page."""
    # Windows' convention probes anyway, and there LLVM would take the value for a function's name.
    probes = "" if "windows" in machine.triple else '"probe-stack"="inline-asm"'
    return (
        f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        f"attributes #0 = {{ nounwind {probes} }}\n"
        f'{UNROLLED} = distinct !{{{UNROLLED}, !{{!"llvm.loop.unroll.full"}}}}\n'
    )
