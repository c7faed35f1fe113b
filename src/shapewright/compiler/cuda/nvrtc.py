"""A program's kernels to machine code for one kind of GPU. It needs no GPU."""

from __future__ import annotations

from typing import Any

from shapewright.compiler.cuda.kernels import device_code
from shapewright.compiler.cuda.launches import Launches
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra

# NVRTC has no C library, and needs only this much of one.
_C_HEADERS = {
    "math.h": """
#define NAN __int_as_float(0x7fc00000)
#define INFINITY __int_as_float(0x7f800000)
""",
    "stdbool.h": "",
    "stdint.h": """
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define INT8_MIN (-128)
#define INT32_MIN (-2147483647 - 1)
#define INT64_MIN (-9223372036854775807LL - 1)
""",
    "string.h": "",
}
_OPENING = "#include <mma.h>\nusing namespace nvcuda;\n"


def compile_kernels(launches: Launches, fuses: bool, architecture: str) -> bytes:
    """A cubin for an architecture such as `sm_90`, in which each kernel has its launch's name."""
    nvrtc = import_extra("cuda.bindings.nvrtc", "cuda", "compiling for a GPU")
    finder = import_extra("cuda.pathfinder", "cuda", "compiling for a GPU")
    prelude, kernels = device_code(launches)
    text = _OPENING + prelude.file(['extern "C" {', *kernels, "}"])
    options = [f"-arch={architecture}", f"-fmad={str(fuses).lower()}", "-prec-div=true"]
    options += [f"-I{finder.find_nvidia_header_directory(name)}" for name in ("cudart", "cccl")]
    names, headers = (
        [each.encode() for each in side] for side in (_C_HEADERS, _C_HEADERS.values())
    )
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", len(names), headers, names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            cause = log.decode(errors="replace").strip("\0\n") or status.name
            raise ShapewrightError("E_UNSUPPORTED", f"NVRTC cannot build the kernels: {cause}")
        return _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(size_of: Any, fill: Any, program: Any) -> bytes:
    data = bytearray(size_of(program)[1])
    fill(program, data)
    return bytes(data)
