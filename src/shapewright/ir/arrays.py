"""The NumPy side of a program's interface: dtypes, first contents and the caller's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import bounds, coefficient, evaluate, symbols_of
from shapewright.ir.nodes import DType, Node, format_shape

Array = NDArray[Any]

NUMPY_DTYPES: dict[DType, np.dtype[Any]] = {
    DType.BOOL: np.dtype(np.bool_),
    DType.I8: np.dtype(np.int8),
    DType.I32: np.dtype(np.int32),
    DType.I64: np.dtype(np.int64),
    DType.F16: np.dtype(np.float16),
    DType.BF16: np.dtype(np.uint16),  # NumPy has no bfloat16, so these are its bits.
    DType.F32: np.dtype(np.float32),
    DType.F64: np.dtype(np.float64),
}
DTYPES_OF_NUMPY = {each: dtype for dtype, each in NUMPY_DTYPES.items() if dtype is not DType.BF16}


def from_bfloat16(bits: Array) -> Array:
    """The dense float32 array that these bits stand for."""
    wide = bits.astype(np.uint32, order="C")
    wide <<= 16
    return wide.view(np.float32)


def first_contents(storage: Node) -> Array:
    """A new array that holds what a buffer or alloc starts with."""
    from shapewright.ir.accesses import length_of  # Running compiled code needs no builder.

    data = storage.attrs.get("data")
    dtype = NUMPY_DTYPES[storage.dtype]
    return np.zeros(length_of(storage), dtype) if data is None else np.array(data, dtype)


def materialised(given: Any) -> Any:
    """`given`, unless it is a view for which PyTorch has put off negating or conjugating.

    DLPack would give such a view's memory, with the wrong sign.
    """
    return given.resolve_conj().resolve_neg() if hasattr(given, "resolve_neg") else given


def _as_numpy(given: Any, what: str) -> Array:
    # Converting would drop a mask. Only a subclass is asked, since naming `np.ma` imports it.
    if isinstance(given, np.ndarray) and type(given) is not np.ndarray and np.ma.is_masked(given):
        fix = "say what stands for them, as with .filled(0)"
        raise ShapewrightError("E_RUNTIME", f"{what} has masked elements", fix=fix)
    try:
        return np.asarray(materialised(given))
    except (RuntimeError, TypeError, ValueError) as error:
        raise ShapewrightError("E_RUNTIME", f"{what} is not an array: {error}") from None


def checked_array(given: ArrayLike, dtype: DType, what: str) -> Array:
    """`given` as an array of `dtype`. A NumPy array is never converted, and a list never loses."""
    wanted = NUMPY_DTYPES[dtype]
    array = _as_numpy(given, what)
    if not hasattr(given, "dtype") and np.can_cast(array.dtype, wanted, "same_kind"):
        with np.errstate(over="ignore"):
            converted = array.astype(wanted)
        if dtype.is_float or np.array_equal(converted, array):
            return converted
    if array.dtype != wanted:
        raise ShapewrightError(
            "E_RUNTIME",
            f"{what} must be {wanted.name}, not {array.dtype.name}",
            fix=f"convert it with .astype(numpy.{wanted.name})",
        )
    return array


def storable(given: Any, what: str, like: DType | None = None) -> tuple[Array, DType]:
    """A dense array that a program can take, with its dtype, which is `like` if the kinds agree.

    Python's floats become float32, and integers of a width that the IR lacks become int64.
    """
    array = _as_numpy(given, what)
    kind, own = array.dtype.kind, array.dtype.newbyteorder("=")
    if like and kind != "b" and np.can_cast(own, NUMPY_DTYPES[like], "same_kind"):
        own = NUMPY_DTYPES[like]
    elif kind == "f" and (isinstance(given, float) or not hasattr(given, "dtype")):
        own = NUMPY_DTYPES[DType.F32]
    elif own not in DTYPES_OF_NUMPY and np.can_cast(own, np.int64):
        own = NUMPY_DTYPES[DType.I64]
    if own not in DTYPES_OF_NUMPY or not array.size:
        found = array.dtype.name if hasattr(given, "dtype") else f"a {type(given).__name__}"
        problem = f"must hold floats, integers or bools, not {found}" if array.size else "is empty"
        raise ShapewrightError("E_RUNTIME", f"{what} {problem}")
    stored = np.asarray(array, own, order="C")
    if own.kind == "i" and not np.can_cast(array.dtype, own) and not np.array_equal(stored, array):
        raise ShapewrightError("E_RUNTIME", f"{what} holds an integer that {own.name} can't")
    return stored, DTYPES_OF_NUMPY[own]


def checked_arguments(
    declared: Mapping[str, Node], given: Mapping[str, ArrayLike]
) -> tuple[dict[str, Array], dict[str, int]]:
    """The array for each declared input or weight, and the symbols that their shapes determine."""
    if missing := [name for name in declared if name not in given]:
        raise ShapewrightError("E_BINDING", f"no array was given for {', '.join(missing)}")
    arrays = {name: checked_array(given[name], node.dtype, name) for name, node in declared.items()}
    sizes: dict[str, int] = {}
    solved = -1
    while solved < len(sizes):
        solved = len(sizes)
        for name, node in declared.items():
            _solve_axes(node, arrays[name], sizes)
    for name, node in declared.items():
        expected = tuple(evaluate(size, sizes) for size in node.shape)
        if expected != arrays[name].shape:
            raise ShapewrightError(
                "E_RUNTIME",
                f"{name} must have shape {format_shape(expected)},"
                f" not {format_shape(arrays[name].shape)}",
            )
    return arrays, sizes


def _solve_axes(node: Node, array: Array, sizes: dict[str, int]) -> None:
    """Learn from each axis that is linear in one unknown symbol."""
    for size, extent in zip(node.shape, array.shape, strict=False):
        size = evaluate(size, sizes)
        if len(symbols_of(size)) == 1:
            (unknown,) = symbols_of(size)
            if slope := coefficient(size, unknown):
                intercept = bounds(evaluate(size, {unknown.name: 0}))[0]
                sizes[unknown.name] = (extent - intercept) // slope
