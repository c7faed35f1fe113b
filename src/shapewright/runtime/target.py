"""The machine as data: what schedules need to know, and how much of it this process may use."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from shapewright.diagnostics.resources import available_cores as available_cores
from shapewright.diagnostics.resources import machine_cores, read_words
from shapewright.runtime.cache import cached_image
from shapewright.runtime.dot_products import (
    AVX2,
    AVX512_VNNI,
    DOT_PRODUCTS,
    SDOT,
    SSE,
    DotProduct,
)

KIB = 1024
CACHE_LINE = 64


@dataclass(frozen=True, slots=True)
class Target:
    """What schedules are tuned for. Any target's code is correct on any host."""

    name: str
    vector_bytes: int
    registers: int
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    cores: int = 2  # Work is cut for this many, however many threads a model is given.
    dot_products: tuple[DotProduct, ...] = ()


TARGETS = {
    target.name: target
    for target in (
        Target("sse", vector_bytes=16, registers=16, l2_bytes=256 * KIB, dot_products=SSE),
        Target("avx2", vector_bytes=32, registers=16, dot_products=AVX2),
        Target(
            "avx512",
            vector_bytes=64,
            registers=32,
            l2_bytes=1024 * KIB,
            dot_products=(AVX512_VNNI,),
        ),
        Target(
            "neon",
            vector_bytes=16,
            registers=32,
            l1_bytes=64 * KIB,
            l2_bytes=1024 * KIB,
            dot_products=(SDOT,),
        ),
    )
}


@functools.cache
def host_features() -> frozenset[str]:
    """The instruction set extensions of this CPU, by LLVM's names."""

    def ask_llvm() -> frozenset[str]:
        from shapewright.runtime.machine import cpu_features

        return cpu_features()

    return cached_image("features", ask_llvm)


@functools.cache
def host_target() -> Target:
    """The target that describes this machine."""
    features = host_features()
    if "avx512f" in features:
        target = TARGETS["avx512"]
    elif "avx" in features:
        target = TARGETS["avx2"]
    else:
        target = TARGETS["sse" if "sse2" in features else "neon"]
    sizes = _data_cache_sizes()
    dot_products = tuple(
        each
        for each in DOT_PRODUCTS
        if 4 * each.lanes == target.vector_bytes and not features.isdisjoint(each.features)
    )
    return replace(
        target,
        l1_bytes=sizes.get(1, target.l1_bytes),
        l2_bytes=sizes.get(2, target.l2_bytes),
        cores=machine_cores(),
        dot_products=dot_products or target.dot_products,
    )


def _data_cache_sizes() -> dict[int, int]:
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        kind, level, size = (read_words(cache / name) for name in ("type", "level", "size"))
        if kind != ["Instruction"] and level and size and size[0].endswith("K"):
            sizes[int(level[0])] = int(size[0][:-1]) * KIB
    return {level: size for level, size in sizes.items() if size}
