"""The parameters that code packs for itself, and how it learns that they have changed."""

from __future__ import annotations

import ctypes
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from shapewright.importers.aten.tensors import is_dense, is_symbolic, memory_order, stored_dtype
from shapewright.ir.arrays import NUMPY_DTYPES, Array

MOST_LIVE_ELEMENTS = 2**14
"""A parameter of up to this size is read in each call, which costs little."""

# Evenly spread, and with no period that a row's length could share.
_SAMPLED = np.array([0, 1, *(np.arange(1, 31) * 0.6180339887 % 1)])
_WORD = np.dtype(np.uint64)

_fused_steps = Counter[int]()
"""By the address of each parameter that a fused optimiser has updated."""


def is_worth_packing(argument: Any, traced: Any, is_training: bool) -> bool:
    return (
        isinstance(argument, torch.nn.Parameter)
        and argument.numel() > MOST_LIVE_ELEMENTS
        and not (is_training and argument.requires_grad)
        and not any(map(is_symbolic, traced.shape))
        and is_dense(argument, memory_order(traced))
    )


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_count_step)


def _count_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if torch.compiler.is_compiling():  # A compiled step's writes are in the versions.
        return
    for group in optimizer.param_groups:
        if group.get("fused"):
            _fused_steps.update(x.data_ptr() for x in group["params"] if x.grad is not None)


class Watched:
    """The memory of some parameters, which it keeps alive, but not the parameters themselves.

    PyTorch counts each write in a tensor's version, except through `.data` or NumPy, and by a fused
    optimiser. Its steps are counted here, and the other writes show in a sample of the elements.
    """

    def __init__(self, parameters: Sequence[torch.Tensor]) -> None:
        if parameters:
            _watch_optimizers()
        self.addresses = [each.data_ptr() for each in parameters]
        self.arrays = [
            _viewed(each.data_ptr(), each.nbytes, each.dtype, each.untyped_storage())
            for each in parameters
        ]
        self._counted = [not each.is_inference() for each in parameters]
        # One array of words spans them all, so that one gather takes the sample.
        starts = np.array(self.addresses, np.int64)[:, None]
        lengths = np.array([each.nbytes for each in parameters], np.int64)[:, None]
        first, last = -(-starts // _WORD.itemsize), (starts + lengths) // _WORD.itemsize - 1
        words = (first + ((last - first) * _SAMPLED).astype(np.int64)).ravel()
        low, high = (int(words.min()), int(words.max()) + 1) if parameters else (1, 1)
        memory = _viewed(low * _WORD.itemsize, (high - low) * _WORD.itemsize, torch.int64)
        self._memory, self._words = memory, words - low
        self.stamp = self.stamp_of(parameters)

    def stamp_of(self, parameters: Sequence[torch.Tensor]) -> object:
        """It changes when they do. They must lie at `addresses`."""
        pairs = zip(parameters, self._counted, strict=True)
        versions = [each._version for each, is_counted in pairs if is_counted]
        steps = list(map(_fused_steps.get, self.addresses))
        return versions, steps, self._memory[self._words].tobytes()


def _viewed(address: int, size: int, dtype: torch.dtype, owner: object = None) -> Array:
    """It keeps `owner` alive. `Tensor.numpy` would forbid the storage ever to be resized."""
    memory: Any = (ctypes.c_char * size).from_address(address)
    memory.owner = owner
    return np.frombuffer(memoryview(memory), NUMPY_DTYPES[stored_dtype(dtype)])
