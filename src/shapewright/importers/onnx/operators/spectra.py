"""Fourier transforms, as matrix products. A last axis of 2 is complex, and one of 1 is real."""

from __future__ import annotations

import math

import numpy as np

from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, conform, equal, fixed, invalid, unsupported
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.tensor import Tensor, linear, stack

_ONE_PRODUCT = 512
"""A longer transform is split by a factor of its length, as Cooley and Tukey do."""
_LARGEST_FACTOR = 4096
_LONGEST = 2**24
_LIMITS = f"a length with a prime factor over {_LARGEST_FACTOR:,}"


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """The root of unity to the power of row times column.

    A real signal's first and middle bins lie on `atan2`'s branch cut, so the sign of an imaginary
    rounding error makes their phase π or -π. The real roots err to ONNX Runtime's side, whose
    float32 π is too large. Its first bin is exact only if the length is a power of two.
    """
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    if length.bit_count() > 1:
        turns[0] = 1
    overshoot = np.finfo(np.float64).eps * np.isin(turns, [0.5, 1])
    return np.asarray(np.exp(sign * 2j * np.pi * turns * (1 + overshoot)))


def _constant(array: Array, like: Tensor) -> Tensor:
    return Value.of(array, NUMPY_DTYPES[like.dtype]).tensor


def _transform(x: Tensor, length: int, bins: int, sign: int) -> Tensor:
    """The first `bins` of the spectrum of `x` `[..., samples, parts]`, padded to `length`."""
    samples, parts = map(fixed, x.shape[-2:])
    if not 0 < length <= _LONGEST:
        raise invalid(f"the length must be from 1 to {_LONGEST:,}, not {length:,}")
    factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length <= _ONE_PRODUCT or factor == 1:
        if length > _LARGEST_FACTOR:
            raise unsupported(_LIMITS)
        roots = _roots(bins, samples, length, sign)[..., None] * np.array([1, 1j])[:parts]
        matrix = np.stack([roots.real, roots.imag], 1).reshape(2 * bins, samples * parts)
        return linear(x.flatten(-2), _constant(matrix, x)).unflatten(-1, [bins, 2])
    rest = length // factor
    columns = x.pad({-2: (0, length - samples)}).unflatten(-2, [factor, rest]).transpose(-2, -3)
    inner, roots = _transform(columns, factor, factor, sign), _roots(rest, factor, length, sign)
    real, imaginary = inner[..., 0], inner[..., 1]
    cos, sin = _constant(roots.real, x), _constant(roots.imag, x)
    turned = stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
    outer = _transform(turned.transpose(-2, -3), rest, rest, sign)
    return outer.transpose(-2, -3).flatten(-3, -2).slice(-2, 0, bins)


def _signal(x: Value) -> Tensor:
    if x.rank < 2 or (parts := fixed(x.shape[-1])) not in (1, 2):
        raise invalid(f"{x} needs a last axis of 1 or 2")
    return conform(x.tensor, [*[None] * (x.rank - 1), parts])


@operator("DFT", limits=_LIMITS)
def dft(
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    number = x.axis(axis.item() if axis else -2)
    if number == x.rank - 1:
        raise invalid("the last axis can't be transformed")
    samples, is_halved = fixed(x.shape[number]), inverse and onesided
    length = dft_length.item() if dft_length else 2 * (samples - 1) if is_halved else samples
    signal = _signal(x).moveaxis(number, -2)
    signal = conform(signal, [*signal.shape[:-2], samples, None])
    signal = signal[..., : min(samples, length // 2 + 1 if is_halved else length), :]
    if is_halved:  # The missing half holds the conjugates, which double the real parts.
        mirrored = 2 * np.arange(fixed(signal.shape[-2]))[:, None] % length > 0
        signal *= _constant(1 + mirrored, signal)
    bins = length // 2 + 1 if onesided and not inverse else length
    result = _transform(signal, length, bins, 1 if inverse else -1)
    result = result[..., :1] if is_halved else result
    return (result / length if inverse else result).moveaxis(-2, number)


@operator("STFT", limits=_LIMITS)
def stft(
    x: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int,
) -> Tensor:
    """PyTorch leaves out the last axis of a real signal."""
    signal = x.tensor.unsqueeze(2) if x.rank == 2 else _signal(x)
    length = frame_length.item() if frame_length else fixed((window or x).shape[0 if window else 1])
    if signal.rank != 3 or (onesided and equal(signal.shape[2], 2)):
        raise invalid(f"{x} is not a batch of {'real ' * bool(onesided)}signals")
    frames = signal.window(1, length, frame_step.item()).transpose(2, 3)
    if window:
        frames *= conform(window.tensor, [length])[:, None]
    return _transform(frames, length, length // 2 + 1 if onesided else length, -1)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value, dft_length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int
) -> Value:
    """As in ONNX Runtime, corners fall on whole bins, and the last stops a step short of `high`."""
    count, length = bands.item(), dft_length.item()
    if not (count > 0 and length > 0 and count * length <= _LONGEST and rate.item() > 0):
        raise invalid(f"it can't make {count:,} bands for a length of {length:,}")
    ends = np.log1p(np.array([low.item(), high.item()]) / 700)
    hertz = 700 * np.expm1(np.linspace(ends[0], ends[1], count + 2, endpoint=False))
    corners = (length + 1) * hertz // rate.item()
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    side = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    triangles = np.maximum(1 - abs(bins - peak) / side, 0)
    return Value.of(triangles.astype(dtype_of(output_datatype)))
