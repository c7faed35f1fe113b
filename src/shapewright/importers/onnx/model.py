"""An ONNX file as a `Model`, whose calls cost as little as a written network's."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapewright.diagnostics.resources import ran_out_of_memory
from shapewright.importers.model import ImportedModel
from shapewright.importers.onnx.network import Network
from shapewright.native.dispatch import Call
from shapewright.native.model import Shapes

_UNKNOWN = Call(None, (), [((0,), np.dtype(np.bool_))])


class OnnxModel(ImportedModel):
    """With one array in and one out, a call of the same shape as the last goes straight to code."""

    graph: Network

    def __init__(self, graph: Network) -> None:
        super().__init__(graph)
        self._lone_dtype, self._calls = graph.lone_dtype, {}

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        try:
            if (
                len(inputs) == 1
                and not named
                and (result := self._plain_call(inputs[0], out)) is not None
            ):
                return result
        except MemoryError as error:
            raise ran_out_of_memory("this call", error) from None
        result = super().__call__(*inputs, out=out, **named)
        if self._lone_dtype is not None and self.graph.latest:
            self._calls = self.graph.latest.plain_calls()
        return result

    def _prepare(self, shapes: Shapes) -> Call:
        return _UNKNOWN
