"""Finding the largest elements, and reading elements by index."""

from __future__ import annotations

import math

from shapewright.dims import bounds
from shapewright.ir.composites.arithmetic import equal
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.tensor import Tensor, arange, stack, where


def _first(found: Tensor) -> Tensor:
    """The first position on the last axis at which `found` holds."""
    extent = found.shape[-1]
    return where(found, arange(extent), extent - 1).min(-1)


def _is_greatest(x: Tensor, greatest: Tensor) -> Tensor:
    """Where `x` reaches `greatest`. As in PyTorch, NaN is above every number."""
    return ((x >= greatest) | ~(x <= math.inf)) if x.dtype.is_float else x >= greatest


@composite()
def argmax(x: Tensor, *, axis: int) -> Tensor:
    """The position of the first maximum along `axis`."""
    values = x.moveaxis(axis, -1)
    return _first(_is_greatest(values, values.max(-1, keepdim=True)))


def _to_first_maximum(g: Tensor, result: Tensor, x: Tensor, *, axis: int) -> list[Tensor]:
    is_first = equal(argmax(x, axis=axis).unsqueeze(-1), arange(x.shape[axis]))
    return [where(is_first, g.unsqueeze(-1), 0).moveaxis(-1, axis)]


@composite(gradient=_to_first_maximum)
def first_maximum(x: Tensor, *, axis: int) -> Tensor:
    """The maximum along `axis`. Of several, the first gets the whole gradient."""
    return x.max(axis)


@composite()
def top_k(x: Tensor, *, k: int) -> Tensor:
    """The positions of the `k` largest floats on the last axis, largest first."""
    extent = x.shape[x.axis(-1)]
    require(x.dtype.is_float and 1 <= k <= bounds(extent)[1], f"can't take {k} of {x}")
    positions, chosen = arange(extent), [argmax(x, axis=-1)]
    free = None
    for _ in range(k - 1):
        last = chosen[-1].unsqueeze(-1)
        other = (positions < last) | (positions > last)
        free = other if free is None else free & other
        greatest = where(free, x, -math.inf).max(-1, keepdim=True)
        chosen.append(_first(free & _is_greatest(x, greatest)))
    return stack(chosen, -1)


@composite()
def take_along(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """The elements of `x` at `indices` along `axis`. The other axes of the two are equal."""
    rows, wanted = x.moveaxis(axis, -1), indices.moveaxis(axis, -1)
    require(rows.shape[:-1] == wanted.shape[:-1], f"the indices {indices} do not fit {x}")
    starts = arange(math.prod(rows.shape[:-1])).reshape(*rows.shape[:-1], 1) * rows.shape[-1]
    checked = arange(rows.shape[-1]).gather(wanted)  # Or a bad index would read another row.
    return rows.flatten().gather(starts + checked).moveaxis(-1, axis)
