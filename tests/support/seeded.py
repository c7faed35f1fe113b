"""Arrays that depend only on their shape and a seed."""

import math

import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ramp(*shape, dtype=np.float32):
    return np.arange(math.prod(shape)).reshape(shape).astype(dtype)


def codes(dtype, *shape, limit=256):
    """Integers of `limit` values, which are centred on 0 if the dtype has a sign."""
    least = -limit // 2 if np.iinfo(dtype).min else 0
    return np.random.default_rng(shape).integers(least, least + limit, shape, dtype)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.01, 0.02, shape).astype(np.float32)
