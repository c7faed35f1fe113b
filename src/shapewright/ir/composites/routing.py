"""Products in which each row chooses its own weights."""

from __future__ import annotations

import math

from shapewright.dims import Size
from shapewright.ir.composites.arithmetic import equal
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.products import linear
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, contract, full, minimum, scan, where

TILE = 24
"""Rows that share one read of a weight matrix: a whole number of register tiles."""


def _multiply_adds(x: Tensor, chosen: Tensor, weights: Tensor, *_: Tensor | None) -> Size:
    return math.prod(x.shape) * weights.shape[1]


def _vjp(
    g: Tensor, result: Tensor, x: Tensor, chosen: Tensor, weights: Tensor, biases: Tensor | None
) -> list[Tensor | None]:
    """Each entry's gradient is a product over all rows, with those of other entries zeroed."""
    is_own = equal(arange(weights.shape[0]).unsqueeze(1), chosen.flatten()).unsqueeze(2)
    own = where(is_own, g.flatten(0, -2), 0)
    of_x = routed_linear(g, chosen, weights.transpose(1, 2))
    return [of_x, None, own.transpose(1, 2) @ x.flatten(0, -2), own.sum(1)]


@composite(multiply_adds=_multiply_adds, gradient=_vjp)
def routed_linear(
    x: Tensor, chosen: Tensor, weights: Tensor, biases: Tensor | None = None
) -> Tensor:
    """`linear` on each row of `x` `[..., in]`, with the entry `chosen` `[...]` of each stack.

    `weights` is `[E, out, in]` and `biases` `[E, out]`. Entries that no row chooses have no effect.
    """
    require(chosen.rank and chosen.shape == x.shape[:-1], f"the choices {chosen} do not fit {x}")
    require(
        weights.rank == 3 and weights.shape[2] == x.shape[-1],
        f"the weights {weights} do not fit {x}",
    )
    rows, entries = math.prod(chosen.shape), weights.shape[0]
    if isinstance(rows, int) and isinstance(entries, int) and rows >= entries * TILE:
        product = _by_tiles(x.flatten(0, -2), chosen.flatten(), weights)
        product = product.reshape(*chosen.shape, weights.shape[1])
    else:
        product = contract(x.unsqueeze(-2), weights.gather(chosen), [-1])
    return product if biases is None else product + biases.gather(chosen)


@composite()
def running_counts(chosen: Tensor, *, entries: Size) -> Tensor:
    """For each place in the vector `chosen`, how often each entry has occurred up to and at it."""
    require(chosen.rank == 1, f"{chosen} is not a vector")

    def step(carries: list[Tensor], items: list[Tensor], _: Tensor) -> tuple[list[Tensor], Tensor]:
        counts = carries[0] + equal(items[0], arange(entries)).cast(DType.I64)
        return [counts], counts

    return scan(step, [full((entries,), 0, DType.I64)], [chosen])


def _by_tiles(x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Sort the rows into tiles that each have one entry, and multiply each tile as a matrix.

    Each entry leaves at most one tile partly empty, so their number is known beforehand.
    """
    rows, entries = chosen.shape[0], weights.shape[0]
    counts, numbers = running_counts(chosen, entries=entries), arange(entries)
    needed = (counts[-1] + (TILE - 1)) // TILE
    first_tile = where(numbers < numbers.unsqueeze(1), needed, 0).sum(1)
    tiles = arange((rows + entries * (TILE - 1)) // TILE)
    owner = where(first_tile <= tiles.unsqueeze(1), numbers, 0).max(1)
    ranks = ((tiles - first_tile.gather(owner)) * TILE).unsqueeze(1) + arange(TILE)
    tiled = x.gather(_row_with_rank(counts, owner.unsqueeze(1), ranks))

    def multiply(_: list[Tensor], items: list[Tensor], __: Tensor) -> tuple[list[Tensor], Tensor]:
        return [], linear(items[0], weights[items[1] % entries])  # The remainder proves the bound.

    # One tile at a time reads its matrix in place. Gathering them all would copy each many times.
    products = scan(multiply, [], [tiled, owner])
    own_rank = counts.flatten().gather(arange(rows) * entries + chosen) - 1
    return products.flatten(0, 1).gather(first_tile.gather(chosen) * TILE + own_rank)


def _row_with_rank(counts: Tensor, entry: Tensor, rank: Tensor) -> Tensor:
    """By bisection, the first row at which `entry` has occurred over `rank` times, or the last."""
    rows, entries = counts.shape
    assert isinstance(rows, int)
    found = full(rank.shape, 0, DType.I64)
    for bit in reversed(range(rows.bit_length())):
        probe = minimum(found + (2**bit - 1), rows - 1)
        is_beyond = counts.flatten().gather(probe * entries + entry) <= rank
        found = where(is_beyond, found + 2**bit, found)
    return minimum(found, rows - 1)
