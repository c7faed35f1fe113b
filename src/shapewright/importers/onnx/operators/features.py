"""What scikit-learn's exporter puts around a perceptron: a scaler, and a look-up of labels."""

from __future__ import annotations

from functools import partial

import numpy as np

from shapewright.importers.onnx import table
from shapewright.importers.onnx.operators.elementwise import real
from shapewright.importers.values import Value, broadcast, conform
from shapewright.tensor import DType, Tensor

operator = partial(table.operator, domain="ai.onnx.ml")


@operator("Scaler")
def scaler(x: Value, *, offset: tuple[float, ...], scale: tuple[float, ...]) -> Value:
    values = real(x)
    parameters = (Value.of(each, np.float32).tensor.cast(values.dtype) for each in (offset, scale))
    values, offsets, scales = broadcast(values, *parameters)
    return Value(conform((values - offsets) * scales, x.tensor.shape).cast(DType.F32))


@operator("ArrayFeatureExtractor", exact=True)
def array_feature_extractor(x: Value, indices: Value) -> Tensor:
    """A vector is taken as one row."""
    rows = x.tensor.unsqueeze(0) if x.rank == 1 else x.tensor
    return rows.moveaxis(-1, 0).gather(indices.tensor.reshape(-1)).moveaxis(0, -1)
