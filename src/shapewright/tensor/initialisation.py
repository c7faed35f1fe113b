"""Draws the first values of state with NumPy."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from shapewright.diagnostics import ShapewrightError
from shapewright.tensor.init import GAINS, Init, check_fits
from shapewright.tensor.tracing import State

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray

    Array = NDArray[Any]

POWER_ITERATIONS = 15


def initial_values(states: Iterable[State], generator: Generator) -> dict[str, Array]:
    """An array for each of `states`, by path, drawn in order."""
    import numpy as np  # Resolving a network does not need it.

    from shapewright.ir.arrays import NUMPY_DTYPES

    values: dict[str, Array] = {}
    for state in states:
        check_fits(state.init, state.shape, state.path)
        if state.init.kind == "singular_vectors":
            weight, left = spectral_partners(state.path)
            matrix = np.moveaxis(values[weight], state.init["axis"], 0).reshape(-1, state.size)
            values[left], value = _singular_vectors(matrix, generator)
        else:
            value = _draw(state.init, state.shape, generator)
        values[state.path] = np.asarray(value, NUMPY_DTYPES[state.dtype], order="C")
    return values


def spectral_partners(right: str) -> tuple[str, str]:
    """The paths of the weight and of the left singular vector, given that of the right one."""
    owner = right.removesuffix("0._v")
    return owner + "original", owner + "0._u"


def _singular_vectors(matrix: Array, generator: Generator) -> tuple[Array, Array]:
    def unit(vector: Array) -> Array:
        return vector / max(math.sqrt(vector @ vector), 1e-12)

    right = unit(generator.standard_normal(matrix.shape[1:], "float32"))
    for _ in range(POWER_ITERATIONS):
        left = unit(matrix @ right)
        right = unit(left @ matrix)
    return left, right


def _draw(init: Init, shape: tuple[int, ...], generator: Generator) -> Array:
    import numpy as np

    def normal(mean: float, deviation: float) -> Array:
        return generator.standard_normal(shape, np.float32) * deviation + mean

    def uniform(low: float, high: float) -> Array:
        return generator.random(shape, np.float32) * (high - low) + low

    match init.kind:
        case "constant":
            return np.full(shape, init["value"], np.float32)
        case "computed":
            from shapewright.ir.interpreter import evaluate

            return np.array(evaluate([init["node"]], {})[0])
        case "module":
            message = "only PyTorch can initialise the state of an operator that brings a module"
            raise ShapewrightError("E_UNSUPPORTED", message, fix="use shapewright.torch")
        case "normal":
            return normal(init["mean"], init["std"])
        case "uniform":
            return uniform(init["a"], init["b"])
        case "truncated_normal":
            low, high = ((init[end] - init["mean"]) / init["std"] for end in "ab")
            draws = _truncated(low, high, math.prod(shape), generator).reshape(shape)
            return np.asarray(draws * init["std"] + init["mean"]).clip(init["a"], init["b"])
        case "orthogonal":
            matrix = generator.standard_normal((shape[0], math.prod(shape[1:])))
            is_wide = matrix.shape[0] < matrix.shape[1]
            basis, triangle = np.linalg.qr(matrix.T if is_wide else matrix)
            basis *= np.sign(np.diag(triangle)) * init["gain"]
            return np.asarray(basis.T if is_wide else basis).reshape(shape)
    deviation = _deviation(init, shape)
    bound = math.sqrt(3) * deviation
    return normal(0, deviation) if init.kind.endswith("normal") else uniform(-bound, bound)


def _deviation(init: Init, shape: tuple[int, ...]) -> float:
    """The standard deviation of a Xavier or Kaiming scheme."""
    taps = math.prod(shape[2:])
    fans = {"fan_in": shape[1] * taps, "fan_out": shape[0] * taps}
    if init.kind.startswith("xavier"):
        return float(init["gain"] * math.sqrt(2 / sum(fans.values())))
    slope = init["a"] if init["nonlinearity"] == "leaky_relu" else 0
    return GAINS[init["nonlinearity"]] / math.sqrt((1 + slope**2) * fans[init["mode"]])


def _truncated(low: float, high: float, count: int, generator: Generator) -> Array:
    """Standard normal draws within `low..high`, by rejection from a fitting proposal."""
    import numpy as np

    if high <= 0:
        return -_truncated(-high, -low, count, generator)
    peak = max(low, 0)
    parts, missing = [], count
    while missing:
        if (high - low) * max(peak, 1) <= 2:  # Narrow, so nearly flat.
            draws = generator.uniform(low, high, missing)
            log_chance = (peak**2 - draws**2) / 2
        elif low > 0:  # A tail, which an exponential covers.
            rate = (low + math.hypot(low, 2)) / 2
            draws = low + generator.exponential(1 / rate, missing)
            log_chance = -((draws - rate) ** 2) / 2
        else:
            draws, log_chance = generator.standard_normal(missing), np.zeros(1)
        is_kept = (
            (low <= draws) & (draws <= high) & (generator.random(missing) < np.exp(log_chance))
        )
        parts.append(draws[is_kept])
        missing -= len(parts[-1])
    return np.concatenate(parts)
