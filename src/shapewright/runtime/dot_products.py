"""The instructions that multiply bytes, as data.

All have one meaning. The operands are vectors of 32-bit words, and in each lane

    for n in range(4):
        total += byte(left, n) * byte(right, n)

where `total` wraps. The bytes of `right` are signed, and those of `left` are if the record says so.
One that `saturates` clamps the sum of each pair of products to 16 bits. Where the machine lacks an
instruction, the emitters write that loop in its place.
"""

from __future__ import annotations

from dataclasses import dataclass, field

WORD_BYTES = 4
PAIR_LIMIT = 2**15 - 1


@dataclass(frozen=True, slots=True)
class DotProduct:
    name: str
    lanes: int
    is_left_signed: bool = field(compare=False, repr=False)
    slots: float = field(compare=False, repr=False)
    """Its time, in multiply-adds of float vectors."""
    features: tuple[str, ...] = field(compare=False, repr=False)
    """The extensions that have it, by LLVM's names. Any one will do."""
    llvm: tuple[str, ...] = field(compare=False, repr=False)
    """Instructions over `{total}`, `{left}`, `{right}` and earlier results: `{0}`, `{1}`, ..."""
    c_test: str = field(compare=False, repr=False)
    c_header: str = field(compare=False, repr=False)
    c: str = field(compare=False, repr=False)
    """An expression in `total`, `left` and `right`."""
    saturates: bool = field(default=False, compare=False, repr=False)
    operand_registers: int = field(default=1, compare=False, repr=False)
    spare_registers: int = field(default=0, compare=False, repr=False)


def _types(lanes: int) -> tuple[str, str, str]:
    return f"<{lanes} x i32>", f"<{2 * lanes} x i16>", f"<{4 * lanes} x i8>"


def _as(kind: str, lanes: int) -> tuple[str, str]:
    words = _types(lanes)[0]
    return f"bitcast {words} {{left}} to {kind}", f"bitcast {words} {{right}} to {kind}"


def _intel(lanes: int) -> tuple[str, str]:
    """The prefix of the intrinsics of this width, and their type."""
    return "_mm" if lanes == 4 else f"_mm{32 * lanes}", f"(__m{32 * lanes}i)"


def _madd(lanes: int, left: str, right: str) -> str:
    words, halves, _ = _types(lanes)
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
    return f"call {words} @llvm.x86.{name}({halves} {left}, {halves} {right})"


def vnni(lanes: int, features: tuple[str, ...], c_test: str, c_suffix: str = "") -> DotProduct:
    (words, _, bytes_), (prefix, cast) = _types(lanes), _intel(lanes)
    operands = f"{words} {{total}}, {bytes_} {{0}}, {bytes_} {{1}}"
    return DotProduct(
        "vpdpbusd",
        lanes,
        is_left_signed=False,
        slots=1,
        features=features,
        llvm=(
            *_as(bytes_, lanes),
            f"call {words} @llvm.x86.avx512.vpdpbusd.{32 * lanes}({operands})",
        ),
        c_test=c_test,
        c_header="immintrin.h",
        c=f"{prefix}_dpbusd{c_suffix}_epi32({cast}total, {cast}left, {cast}right)",
    )


def maddubs(lanes: int, feature: str) -> DotProduct:
    """Pairs of bytes to 16 bits, and pairs of those to 32."""
    (words, halves, bytes_), (prefix, cast) = _types(lanes), _intel(lanes)
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[lanes]
    pairs = f"{prefix}_maddubs_epi16({cast}left, {cast}right)"
    return DotProduct(
        "maddubs",
        lanes,
        is_left_signed=False,
        slots=2,
        features=(feature,),
        llvm=(
            *_as(bytes_, lanes),
            f"call {halves} @llvm.x86.{name}({bytes_} {{0}}, {bytes_} {{1}})",
            _madd(lanes, "{2}", "splat (i16 1)"),
            f"add {words} {{total}}, {{3}}",
        ),
        c_test=f"defined(__{feature.upper()}__)",
        c_header="immintrin.h",
        c=f"{prefix}_add_epi32({cast}total, {prefix}_madd_epi16({pairs}, {prefix}_set1_epi16(1)))",
        saturates=True,
        spare_registers=2,
    )


def madd(lanes: int, feature: str) -> DotProduct:
    """The even bytes and the odd ones, each widened to 16 bits. A tile shares the widening."""
    (words, halves, _), (prefix, cast) = _types(lanes), _intel(lanes)
    even_left = f"{cast}(left & 0x00ff00ff)"
    even_right = f"{prefix}_srai_epi16({prefix}_slli_epi16({cast}right, 8), 8)"
    odd = f"{prefix}_srli_epi16({cast}left, 8), {prefix}_srai_epi16({cast}right, 8)"
    products = f"{prefix}_madd_epi16({even_left}, {even_right}), {prefix}_madd_epi16({odd})"
    return DotProduct(
        "madd",
        lanes,
        is_left_signed=False,
        slots=3,
        features=(feature,),
        llvm=(
            *_as(halves, lanes),
            f"and {halves} {{0}}, splat (i16 255)",
            f"lshr {halves} {{0}}, splat (i16 8)",
            f"shl {halves} {{1}}, splat (i16 8)",
            f"ashr {halves} {{4}}, splat (i16 8)",
            f"ashr {halves} {{1}}, splat (i16 8)",
            _madd(lanes, "{2}", "{5}"),
            f"add {words} {{total}}, {{7}}",
            _madd(lanes, "{3}", "{6}"),
            f"add {words} {{8}}, {{9}}",
        ),
        c_test=f"defined(__{feature.upper()}__)",
        c_header="immintrin.h",
        c=f"{prefix}_add_epi32({cast}total, {prefix}_add_epi32({products}))",
        operand_registers=2,
        spare_registers=2,
    )


SSE = maddubs(4, "ssse3"), madd(4, "sse2")
AVX2 = maddubs(8, "avx2"), madd(8, "avx2")
AVX512 = maddubs(16, "avx512bw"), madd(16, "avx512bw")
AVX_VNNI = vnni(8, ("avxvnni", "avx512vnni"), "defined(__AVXVNNI__)", "_avx")
AVX512_VNNI = vnni(16, ("avx512vnni",), "defined(__AVX512VNNI__)")
SDOT = DotProduct(
    "sdot",
    4,
    is_left_signed=True,
    slots=1,
    features=("dotprod",),
    llvm=(
        *_as("<16 x i8>", 4),
        "call <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8"
        "(<4 x i32> {total}, <16 x i8> {0}, <16 x i8> {1})",
    ),
    c_test="defined(__ARM_FEATURE_DOTPROD)",
    c_header="arm_neon.h",
    c="vdotq_s32((int32x4_t)total, (int8x16_t)left, (int8x16_t)right)",
)

DOT_PRODUCTS = (*SSE, *AVX2, *AVX512, AVX_VNNI, AVX512_VNNI, SDOT)
