"""What a contestant gives the race."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class Entry(NamedTuple):
    """`call` is what is timed, and `output` reads its latest result."""

    call: Callable[[], object]
    output: Callable[[], np.ndarray]


# The label of each setting, and a function that builds it.
Settings = Iterator[tuple[str, Callable[[], Entry]]]
