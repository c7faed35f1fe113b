"""Runs ONNX models, with the interface of ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from shapewright.importers.onnx.network import Network, Source
from shapewright.ir.arrays import Array
from shapewright.native.settings import Settings


class InferenceSession:
    def __init__(self, path_or_bytes: Source) -> None:
        self._network = Network(path_or_bytes, Settings.of("fast", None))

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        return self._network.run(output_names or list(self._network.interface.outputs), input_feed)
