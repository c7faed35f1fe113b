"""Normalisation layers."""

from __future__ import annotations

import math
from typing import Any

from shapewright.dims import Size, bounds
from shapewright.ir.composites import normalization
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, scalar
from shapewright.tensor.layers import ONES, ZEROS, Layer
from shapewright.tensor.training import Training, training

_HIGHEST_STOCK_RANK = 5  # That of PyTorch's BatchNorm3d and InstanceNorm3d.


class _Norm(Layer):
    def __init__(self, path: str, width: Size, eps: float, *, weight: bool, bias: bool) -> None:
        super().__init__(path)
        self._eps = float(eps)
        if weight:
            self.weight = self._parameter("weight", (width,), ONES)
        if bias:
            self.bias = self._parameter("bias", (width,), ZEROS)

    def _stock_if_fixed(self, class_name: str, *sizes: Size, **named: Any) -> None:
        """Without state the width may vary, which no stock module allows."""
        if all(isinstance(size, int) for size in sizes):
            self._stock(class_name, *sizes, eps=self._eps, **named)


class LayerNorm(_Norm):
    """Mean 0 and variance 1 along the last axis, then a gain and a bias."""

    def __init__(
        self, path: str, width: Size, *, eps: float = 1e-5, affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__(path, width, eps, weight=affine, bias=affine and bias)
        self._stock_if_fixed("LayerNorm", width, elementwise_affine=affine, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return normalization.layer_norm(x, self.weight, self.bias, eps=self._eps)


class RMSNorm(_Norm):
    """Mean square 1 along the last axis, then a gain. `zero_centered` stores the gain minus 1."""

    def __init__(
        self,
        path: str,
        width: Size,
        *,
        eps: float = 1e-6,
        affine: bool = True,
        zero_centered: bool = False,
    ) -> None:
        super().__init__(path, width, eps, weight=affine and not zero_centered, bias=False)
        if affine and zero_centered:
            self.weight = self._parameter("weight", (width,), ZEROS) + 1
        else:
            self._stock_if_fixed("RMSNorm", width, elementwise_affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        return normalization.rms_norm(x, self.weight, eps=self._eps)


def _are_several(count: Size) -> bool:
    """The stock modules refuse to take statistics of a single value."""
    return bounds(count)[0] > 1


class GroupNorm(_Norm):
    """Mean 0 and variance 1 within each sample's blocks of channels, then a gain and a bias."""

    def __init__(
        self, path: str, groups: int, channels: Size, *, eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__(path, channels, eps, weight=affine, bias=affine)
        self._groups = groups

    def __call__(self, x: Tensor) -> Tensor:
        if _are_several(math.prod(x.shape[1:]) // self._groups):
            affine = self.weight is not None
            self._stock_if_fixed("GroupNorm", self._groups, x.shape[1], affine=affine)
        return super().__call__(x)

    def forward(self, x: Tensor) -> Tensor:
        return normalization.group_norm(
            x, self.weight, self.bias, groups=self._groups, eps=self._eps
        )


class InstanceNorm(_Norm):
    """Mean 0 and variance 1 within each sample's channels, then perhaps a gain and a bias."""

    def __init__(
        self, path: str, channels: Size, *, eps: float = 1e-5, affine: bool = False
    ) -> None:
        super().__init__(path, channels, eps, weight=affine, bias=affine)

    def __call__(self, x: Tensor) -> Tensor:
        if x.rank > _HIGHEST_STOCK_RANK:
            return self(x.flatten(2)).reshape(x.shape)
        if _are_several(math.prod(x.shape[2:])):
            affine = self.weight is not None
            self._stock_if_fixed(f"InstanceNorm{x.rank - 2}d", x.shape[1], affine=affine)
        return super().__call__(x)

    def forward(self, x: Tensor) -> Tensor:
        return normalization.instance_norm(x, self.weight, self.bias, eps=self._eps)


class BatchNorm(_Norm):
    """Normalises each channel: by the batch in training, and by running statistics in eval."""

    def __init__(
        self,
        path: str,
        channels: Size,
        *,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(path, channels, eps, weight=affine, bias=affine)
        self._options = {
            "momentum": float(momentum),
            "affine": affine,
            "track_running_stats": track_running_stats,
        }
        self._mean = self._variance = None
        if track_running_stats:
            self._mean = self._buffer("running_mean", (channels,), ZEROS)
            self._variance = self._buffer("running_var", (channels,), ONES)
            self._batches = self._buffer("num_batches_tracked", (), ZEROS, DType.I64)

    def __call__(self, x: Tensor) -> Tensor:
        if x.rank > _HIGHEST_STOCK_RANK:
            return self(x.flatten(2)).reshape(x.shape)
        self._stock_if_fixed(f"BatchNorm{max(x.rank - 2, 1)}d", x.shape[1], **self._options)
        return super().__call__(x)

    def forward(self, x: Tensor) -> Tensor:
        statistics = self._mean, self._variance
        if step := training(self._located):
            self._track(step, x)
            statistics = None, None
        return normalization.batch_norm(x, *statistics, self.weight, self.bias, eps=self._eps)

    def _track(self, step: Training, x: Tensor) -> None:
        count = x.shape[0] * math.prod(x.shape[2:])
        step.sample_sizes.append(count)
        if self._mean is None or self._variance is None:
            return
        mean, variance = normalization.batch_moments(x)
        unbiased = variance * (scalar(count) / scalar(count - 1))
        momentum = self._options["momentum"]
        for running, seen in ((self._mean, mean), (self._variance, unbiased)):
            step.assign(running, step.latest(running) * (1 - momentum) + seen * momentum)
        step.assign(self._batches, step.latest(self._batches) + 1)
