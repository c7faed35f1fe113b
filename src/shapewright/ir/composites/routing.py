"""Products in which each row chooses its own weights."""

from __future__ import annotations

import math
from typing import NamedTuple

from shapewright import dims
from shapewright.dims import Size
from shapewright.ir.composites.arithmetic import equal
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.composites.products import linear
from shapewright.ir.composites.scattering import scatter_max
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, contract, full, scan, scan_with_carries, where

TILE = 32
"""Rows that share one read of a weight matrix: whole vectors on every target."""
_ROWS_FOR_A_TILE = 6  # So many rows that each read the matrix take as long as a whole tile.
_FEW_ROWS = 16  # A call that typically has fewer decodes a token, and may leave most entries out.

_Step = tuple[list[Tensor], list[Tensor]]


def _multiply_adds(x: Tensor, chosen: Tensor, weights: Tensor, *_: Tensor | None) -> Size:
    return math.prod(x.shape) * weights.shape[1]


def _vjp(
    g: Tensor, result: Tensor, x: Tensor, chosen: Tensor, weights: Tensor, biases: Tensor | None
) -> list[Tensor | None]:
    of_x = routed_linear(g, chosen, weights.transpose(1, 2))
    return [of_x, None, *routed_gradient(g, x, chosen, entries=weights.shape[0])]


def _at_free_sizes(
    x: Tensor, chosen: Tensor, weights: Tensor, biases: Tensor | None
) -> Tensor | None:
    rows = math.prod(chosen.shape)
    if isinstance(rows, int) or dims.typical(rows) < _FEW_ROWS:
        return None
    return _by_tiles(x, chosen, weights, biases)


@composite(multiply_adds=_multiply_adds, gradient=_vjp, reassociated=_at_free_sizes)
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
    is_known = isinstance(rows, int) and isinstance(entries, int)
    if is_known and dims.at_most(TILE, rows) and dims.at_most(entries * _ROWS_FOR_A_TILE, rows):
        return _by_tiles(x, chosen, weights, biases)
    return _biased(contract(x.unsqueeze(-2), weights.gather(chosen), [-1]), chosen, biases)


@composite()
def routed_gradient(g: Tensor, x: Tensor, chosen: Tensor, *, entries: Size) -> tuple[Tensor, ...]:
    """The cotangents of the weights and biases of `routed_linear`, from the result's, `g`.

    Each entry sums over the rows that chose it, in their order.
    """
    require(
        chosen.rank and chosen.shape == x.shape[:-1] == g.shape[:-1],
        f"the choices {chosen} do not fit {x} and its gradient {g}",
    )
    tiles = _Tiles.of(chosen.flatten(), entries)
    tiled = [tiles.of_rows(each) for each in (g, x)]

    def of_entry(_: list[Tensor], __: list[Tensor], entry: Tensor) -> _Step:
        def add_tile(sums: list[Tensor], items: list[Tensor], _: Tensor) -> _Step:
            g, x, owner = items
            terms, is_own = (g.transpose(0, 1) @ x, g.sum(0)), equal(owner, entry)
            return [where(is_own, s + term, s) for s, term in zip(sums, terms, strict=True)], []

        shape = g.shape[-1], x.shape[-1]
        zeros = [full(shape, 0, g.dtype), full(shape[:1], 0, g.dtype)]
        return [], scan_with_carries(add_tile, zeros, [*tiled, tiles.owners])[0]

    return tuple(scan(of_entry, [], length=entries))


@composite()
def running_counts(chosen: Tensor, *, entries: Size) -> Tensor:
    """For each place in the vector `chosen`, how often each entry has occurred up to and at it."""
    require(chosen.rank == 1, f"{chosen} is not a vector")

    def step(carries: list[Tensor], items: list[Tensor], _: Tensor) -> tuple[list[Tensor], Tensor]:
        counts = carries[0] + equal(items[0], arange(entries)).cast(DType.I64)
        return [counts], counts

    return scan(step, [full((entries,), 0, DType.I64)], [chosen])


class _Tiles(NamedTuple):
    """The rows, sorted into tiles that each have one entry.

    Each entry leaves at most one tile partly empty, so the most tiles are known beforehand.
    """

    owners: Tensor  # the entry of each tile, or the number of entries if it is not needed
    places: Tensor  # of each row, among those of all tiles

    @staticmethod
    def of(chosen: Tensor, entries: Size) -> _Tiles:
        rows, numbers = chosen.shape[0], arange(entries)
        counts = running_counts(chosen, entries=entries)
        needed = (counts[-1] + (TILE - 1)) // TILE
        ends = where(numbers <= numbers.unsqueeze(1), needed, 0).sum(1)
        tiles = arange((rows + entries * (TILE - 1)) // TILE)
        owners = (ends <= tiles.unsqueeze(1)).cast(DType.I64).sum(1)
        ranks = counts.flatten().gather(arange(rows) * entries + chosen) - 1
        return _Tiles(owners, (ends - needed).gather(chosen) * TILE + ranks)

    def of_rows(self, x: Tensor) -> Tensor:
        """`x` `[..., n]` as `[tiles, TILE, n]`, with zeros in the empty places."""
        x, count = x.flatten(0, -2), self.owners.shape[0]
        numbers = scatter_max(arange(x.shape[0]) + 1, self.places, rows=count * TILE)
        is_filled = numbers > 0
        rows = x.gather(where(is_filled, numbers - 1, 0))
        return where(is_filled.unsqueeze(1), rows, 0).unflatten(0, (count, TILE))


def _by_tiles(x: Tensor, chosen: Tensor, weights: Tensor, biases: Tensor | None) -> Tensor:
    entries = weights.shape[0]
    tiles = _Tiles.of(chosen.flatten(), entries)

    def multiply(_: list[Tensor], items: list[Tensor], __: Tensor) -> tuple[list[Tensor], Tensor]:
        rows, owner = items
        product = linear(rows, weights[owner % entries])  # The remainder proves the bound.
        return [], where(owner < entries, product, 0)

    # One tile at a time reads its matrix in place. Gathering them all would copy each many times.
    products = scan(multiply, [], [tiles.of_rows(x), tiles.owners]).flatten(0, 1)
    return _biased(products.gather(tiles.places.reshape(chosen.shape)), chosen, biases)


def _biased(product: Tensor, chosen: Tensor, biases: Tensor | None) -> Tensor:
    return product if biases is None else product + biases.gather(chosen)
