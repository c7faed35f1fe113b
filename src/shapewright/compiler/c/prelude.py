"""C's spelling of types and literals, and the declarations that a file's code relies on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from shapewright.compiler.loops.statements import Array
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import DType
from shapewright.runtime.dot_products import WORD_BYTES, DotProduct

REALS = (DType.F32, DType.F64)
SCALAR_TYPES = {
    DType.BOOL: "bool",
    DType.I8: "int8_t",
    DType.I32: "int32_t",
    DType.I64: "int64_t",
    DType.F32: "float",
    DType.F64: "double",
    # These are only moved, and converted by integer arithmetic.
    DType.F16: "int16_t",
    DType.BF16: "int16_t",
}
# Whether GCC fuses `a*b + c` depends on its flags, so it is given the instruction. Clang fuses
# within an expression by default.
_FUSED_IN_GCC = {
    "f32": {"__FP_FAST_FMAF": "__builtin_fmaf(a, b, c)"},
    "f64": {"__FP_FAST_FMA": "__builtin_fma(a, b, c)"},
    "f32x4": {
        "__FMA__": "__builtin_ia32_vfmaddps(a, b, c)",
        "__aarch64__": "__builtin_aarch64_fmav4sf(a, b, c)",
    },
    "f32x8": {"__FMA__": "__builtin_ia32_vfmaddps256(a, b, c)"},
    "f32x16": {"__AVX512F__": "__builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)"},
}
# On x86, GCC would load a tile's operand again in each multiply-add, which takes 40% longer.
_REGISTERS_IN_GCC = {"f32x4": "__SSE2__", "f32x8": "__AVX__", "f32x16": "__AVX512F__"}


def literal(number: float, dtype: DType) -> str:
    """A constant expression that has exactly this value."""
    if dtype is DType.BOOL:
        return "true" if number else "false"
    if dtype not in REALS:
        if dtype in WHOLE_RANGE and number == WHOLE_RANGE[dtype][0]:
            return f"INT{8 * dtype.itemsize}_MIN"  # Its magnitude would not fit the type.
        return f"{int(number)}{'LL' * (dtype is DType.I64)}"
    with np.errstate(over="ignore"):
        rounded = np.float32(number) if dtype is DType.F32 else np.float64(number)
    if math.isnan(rounded):
        return "NAN"
    if math.isinf(rounded):
        return "INFINITY" if rounded > 0 else "-INFINITY"
    return f"{rounded!s}{'f' * (dtype is DType.F32)}"


class Prelude:
    """Collects the headers, types and helpers that are used, so that a file holds no others."""

    storage = "static"

    def __init__(self) -> None:
        self._headers = {"math.h", "stdbool.h", "stdint.h"}
        self._declarations: dict[str, None] = {}

    def include(self, header: str) -> None:
        self._headers.add(header)

    def declare(self, text: str) -> None:
        self._declarations[text] = None

    def helper(self, result: str, name: str, parameters: str, expression: str) -> str:
        """The name of a function that returns `expression`."""
        return self._function(result, name, parameters, f"return {expression};")

    def bitcast(self, source: DType, dtype: DType) -> str:
        """The name of a function that gives the same bits as another type."""
        name, parameter = f"{source.value}_as_{dtype.value}", f"{SCALAR_TYPES[source]} a"
        statements = self._reinterpretation(source, dtype)
        return self._function(SCALAR_TYPES[dtype], name, parameter, statements)

    def literal_array(self, name: str, array: Array) -> str:
        """The definition of an array that has data."""
        kind = "f" if array.dtype in REALS else "i"
        numbers = np.frombuffer(array.data or b"", f"{kind}{array.dtype.itemsize}").tolist()
        items = ", ".join(literal(number, array.dtype) for number in numbers)
        declaration = f"{SCALAR_TYPES[array.dtype]} {name}[{array.size}]"
        return f"{self.storage} const {declaration} = {{{items}}};"

    def fused_multiply_add(self, kind: str) -> str:
        """The name of a macro for `a*b + c` on a type such as `f32x8`."""
        self._macro(f"fma_{kind}(a, b, c)", _FUSED_IN_GCC.get(kind, {}), "((a) * (b) + (c))")
        return f"fma_{kind}"

    def word_loader(self) -> str:
        """The name of a function that reads four bytes as an `int32_t`."""
        self.declare("typedef int32_t any_word __attribute__((aligned(1), may_alias));")
        return self.helper("int32_t", "word_at", "const int8_t *a", "*(const any_word *)a")

    def dot_product(self, instruction: DotProduct, signed: str, unsigned: str) -> str:
        """The name of a macro for the instruction, on those vector types.

        The plain form needs no saturation, which the compiler has proved cannot occur.
        """
        name = f"{instruction.name}_{signed}"
        head = f"#define {name}(total, left, right)"

        def byte(word: str, number: int, is_signed: bool) -> str:
            top = f"(({unsigned}){word} << {24 - 8 * number})"
            return f"({unsigned})({f'({signed})' * is_signed}{top} >> 24)"

        products = (
            f"{byte('left', n, instruction.is_left_signed)} * {byte('right', n, True)}"
            for n in range(WORD_BYTES)
        )
        plain = " \\\n  + ".join([f"({unsigned})total", *products])
        lines = [f"#if {instruction.c_test}", f"#include <{instruction.c_header}>"]
        lines += [f"{head} (({signed}){instruction.c})", "#else", f"{head} (({signed})({plain}))"]
        self.declare("\n".join([*lines, "#endif"]))
        return name

    def hold(self, name: str, kind: str) -> list[str]:
        """Statements that keep a vector which has just been loaded in a register."""
        if kind not in _REGISTERS_IN_GCC:
            return []
        self._macro(f"hold_{kind}(a)", {_REGISTERS_IN_GCC[kind]: '__asm__("" : "+v"(a))'}, "")
        return [f"hold_{kind}({name});"]

    def _reinterpretation(self, source: DType, dtype: DType) -> str:
        both = f"union {{ {SCALAR_TYPES[source]} from; {SCALAR_TYPES[dtype]} to; }}"
        return f"return ({both}){{a}}.to;"

    def _function(self, result: str, name: str, parameters: str, statements: str) -> str:
        self.declare(f"{self.storage} inline {result} {name}({parameters}) {{ {statements} }}")
        return name

    def _macro(self, head: str, in_gcc: Mapping[str, str], otherwise: str) -> None:
        """`in_gcc` has the macro's body for each feature that the CPU may have."""
        lines: list[str] = []
        for feature, body in in_gcc.items():
            test = f"#{'elif' if lines else 'if'} defined({feature}) && !defined(__clang__)"
            lines += test, f"#define {head} {body}"
        plain = f"#define {head} {otherwise}".rstrip()
        self.declare("\n".join([*lines, "#else", plain, "#endif"]) if lines else plain)

    def file(self, definitions: Iterable[str]) -> str:
        """A whole file that ends in `definitions`."""
        definitions = list(definitions)
        headers = "\n".join(f"#include <{header}>" for header in sorted(self._headers))
        parts = [headers, "\n".join(self._declarations), *definitions]
        return "\n\n".join(filter(None, parts)) + "\n"
