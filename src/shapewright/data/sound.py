"""Sound files as samples, and samples as the spectrogram that Whisper takes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shapewright.data.sound_files import recordings_in
from shapewright.diagnostics.extras import import_extra
from shapewright.ir.arrays import Array

_FRAMES_AT_ONCE = 500
# Slaney's mel scale is linear up to a knee, and logarithmic from there.
_HERTZ_PER_MEL, _KNEE, _LOG_STEP = 200 / 3, 15, np.log(6.4) / 27
_HIGHEST_HERTZ = 8000
_LEAST_POWER, _DECADES = 1e-10, 8


def read_sound(path: str | os.PathLike[str], rate: int) -> Array:
    """The mean of a file's channels, as float32 samples at this rate."""
    return np.concatenate([resampled(*each, rate) for each in recordings_in(path)])


def resampled(samples: Array, own_rate: float, rate: int) -> Array:
    if own_rate == rate:
        return samples
    result: Array = import_extra("soxr", "audio", "resampling").resample(samples, own_rate, rate)
    return result


@dataclass(frozen=True)
class LogMel:
    """The power in `bands` of the mel scale, in windows of `window` samples, `hop` apart."""

    rate: int = 16000
    bands: int = 80
    window: int = 400
    hop: int = 160

    def __call__(self, samples: Array) -> Array:
        """`[bands, len(samples) // hop]`: logarithms near the loudest, scaled to about ±1."""
        centred = np.pad(samples, self.window // 2, "reflect")
        frames = sliding_window_view(centred, self.window)[:: self.hop][:-1]
        taper = np.hanning(self.window + 1)[:-1].astype(np.float32)
        powers = np.empty((self.bands, len(frames)), np.float32)
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            part = slice(start, start + _FRAMES_AT_ONCE)
            spectrum = np.fft.rfft(frames[part] * taper)
            power = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T)
            # Each filter is narrow. A whole product would also set BLAS's threads spinning.
            for band, (bins, weights) in enumerate(self._filters):
                powers[band, part] = np.einsum("b,bf->f", weights, power[bins])
        logs = np.log10(np.maximum(powers, _LEAST_POWER))
        scaled: Array = (np.maximum(logs, logs.max() - _DECADES) + 4) / 4
        return scaled

    @cached_property
    def _filters(self) -> list[tuple[Array, Array]]:
        """For each band, the bins under its triangle and their weights. The areas are equal."""
        top = _KNEE + np.log(_HIGHEST_HERTZ / (_KNEE * _HERTZ_PER_MEL)) / _LOG_STEP
        mels = np.linspace(0, top, self.bands + 2)
        edges = _HERTZ_PER_MEL * np.where(
            mels < _KNEE, mels, _KNEE * np.exp((mels - _KNEE) * _LOG_STEP)
        )
        hertz = np.linspace(0, self.rate // 2, self.window // 2 + 1)
        triangles = (
            np.interp(hertz, corners, [0, 2 / (corners[2] - corners[0]), 0]).astype(np.float32)
            for corners in sliding_window_view(edges, 3)
        )
        return [(np.flatnonzero(each), each[each > 0]) for each in triangles]
