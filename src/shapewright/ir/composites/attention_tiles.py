"""Attention in tiles of queries by keys: an online softmax, and a gradient that recomputes it.

Heads and tiles are scans without carries, which the compiler deals out to threads. A tile in which
no query may see a key leaves every carry as it is, and the compiler skips it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shapewright import dims
from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.build.scalars import FLOAT32_MAX
from shapewright.ir.composites.activations import dropout_factors
from shapewright.ir.composites.attention_scores import Scores
from shapewright.ir.composites.randomness import random_mask_at
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor, arange, full, maximum, scan, scan_with_carries, where

TILE = 128
"""The most queries, and keys, in a tile. Larger ones measure no faster, and waste more."""
SMALL_TILE = 64
"""The fewest: whole strips on every target."""
GRADIENT_TASKS = 16
"""Fewer heads than this divide their keys, for threads to share."""
_TILES_ACROSS = 12  # Half of each tile on a mask's edge is wasted, so the edge should be thin.
_LOWEST = -FLOAT32_MAX  # A maximum that starts at -inf would make NaN of masked scores.

_Step = tuple[list[Tensor], list[Tensor]]


def attend_in_tiles(
    scores: Scores, v: Tensor, key: Tensor | None, dropout: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For each query: its result, its greatest score and the factor of its weights."""
    tiles, dtype = _Tiles.of(scores, key, dropout), v.dtype
    v = tiles.for_keys(v)

    def of_queries(*head: Tensor) -> list[Tensor]:
        *heads, row = head

        def add_keys(sums: list[Tensor], _: list[Tensor], column: Tensor) -> _Step:
            (values, greatest, total), tile = sums, _Tile(tiles, heads, row, column)
            masked = tile.scores.masked
            raised = maximum(greatest, masked.max(-1, keepdim=True))
            weights, decay = (masked - raised).exp(), (greatest - raised).exp()
            total = total * decay + weights.sum(-1, keepdim=True)
            if (kept := tile.kept) is not None:
                weights *= kept
            values = values * decay + weights @ tile.of_keys(v)
            return tile.if_seen([values, raised, total], sums), []

        starts = (v.shape[-1], 0.0), (1, _LOWEST), (1, 0.0)
        sums = [full((tiles.size, width), start, dtype) for width, start in starts]
        (values, greatest, total), _ = scan_with_carries(add_keys, sums, length=tiles.columns)
        factor = scores.factor(total)
        return [values * factor, greatest, factor]

    found = _for_each([*scores.q.shape[:3], tiles.rows], of_queries)
    result, greatest, factor = (each.flatten(3, 4).slice(3, 0, tiles.queries) for each in found)
    return result, greatest, factor


def cotangents_in_tiles(
    scores: Scores,
    v: Tensor,
    key: Tensor | None,
    dropout: float,
    *,
    g: Tensor,
    mean: Tensor,
    greatest: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the queries, keys and values. `g` and `mean` hold the softmax's factor."""
    tiles, dtype, width = _Tiles.of(scores, key, dropout), v.dtype, scores.q.shape[4]
    parts = dims.ceil_div(GRADIENT_TASKS, dims.typical(dims.product(scores.q.shape[:3])))
    turns = dims.ceil_div(tiles.columns, parts)
    tiles = replace(tiles, columns=turns * parts)
    g, mean = tiles.for_queries(g), tiles.for_queries(mean)
    greatest, v = tiles.for_queries(greatest, math.inf), tiles.for_keys(v)

    def of_part(*head: Tensor) -> list[Tensor]:
        *heads, part = head

        def of_keys(so_far: list[Tensor], _: list[Tensor], turn: Tensor) -> _Step:
            column = turn * parts + part  # Under a causal mask, parts then have equal work.

            def add_queries(sums: list[Tensor], _: list[Tensor], row: Tensor) -> _Step:
                tile = _Tile(tiles, heads, row, column)
                own, (own_g, own_mean, top) = tile.scores, map(tile.of_queries, (g, mean, greatest))
                weights = (own.unmasked - top).exp()
                if (allowed := own.allowed) is not None:
                    weights = where(allowed, weights, 0)
                _of_scores, of_products, used = own.pull_back(
                    weights, tile.kept, own_g, own_mean, tile.of_keys(v)
                )
                new = [
                    sums[0] + of_products.transpose(0, 1) @ own.q,
                    sums[1] + used.transpose(0, 1) @ own_g,
                    so_far[0][row] + of_products @ own.k,
                ]
                new = tile.if_seen(new, [*sums, so_far[0][row]])
                return new[:2], new[2:]

            zeros = [full((tiles.size, each), 0, dtype) for each in (width, v.shape[-1])]
            sums, stacks = scan_with_carries(add_queries, zeros, length=tiles.rows)
            return stacks, sums

        zeros = full((tiles.rows, tiles.size, width), 0, dtype)
        lasts, stacks = scan_with_carries(of_keys, [zeros], length=turns)
        return [*lasts, *stacks]

    def of_all_keys(x: Tensor) -> Tensor:
        return x.sum(2, keepdim=True).transpose(3, 4).flatten(3, 5).slice(3, 0, tiles.keys)

    of_q, of_k, of_v = _for_each([*scores.q.shape[:3], parts], of_part)
    of_q = of_q.sum(3).flatten(3, 4).slice(3, 0, tiles.queries) * scores.scale
    return of_q, of_all_keys(of_k), of_all_keys(of_v)


@dataclass(frozen=True, slots=True)
class _Tiles:
    """The scores of all heads, cut into `rows` by `columns` tiles. Only a `key` drops weights."""

    scores: Scores
    key: Tensor | None
    dropout: float
    size: int
    rows: Size
    columns: Size

    @staticmethod
    def of(scores: Scores, key: Tensor | None, dropout: float) -> _Tiles:
        queries, keys = scores.q.shape[3], scores.k.shape[3]
        shorter = min(dims.typical(queries), dims.typical(keys))
        seen = min(shorter, 2 * scores.window or shorter)
        wanted = seen // _TILES_ACROSS if scores.causal or scores.window else seen // 4
        size = min(max(wanted // SMALL_TILE, 1) * SMALL_TILE, TILE)
        counts = dims.ceil_div(queries, size), dims.ceil_div(keys, size)
        return _Tiles(scores, key, dropout, size, *counts)

    @property
    def queries(self) -> Size:
        return self.scores.q.shape[3]

    @property
    def keys(self) -> Size:
        return self.scores.k.shape[3]

    def for_queries(self, x: Tensor, padding: float = 0) -> Tensor:
        return _staged(x, self.rows * self.size, padding)

    def for_keys(self, x: Tensor) -> Tensor:
        return _staged(x, self.columns * self.size, 0)

    def for_pairs(self, x: Tensor) -> Tensor:
        """A bias or mask, padded to whole tiles."""
        x = unbroadcast(x)
        for axis, length in (3, self.rows * self.size), (4, self.columns * self.size):
            x = x if x.shape[axis] == 1 else x.pad({axis: (0, length - x.shape[axis])})
        return x

    def allowing_any(self, mask: Tensor) -> Tensor:
        """For each tile, whether `mask` holds anywhere in it."""
        table = self.for_pairs(mask).cast(DType.I32)
        for axis in (4, 3):
            if table.shape[axis] != 1:
                table = table.unflatten(axis, (-1, self.size)).max(axis + 1)
        return table > 0


@dataclass(frozen=True, slots=True)
class _Tile:
    """One tile of one head."""

    tiles: _Tiles
    heads: Sequence[Tensor]
    row: Tensor
    column: Tensor

    @property
    def first_query(self) -> Tensor:
        return self.row * self.tiles.size

    @property
    def first_key(self) -> Tensor:
        return self.column * self.tiles.size

    @property
    def lead(self) -> Tensor:
        """The position of its first query among its keys."""
        return self.first_query - self.first_key + self.tiles.scores.first

    def of_queries(self, x: Tensor) -> Tensor:
        return _of_head(x, self.heads).slice(0, self.first_query, self.tiles.size)

    def of_keys(self, x: Tensor) -> Tensor:
        return _of_head(x, self.heads).slice(0, self.first_key, self.tiles.size)

    def of_pairs(self, x: Tensor | None) -> Tensor | None:
        if x is None:
            return None
        tiles = self.tiles
        part = _of_head(tiles.for_pairs(x), self.heads)
        for axis, first in enumerate((self.first_query, self.first_key)):
            part = part if part.shape[axis] == 1 else part.slice(axis, first, tiles.size)
        return part

    @property
    def scores(self) -> Scores:
        """Its queries are scaled already."""
        tiles, whole = self.tiles, self.tiles.scores
        mask = self.of_pairs(whole.mask)
        if tiles.columns * tiles.size != tiles.keys and not whole.causal:
            is_real = arange(tiles.size) + self.first_key < tiles.keys
            mask = is_real if mask is None else mask & is_real
        return replace(
            whole,
            q=self.of_queries(tiles.for_queries(whole.q * whole.scale)),
            k=self.of_keys(tiles.for_keys(whole.k)),
            bias=self.of_pairs(whole.bias),
            mask=mask,
            first=self.lead,
            scale=1,
        )

    @property
    def kept(self) -> Tensor | None:
        """Its part of what `dropout` would multiply all the weights by."""
        tiles = self.tiles
        if tiles.key is None or not tiles.dropout:
            return None
        (batch, group, member), (_, groups, members) = self.heads, tiles.scores.q.shape[:3]
        head = ((batch * groups + group) * members + member).expand(tiles.size)
        queries = head * tiles.queries + (arange(tiles.size) + self.first_query)
        positions = (queries * tiles.keys).unsqueeze(1) + (arange(tiles.size) + self.first_key)
        kept = random_mask_at(tiles.key, positions, 1 - tiles.dropout)
        return dropout_factors(kept, tiles.scores.q.dtype, tiles.dropout)

    def if_seen(self, values: Sequence[Tensor], otherwise: Sequence[Tensor]) -> list[Tensor]:
        """`values`, unless none of its queries may see any of its keys."""
        tiles, whole, behind = self.tiles, self.tiles.scores, self.lead
        conditions = []
        if whole.causal or whole.window:
            conditions.append(behind + (tiles.size - 1) > (-1 if whole.causal else -whole.window))
        if whole.window:
            conditions.append(behind - (tiles.size - 1) < whole.window)
        if whole.mask is not None:
            place = [*self.heads, self.row, self.column]
            conditions.append(_of_head(tiles.allowing_any(whole.mask), place))
        if not conditions:
            return list(values)
        is_seen = functools.reduce(operator.and_, conditions)
        return [where(is_seen, *pair) for pair in zip(values, otherwise, strict=True)]


def unbroadcast(x: Tensor) -> Tensor:
    """`x` with one entry along each axis that only repeats it."""
    node = x.node
    while node.op is Op.RESHAPE:
        node = node.operands[0]
    if node.op is not Op.EXPAND or node.shape[-2:] != x.shape[-2:] or len(node.shape) < 2:
        return x
    source = node.operands[0].shape or (1, 1)
    for axis in (-2, -1):
        x = x.slice(axis, 0, 1) if source[axis] == 1 else x
    return x


def _staged(x: Tensor, length: Size, padding: float) -> Tensor:
    """Its rows are read often, so each head's are copied together.

    A spare row makes sure of the copy. A projection would store its result with the heads
    interleaved, and one head's rows would then crowd into a few sets of each cache.
    """
    return Tensor(build.stage(x.pad({3: (0, length + 1 - x.shape[3])}, padding).node))


def _of_head(x: Tensor, position: Sequence[Tensor]) -> Tensor:
    """Index the leading axes, along which `x` may broadcast."""
    for each in position:
        x = x.squeeze(0) if x.shape[0] == 1 else x[each]
    return x


def _for_each(lengths: Sequence[Size], body: Callable[..., list[Tensor]]) -> list[Tensor]:
    """The results of `body` at each position in a box, stacked.

    Axes of one point come back last. Between two scans they would hide that those are one nest.
    """

    def stacked(position: list[Tensor]) -> list[Tensor]:
        if len(position) == len(lengths):
            return body(*position)
        if (length := lengths[len(position)]) == 1:
            return stacked([*position, full((), 0, DType.I64)])

        def step(_: list[Tensor], __: list[Tensor], number: Tensor) -> _Step:
            return [], stacked([*position, number])

        return scan(step, [], length=length)

    scans = sum(length != 1 for length in lengths)
    return [each.reshape(*lengths, *each.shape[scans:]) for each in stacked([])]
