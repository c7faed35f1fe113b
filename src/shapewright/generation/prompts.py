"""Reads the prompts that users give: an array, or rows of different lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array, materialised


def as_rows(given: Any) -> list[list[int]]:
    """Each prompt's token ids."""
    is_nested = isinstance(given, list | tuple) and all(hasattr(x, "__len__") for x in given)
    arrays = [as_array(x, "a prompt") for x in (given if is_nested else [given])]
    arrays = [ids[None] for ids in arrays] if is_nested else arrays
    for ids in arrays:
        if ids.ndim != 2 or ids.dtype.kind not in "iu" or not ids.shape[1]:
            raise ShapewrightError(
                "E_RUNTIME",
                "the prompts must be token ids [B, T], at least one each, "
                f"not {ids.dtype.name} of shape {list(ids.shape)}",
                fix="pass a lone prompt as [ids]" if ids.ndim == 1 else None,
            )
    return [row for ids in arrays for row in ids.tolist()]


def unpadded(
    rows: Sequence[list[int]], masks: Mapping[str, Array]
) -> tuple[list[list[int]], dict[str, Array]]:
    """The prompts without the padding that the masks show; or else as they are, with the masks.

    Padding is what a mask leaves out before a prompt's first token, or after its last.
    """
    if not masks:
        return list(rows), {}
    for name, mask in masks.items():
        if mask.dtype.kind not in "biu" or any(mask.shape != (len(rows), len(x)) for x in rows):
            raise ShapewrightError(
                "E_RUNTIME",
                f"the input {name} must have a bool or an integer for each id of the prompts, "
                f"not be {mask.dtype.name} of shape {list(mask.shape)}",
                fix="prompts of different lengths need no mask",
            )
    first, *others = masks.values()
    real = [row.nonzero()[0] for row in first]
    is_one_mask = np.isin(first, (0, 1)).all() and all(np.array_equal(first, x) for x in others)
    if is_one_mask and all(len(at) and at[-1] - at[0] + 1 == len(at) for at in real):
        return [ids[at[0] : at[-1] + 1] for ids, at in zip(rows, real, strict=True)], {}
    return list(rows), dict(masks)


def as_array(given: Any, what: str) -> Array:
    try:
        return np.asarray(materialised(given))
    except (RuntimeError, TypeError, ValueError):
        message = f"{what} must be an array of numbers, whose rows have one length"
        raise ShapewrightError("E_RUNTIME", message) from None
