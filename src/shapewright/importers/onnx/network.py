"""An ONNX model that can be called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.extras import import_extra
from shapewright.importers.dtypes import port_dtype
from shapewright.importers.onnx.interface import Port
from shapewright.importers.runner import Runner
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.native.arrays import as_input
from shapewright.native.settings import Settings

Source = str | os.PathLike[str] | bytes


class Network:
    def __init__(self, source: Source, settings: Settings) -> None:
        import_extra("onnx", "onnx", "reading ONNX")
        from shapewright.importers.onnx.reading import Parsed

        if isinstance(source, bytes):
            self._parsed = Parsed(source, None)
        else:
            self._parsed = Parsed(Path(source).read_bytes(), Path(source).parent)
        self.interface, self._settings = self._parsed.interface, settings
        self._ports = {**self.interface.inputs, **self.interface.overridable}
        self._runners: dict[object, Runner] = {}

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Any]) -> list[Array]:
        if not self.interface.inputs.keys() <= feeds.keys() <= self._ports.keys():
            message = f"this model takes {listed(self.interface.inputs)}, not {listed(feeds)}"
            raise ShapewrightError("E_BINDING", message)
        arrays = {n: _checked(feeds[n], port) for n, port in self._ports.items() if n in feeds}
        key = tuple(arrays), tuple(outputs)
        if key not in self._runners:
            self._runners[key] = Runner(
                key[0], partial(self._parsed.translate, *key), self._settings
            )
        return self._runners[key](arrays)


def _checked(given: Any, port: Port) -> Array:
    dtype = port_dtype(port.dtype)
    if getattr(given, "dtype", None) == port.dtype:
        given = np.asarray(given).astype(NUMPY_DTYPES[dtype], copy=False)
    return as_input(given, dtype, port.name)
