"""Named ops, each with one decomposition into primitives and its spelling in PyTorch."""

from shapewright.ir.composites import (
    activations,
    arithmetic,
    attention,
    convolution,
    normalization,
    pooling,
    positions,
    products,
    randomness,
    resampling,
    sampling,
    selection,
)
from shapewright.ir.composites.declaration import (
    COMPOSITES,
    Composite,
    apply,
    arguments,
    composite,
    decompose,
    require,
    ruled_shares,
)

__all__ = [
    "COMPOSITES",
    "Composite",
    "activations",
    "apply",
    "arguments",
    "arithmetic",
    "attention",
    "composite",
    "convolution",
    "decompose",
    "normalization",
    "pooling",
    "positions",
    "products",
    "randomness",
    "require",
    "resampling",
    "ruled_shares",
    "sampling",
    "selection",
]
