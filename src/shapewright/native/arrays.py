"""Callers' arrays, made fit for machine code or refused."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.resources import require_memory
from shapewright.ir.arrays import NUMPY_DTYPES, Array, checked_array, materialised
from shapewright.ir.nodes import DType
from shapewright.module import Signature
from shapewright.runtime.image import Port
from shapewright.runtime.memory import USE_SMALLER_SIZES


def dtype_of(port: Port) -> np.dtype[Any]:
    return NUMPY_DTYPES[DType(port.dtype)]


def unpacked(
    inputs: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """A lone mapping holds inputs by name, which serves names such as "input.1" and "out"."""
    if len(inputs) == 1 and not named and isinstance(inputs[0], Mapping):
        return (), inputs[0]
    return inputs, named


def with_defaults(
    signature: Signature, inputs: Sequence[Any], named: Mapping[str, Any]
) -> Mapping[str, Any]:
    """A call's inputs by name, with an array for each optional one that is left out or None."""
    given = {**dict(zip(signature.inputs, inputs, strict=False)), **named}
    required = [name for name in signature.inputs if name not in signature.defaults]
    absent = [name for name in signature.inputs if given.get(name) is None]
    if not absent or any(name in absent for name in required):
        return given
    ports = signature.inputs
    shapes = {name: as_input(given[name], ports[name].dtype, name).shape for name in required}
    for name in absent:
        shape, dtype = signature.default_shape(name, shapes), NUMPY_DTYPES[ports[name].dtype]
        given[name] = np.full(shape, signature.defaults[name], dtype)
    return given


def in_order(
    names: Sequence[str],
    inputs: Sequence[Any],
    named: Mapping[str, Any],
    optional: Collection[str] = (),
) -> list[Any]:
    """What a call gave for each of `names`, by position or by name, or None if it is `optional`."""
    rest = names[len(inputs) :]
    if len(inputs) > len(names) or not set(rest).difference(optional) <= named.keys() <= set(rest):
        given = f"{len(inputs)} by position" + (f" and {listed(list(named))}" if named else "")
        raise ShapewrightError("E_BINDING", f"this model takes {listed(names)}, not {given}")
    return [*inputs, *map(named.get, rest)]


def from_dlpack(given: Any, name: str) -> Any:
    """Another library's tensor as an array. Anything else is left as it is."""
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return given
    try:
        return np.from_dlpack(materialised(given))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        fix = "pass a tensor that is on the CPU and needs no gradient: .detach().cpu()"
        if "bfloat16" in str(getattr(given, "dtype", "")):
            fix = "NumPy has no bfloat16, so convert it: .float()"
        message = f"input {name} cannot be read as an array: {error}"
        raise ShapewrightError("E_RUNTIME", message, fix=fix) from None


def as_input(given: Any, dtype: DType, name: str) -> Array:
    """A dense array of `dtype`, which is `given` itself where possible. It need not be aligned."""
    given = from_dlpack(given, name)
    if isinstance(given, np.ndarray) and not given.flags.c_contiguous:
        require_memory(given.nbytes, f"a dense copy of input {name}", USE_SMALLER_SIZES)
    if isinstance(given, np.ndarray) and not given.dtype.isnative:
        given = given.astype(given.dtype.newbyteorder("="))
    return np.asarray(checked_array(given, dtype, f"input {name}"), order="C")


def check_output(given: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`given`, if the output of that name can be written to it."""
    if not isinstance(given, np.ndarray):
        problem = f"not {type(given).__name__}"
    elif given.shape != shape or given.dtype != dtype:
        problem = f"not {given.dtype.name} of shape {list(given.shape)}"
    elif not given.flags.writeable:
        problem = "but it is read-only"
    else:
        return given
    wanted = f"a {dtype.name} array of shape {list(shape)}"
    raise ShapewrightError("E_RUNTIME", f"out must be {wanted} to take {name}, {problem}")


def can_write_directly(output: Array, others: Sequence[Array]) -> bool:
    """Kernels assume that what they write is dense and overlaps nothing else."""
    return output.flags.c_contiguous and not any(np.may_share_memory(output, o) for o in others)
