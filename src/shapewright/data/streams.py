"""Arrays whose rows are read when they are needed, so that memory does not grow with the data."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from shapewright.diagnostics.resources import available_cores
from shapewright.ir.arrays import Array

MAX_HELD_BYTES = 32 << 20
"""An array of up to this size is kept in memory."""
_BLOCK_BYTES = 1 << 20

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Stream:
    """`read` gives the rows with the given numbers. Any thread may call it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Array], Array]

    @staticmethod
    def of(count: int, read: Callable[[Array], Array]) -> Stream:
        first = read(np.zeros(1, np.int64))
        return Stream((count, *first.shape[1:]), first.dtype, read)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        return self.read(rows)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """All of it in order, as the numbers of some rows and those rows."""
        step = max(_BLOCK_BYTES * len(self) // max(self.nbytes, 1), 1)
        parts = (np.arange(at, min(at + step, len(self))) for at in range(0, len(self), step))
        return prefetched(lambda rows: (rows, self.read(rows)), parts, available_cores())

    def held_if_small(self) -> Rows:
        if self.nbytes > MAX_HELD_BYTES:
            return self
        whole = np.empty(self.shape, self.dtype)
        for rows, block in self.blocks():
            whole[rows] = block
        return whole


Rows: TypeAlias = Array | Stream


def blocks_of(array: Rows) -> Iterable[Array]:
    return (block for _, block in array.blocks()) if isinstance(array, Stream) else [array]


def prefetched(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """As `map`, while each of `threads` works on a later item."""
    pool = ThreadPoolExecutor(threads)
    try:
        futures = (pool.submit(function, item) for item in items)
        waiting = deque(itertools.islice(futures, threads))
        while waiting:
            waiting.extend(itertools.islice(futures, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
