"""Spells out the fused calls that PyTorch's older ONNX exporter lacks, while it traces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def exportable() -> AbstractContextManager[object]:
    """The context in which to run a network that is being traced."""
    return _Unfused() if torch.onnx.is_in_onnx_export() else nullcontext()


class _Unfused(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _SUBSTITUTES.get(func, func)(*args, **kwargs or {})


def _rms_norm(
    x: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
) -> torch.Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    square = (wide * wide).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    result = (wide * (square + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()).to(
        x.dtype
    )
    return result if weight is None else result * weight


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *rest: Any,
    enable_gqa: bool = False,
    **options: Any,
) -> torch.Tensor:
    if enable_gqa:
        group = query.shape[1] // key.shape[1]
        key, value = (x.unsqueeze(2).repeat(1, 1, group, 1, 1).flatten(1, 2) for x in (key, value))
    return functional.scaled_dot_product_attention(query, key, value, *rest, **options)


_SUBSTITUTES: dict[object, Callable[..., torch.Tensor]] = {
    functional.rms_norm: _rms_norm,
    functional.scaled_dot_product_attention: _attention,
    torch.vdot: torch.dot,  # in PyTorch's spectral norm
}
