"""Takes a plan or a module from a caller, if native code can run it."""

from __future__ import annotations

from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.module import Module


def native_module(network: Any, user: str) -> Module:
    """`user` is the function to name in a refusal."""
    if isinstance(network, Module) and not network.has_plan:
        program = network.program
        if program.buffers or program.body or program.asserts or not program.outputs:
            message = f"{user} takes a program that has outputs, and no buffers, stores or asserts"
            raise ShapewrightError("E_UNSUPPORTED", message, fix="run it with shapewright.uir")
        return network
    from shapewright.plan import Plan
    from shapewright.plan.tracing.foreign import require_forward

    plan = network.plan if isinstance(network, Module) else network
    if not isinstance(plan, Plan):
        raise ShapewrightError(
            "E_ARGUMENT",
            f"{user} takes a plan, not {type(plan).__name__}",
            fix="make one with resolve, resolve_file or zoo",
        )
    require_forward(plan)
    if plan.dtype != "float32":
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"native code computes in float32, and this plan is {plan.dtype}",
            fix='resolve it with dtype="float32" (half-precision weights still load), or use '
            "shapewright.torch",
        )
    return network if isinstance(network, Module) else plan.to_module()
