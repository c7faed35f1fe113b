"""Notices a call so long that code for short ones would hold it back.

Work that grows with the square of a length, as attention's does, needs other loops once its
operands outgrow the cache. Those would slow a short call, so a long one gets code of its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from shapewright.native.varying import Varying
from shapewright.runtime import Image
from shapewright.runtime.executable import measure_at

LONG = 2048
"""From here on, attention in tiles is half as fast again. That code is tuned for this length."""
_LEAST_SQUARE_SHARE = 0.25  # With less of the arithmetic, the gain would not repay compiling.


def outgrown_symbol(image: Image, varying: Varying, values: Mapping[str, int]) -> str | None:
    """The long size, if any, with whose square much of the call's arithmetic grows."""

    def flops(values: Mapping[str, int]) -> int:
        if (sizes := varying.sizes(image.sizes, values)) is None:
            return 0
        measure = measure_at(image, sizes)
        return sum(measure(step.flops * step.runs) for step in image.run)

    for name, each in varying.ranges.items():
        if 2 * each.typical <= LONG <= values.get(name, 0):
            whole, half = flops(values), flops({**values, name: values[name] // 2})
            # Two halves do all of the linear work, and half of the square's.
            if half and 2 * (whole - 2 * half) > _LEAST_SQUARE_SHARE * whole:
                return name
    return None


def tuned_for_long(varying: Varying, name: str) -> Varying:
    ranges = {**varying.ranges, name: varying.ranges[name]._replace(typical=LONG)}
    return replace(varying, ranges=ranges)
