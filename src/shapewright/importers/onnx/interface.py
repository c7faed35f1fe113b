"""What a model says of itself: plain data, which is read without the `onnx` package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from shapewright.importers.dtypes import Dtype


class Port(NamedTuple):
    """An input or output. An axis is a size, a name or None, and an unknown rank is None."""

    name: str
    dtype: Dtype
    shape: tuple[int | str | None, ...] | None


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
    inputs: Mapping[str, Port]
    overridable: Mapping[str, Port]
    """The inputs that have an initializer, which a call may leave out."""
    outputs: Mapping[str, Port]
    metadata: Metadata
