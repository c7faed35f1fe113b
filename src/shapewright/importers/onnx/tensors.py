"""ONNX's tensors and element types as NumPy's."""

from __future__ import annotations

import math

import numpy as np
import onnx
from onnx import ModelProto, SparseTensorProto, TensorProto

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.resources import require_memory
from shapewright.importers.dtypes import Dtype
from shapewright.importers.onnx.files import OWN_BYTES, Files
from shapewright.ir.arrays import Array
from shapewright.ir.limits import MAX_RANK


def damaged(reason: str) -> ShapewrightError:
    return ShapewrightError("E_SCHEMA", f"the ONNX model is malformed: {reason}")


def dtype_of(element_type: int) -> Dtype:
    """The dtype for a value of `TensorProto.DataType`, such as `Cast`'s attribute `to`."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise damaged(f"there is no element type {element_type}") from None


def without_weights(model: ModelProto, files: Files) -> ModelProto:
    """The parser's copy of each large weight gives way to its place in the model's file."""
    for tensor in model.graph.initializer:
        data = b"" if tensor.data_location == TensorProto.EXTERNAL else tensor.raw_data
        if (start := files.offset_of(data)) is not None:
            onnx.external_data_helper.set_external_data(tensor, OWN_BYTES, start, len(data))
            tensor.ClearField("raw_data")
    files.release()
    lighter = ModelProto()  # A message never frees a field.
    lighter.ParseFromString(model.SerializeToString())
    return lighter


class Tensors:
    """Reads a model's tensors, as views of its files where they are stored plainly."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def dense(self, tensor: TensorProto) -> Array:
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
        if len(shape) > MAX_RANK or any(size < 0 for size in shape):
            raise damaged(f"the tensor {tensor.name!r:.80} has the shape {list(shape)!s:.80}")
        try:
            if tensor.data_location != TensorProto.EXTERNAL:
                return self._files.view_of(onnx.numpy_helper.to_array(tensor))
            data = self._external(tensor)
            if len(data) == math.prod(shape) * dtype.itemsize and dtype.kind in "biuf":
                return np.frombuffer(data, dtype).reshape(shape)
            packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data))
            return onnx.numpy_helper.to_array(packed)
        except ShapewrightError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise damaged(f"the tensor {tensor.name!r:.80} cannot be read: {error}") from None

    def sparse(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        size = math.prod(tensor.dims) * values.itemsize
        require_memory(size, f"the sparse tensor {tensor.values.name!r:.80}", "store it densely")
        try:
            array = np.zeros(tuple(tensor.dims), values.dtype)
            array.put(
                indices
                if indices.ndim == 1
                else np.ravel_multi_index(tuple(indices.T), array.shape),
                values,
            )
        except (ValueError, TypeError, IndexError) as error:
            raise damaged(f"a sparse tensor cannot be read: {error}") from None
        return array

    def _external(self, tensor: TensorProto) -> memoryview:
        fields = {each.key: each.value for each in tensor.external_data}
        data = memoryview(self._files.content(fields.get("location", "")))
        start = int(fields.get("offset", 0))
        length = int(fields.get("length", len(data) - start))
        if start < 0 or length < 0 or start + length > len(data):
            raise damaged(f"the data of {tensor.name!r:.80} lies beyond the end of its file")
        return data[start : start + length]
