"""What a model says of itself: plain data, which is read without the `onnx` package."""

from __future__ import annotations

import keyword
import re
from typing import NamedTuple

from shapewright.importers.dtypes import Dtype


class Port(NamedTuple):
    """An input or output. An axis is a size, a name or None, and an unknown rank is None."""

    name: str
    dtype: Dtype
    shape: tuple[int | str | None, ...] | None

    @property
    def symbols(self) -> list[str]:
        return [
            self.symbol(k) for k, size in enumerate(self.shape or ()) if not isinstance(size, int)
        ]

    def symbol(self, axis: int) -> str:
        """The file's name for a free axis if that is a plain word, or else one after the port."""
        stated = self.shape[axis] if self.shape else None
        derived = f"{re.sub(r'[^A-Za-z0-9]+', '_', self.name)[:40]}_{axis}"
        words = (each for each in (stated, derived) if isinstance(each, str) and _is_word(each))
        return next(words, f"axis_{axis}")


def _is_word(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


class Metadata(NamedTuple):
    """With the names that ONNX Runtime gives these."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Interface(NamedTuple):
    inputs: dict[str, Port]
    overridable: dict[str, Port]
    """The inputs that have an initializer, which a call may leave out."""
    outputs: dict[str, Port]
    metadata: Metadata
