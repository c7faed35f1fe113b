"""The inputs that a network is tried on."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum

import numpy as np
from support import backends

from fuzzing.reference import Arrays, cotangent_name
from shapewright.dims import evaluate
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Op, post_order
from shapewright.plan import Plan

_FLAT_MEAN, _FLAT_SPREAD = np.float32(0.7), np.float32(0.003)


class Data(StrEnum):
    NORMAL = "normal"
    FLAT = "flat"  # Nearly constant, so that rounding errors add up and a norm magnifies them.
    NAN = "nan"  # Every result that does not depend on the NaN must be as without it.


def drawn(plan: Plan, sizes: Mapping[str, int], data: Data, mixes: bool, draw: int) -> Arrays:
    """The inputs, and the cotangent of each output. `mixes` is as `mixes_neighbours` gives it."""
    rng = np.random.default_rng(draw)
    arrays: Arrays = backends.random_inputs(plan, rng.integers(2**32), **sizes)
    if any(node.args.get("num_embeddings") == 1 for node in plan.nodes):
        arrays = {k: a * 0 if a.dtype.kind == "i" else a for k, a in arrays.items()}
    floats = [array for array in arrays.values() if array.dtype.kind == "f"]
    if data is Data.NAN and floats:
        _place_nan(floats[rng.integers(len(floats))], rng, whole_sample=mixes)
    for name, port in plan.outputs.items():
        values = rng.standard_normal([evaluate(n, sizes) for n in port.sizes], np.float32)
        arrays[cotangent_name(name)] = values.astype(float) if port.dtype == "float64" else values
    for array in arrays.values() if data is Data.FLAT else ():
        if array.dtype.kind == "f":
            array[...] = array * _FLAT_SPREAD + _FLAT_MEAN
    return arrays


def mixes_neighbours(plan: Plan) -> bool:
    """Whether fast code may: every convolution can, but for a causal one without groups."""
    for node in post_order(plan.lower().roots):
        if node.op is Op.COMPOSITE and node.attrs["name"] in ("conv", "conv_transpose"):
            weight, options = node.operands[1], node.attrs
            causal = ((weight.shape[-1] - 1) * options["dilation"][0], 0)
            if options["name"] != "conv" or options["padding"] != causal or options["groups"] > 1:
                return True
    return False


def _place_nan(array: Array, rng: np.random.Generator, whole_sample: bool) -> None:
    index = tuple(rng.integers(length) for length in array.shape)
    array[index[:1] if whole_sample else index] = np.nan
