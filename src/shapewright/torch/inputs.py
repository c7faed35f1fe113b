"""Holds a call to the plan's contract."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import nn

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.plan import Plan


def order_inputs(
    names: Sequence[str], positional: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The inputs of a call in the order of `names`."""
    rest = names[len(positional) :]
    if len(positional) > len(names) or sorted(named) != sorted(rest):
        given = [f"{len(positional)} by position", *named]
        raise ShapewrightError(
            "E_BINDING", f"the network takes {listed(names)}, but was given {listed(given)}"
        )
    return (*positional, *(named[name] for name in rest))


def check_inputs(
    module: nn.Module, plan: Plan, compute_dtype: torch.dtype, inputs: Sequence[Any]
) -> bool:
    """Refuse inputs that do not fit. The result says whether inputs like them always will."""
    given = dict(zip(plan.inputs, inputs, strict=True))
    for name, x in given.items():
        if not torch.overrides.is_tensor_like(x):
            raise ShapewrightError(
                "E_RUNTIME",
                f"the input {name} must be a tensor, not {type(x).__name__}",
                fix=f"convert it with torch.as_tensor({name})",
            )
    if not all(type(x) in (torch.Tensor, nn.Parameter) for x in inputs):
        return False  # A tracer's stand-in, or a subclass with rules of its own.
    plan.match({name: tuple(x.shape) for name, x in given.items()})
    lasts = all(type(x) is torch.Tensor for x in inputs)
    for name, x in given.items():
        declared = plan.inputs[name].dtype
        is_compute = declared == plan.dtype
        dtype = compute_dtype if is_compute else getattr(torch, declared)
        if x.dtype != dtype:
            if not (is_compute and x.is_floating_point() and _computes_in(module, x)):
                raise _mismatch(name, dtype, x.dtype)
            lasts = False
        state = next(chain(module.parameters(), module.buffers()), x)
        if state.device != x.device and all(p.device != x.device for p in module.parameters()):
            if state.is_meta:
                return False  # Offloading hooks fetch such weights during the call.
            raise _mismatch(name, state.device, x.device)
    return lasts


def _computes_in(module: nn.Module, x: torch.Tensor) -> bool:
    """Whether autocast or a wrapper, rather than `module.to`, has changed the dtype."""
    kind = x.device.type
    if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        return True
    return any(parameter.dtype == x.dtype for parameter in module.parameters())


def _mismatch(name: str, expected: object, actual: object) -> ShapewrightError:
    target = f'"{expected}"' if isinstance(expected, torch.device) else expected
    return ShapewrightError(
        "E_RUNTIME",
        f"the input {name} must be {expected}, not {actual}".replace("torch.", ""),
        fix=f"convert it with {name}.to({target})",
    )
