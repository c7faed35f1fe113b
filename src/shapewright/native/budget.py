"""Refuses a call that is beyond the machine's memory."""

from __future__ import annotations

import math

from shapewright.diagnostics.resources import require_memory
from shapewright.native.dispatch import Call
from shapewright.runtime.memory import USE_SMALLER_SIZES


def require_room(call: Call) -> None:
    """The outputs and the values in between are allocated apart, but must fit together."""
    needed = sum(math.prod(shape) * dtype.itemsize for shape, dtype in call.outputs)
    if call.executable:
        arena = call.executable.arena_bytes_at(call.sizes)
        needed += max(0, arena - call.executable.arena_bytes)
    require_memory(needed, "this call", USE_SMALLER_SIZES)
