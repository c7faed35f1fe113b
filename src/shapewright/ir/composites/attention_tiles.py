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
from shapewright.ir.composites.activations import dropout_factors
from shapewright.ir.composites.attention_scores import Scores
from shapewright.ir.composites.randomness import random_mask_at
from shapewright.ir.nodes import DType, Op
from shapewright.ir.tensor import Tensor, arange, full, maximum, scan, scan_with_carries, where

TILE = 256
"""The most queries, and keys, in a tile. Its scores and their cotangents then fit in L2."""
SMALL_TILE = 64
"""The fewest: whole strips on every target. It pads least where a call gives the length."""
GRADIENT_TASKS = 16
"""Fewer heads than this divide their keys, for threads to share."""
_TILES_ACROSS = 12  # Half of each tile on a mask's edge is wasted, so the edge should be thin.
_LOWEST = -3.4028234663852886e38  # A maximum that starts at -inf would make NaN of masked scores.

_Step = tuple[list[Tensor], list[Tensor]]


@dataclass(frozen=True, slots=True)
class Tiles:
    """The scores of all heads, and how they are cut up. Without a `key` nothing is dropped."""

    scores: Scores
    key: Tensor | None
    dropout: float

    @property
    def size(self) -> int:
        scores = self.scores
        shorter = min(dims.typical(self.queries), dims.typical(self.keys))
        if not isinstance(self.queries * self.keys, int):
            return SMALL_TILE
        seen = min(shorter, 2 * scores.window or shorter)
        wanted = seen // _TILES_ACROSS if scores.causal or scores.window else seen // 4
        return min(max(wanted // SMALL_TILE, 1) * SMALL_TILE, TILE)

    @property
    def queries(self) -> Size:
        return self.scores.q.shape[3]

    @property
    def keys(self) -> Size:
        return self.scores.k.shape[3]

    def attend(self, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each query: its result, its greatest score and the factor of its weights."""
        size, dtype = self.size, v.dtype
        rows, columns = (dims.ceil_div(each, size) for each in (self.queries, self.keys))
        v = self._padded(v, columns)

        def of_queries(*head: Tensor) -> list[Tensor]:
            *heads, row = head

            def add_keys(sums: list[Tensor], _: list[Tensor], column: Tensor) -> _Step:
                values, greatest, total = sums
                scores = self._tile(heads, row, column, columns).masked
                raised = maximum(greatest, scores.max(-1, keepdim=True))
                weights, decay = (scores - raised).exp(), (greatest - raised).exp()
                total = total * decay + weights.sum(-1, keepdim=True)
                if (kept := self._kept(heads, row, column)) is not None:
                    weights *= kept
                values = values * decay + weights @ self._rows(v, heads, column)
                return self._if_seen(heads, row, column, [values, raised, total], sums), []

            starts = (v.shape[-1], 0.0), (1, _LOWEST), (1, 0.0)
            sums = [full((size, width), start, dtype) for width, start in starts]
            (values, greatest, total), _ = scan_with_carries(add_keys, sums, length=columns)
            factor = self.scores.factor(total)
            return [values * factor, greatest, factor]

        found = _for_each([*self.scores.q.shape[:3], rows], of_queries)
        result, greatest, factor = (each.flatten(3, 4).slice(3, 0, self.queries) for each in found)
        return result, greatest, factor

    def cotangents(
        self, g: Tensor, mean: Tensor, greatest: Tensor, v: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Those of the queries, keys and values. `g` and `mean` hold the softmax's factor."""
        size, dtype, scores = self.size, v.dtype, self.scores
        rows, columns = (dims.ceil_div(each, size) for each in (self.queries, self.keys))
        parts = dims.ceil_div(GRADIENT_TASKS, dims.typical(dims.product(scores.q.shape[:3])))
        turns = dims.ceil_div(columns, parts)
        g, mean = self._padded(g, rows), self._padded(mean, rows)
        greatest, v = self._padded(greatest, rows, math.inf), self._padded(v, turns * parts)
        width = scores.q.shape[-1]

        def of_part(*head: Tensor) -> list[Tensor]:
            *heads, part = head

            def of_keys(so_far: list[Tensor], _: list[Tensor], turn: Tensor) -> _Step:
                column = turn * parts + part  # Under a causal mask, parts then have equal work.

                def add_queries(sums: list[Tensor], _: list[Tensor], row: Tensor) -> _Step:
                    tile = self._tile(heads, row, column, turns * parts)
                    own_g, own_mean, top = (self._rows(x, heads, row) for x in (g, mean, greatest))
                    weights = (tile.unmasked - top).exp()
                    if (allowed := tile.allowed) is not None:
                        weights = where(allowed, weights, 0)
                    values, kept = self._rows(v, heads, column), self._kept(heads, row, column)
                    of_products, used = tile.pull_back(weights, kept, own_g, own_mean, values)[1:]
                    new = [
                        sums[0] + of_products.transpose(0, 1) @ tile.q,
                        sums[1] + used.transpose(0, 1) @ own_g,
                        of_products @ tile.k,
                    ]
                    new = self._if_seen(heads, row, column, new, [*sums, 0])
                    return new[:2], new[2:]

                zeros = [full((size, each), 0, dtype) for each in (width, v.shape[-1])]
                sums, stacks = scan_with_carries(add_queries, zeros, length=rows)
                return [so_far[0] + stacks[0]], sums

            zeros = full((rows, size, width), 0, dtype)
            lasts, stacks = scan_with_carries(of_keys, [zeros], length=turns)
            return [*lasts, *stacks]

        def of_all_keys(x: Tensor) -> Tensor:
            joined = x.sum(2, keepdim=True).transpose(3, 4).flatten(3, 5)
            return joined.slice(3, 0, self.keys)

        of_q, of_k, of_v = _for_each([*scores.q.shape[:3], parts], of_part)
        of_q = of_q.sum(3).flatten(3, 4).slice(3, 0, self.queries) * scores.scale
        return of_q, of_all_keys(of_k), of_all_keys(of_v)

    def _padded(self, x: Tensor, count: Size, value: float = 0) -> Tensor:
        """The rows of `count` tiles. They are read often, so each head's are copied together."""
        return Tensor(build.stage(x.pad({3: (0, count * self.size - x.shape[3])}, value).node))

    def _rows(self, x: Tensor, heads: Sequence[Tensor], number: Tensor) -> Tensor:
        return _of_head(x, heads).slice(0, number * self.size, self.size)

    def _tile(self, heads: Sequence[Tensor], row: Tensor, column: Tensor, columns: Size) -> Scores:
        """Its queries are scaled already. The keys are padded to `columns` tiles."""
        scores, size = self.scores, self.size
        rows = dims.ceil_div(self.queries, size)

        def pairs(x: Tensor | None) -> Tensor | None:
            if x is None:
                return None
            x = self._padded_pairs(x, rows, columns)
            part = _of_head(x, heads)
            for axis, number in enumerate((row, column)):
                part = part if x.shape[3 + axis] == 1 else part.slice(axis, number * size, size)
            return part

        mask = pairs(scores.mask)
        if columns * size != self.keys and not scores.causal:
            is_real = arange(size) + column * size < self.keys
            mask = is_real if mask is None else mask & is_real
        return replace(
            scores,
            q=self._rows(self._padded(scores.q * scores.scale, rows), heads, row),
            k=self._rows(self._padded(scores.k, columns), heads, column),
            bias=pairs(scores.bias),
            mask=mask,
            first=(row - column) * size + scores.first,
            scale=1,
        )

    def _padded_pairs(self, x: Tensor, rows: Size, columns: Size) -> Tensor:
        x = unbroadcast(x)
        for axis, count in (3, rows), (4, columns):
            x = x if x.shape[axis] == 1 else x.pad({axis: (0, count * self.size - x.shape[axis])})
        return x

    def _kept(self, heads: Sequence[Tensor], row: Tensor, column: Tensor) -> Tensor | None:
        """The tile's part of what `dropout` would multiply all the weights by."""
        if self.key is None or not self.dropout:
            return None
        (batch, group, member), (_, groups, members) = heads, self.scores.q.shape[:3]
        head, places = (batch * groups + group) * members + member, arange(self.size)
        queries = head.expand(self.size) * self.queries + (places + row * self.size)
        positions = (queries * self.keys).unsqueeze(1) + (places + column * self.size)
        kept = random_mask_at(self.key, positions, 1 - self.dropout)
        return dropout_factors(kept, self.scores.q.dtype, self.dropout)

    def _if_seen(
        self,
        heads: Sequence[Tensor],
        row: Tensor,
        column: Tensor,
        values: Sequence[Tensor],
        otherwise: Sequence[Tensor | float],
    ) -> list[Tensor]:
        """`values`, unless none of the tile's queries may see any of its keys."""
        scores, size = self.scores, self.size
        behind = (row - column) * size + scores.first  # for the first query and the first key
        conditions = []
        if scores.causal or scores.window:
            conditions.append(behind + (size - 1) > (-1 if scores.causal else -scores.window))
        if scores.window:
            conditions.append(behind - (size - 1) < scores.window)
        if scores.mask is not None:
            conditions.append(self._allows_any(scores.mask, heads, row, column))
        if not conditions:
            return list(values)
        is_seen = functools.reduce(operator.and_, conditions)
        return [where(is_seen, *pair) for pair in zip(values, otherwise, strict=True)]

    def _allows_any(
        self, mask: Tensor, heads: Sequence[Tensor], row: Tensor, column: Tensor
    ) -> Tensor:
        counts = (dims.ceil_div(each, self.size) for each in (self.queries, self.keys))
        table = self._padded_pairs(mask, *counts).cast(DType.I32)
        for axis in (4, 3):
            if table.shape[axis] != 1:
                table = table.unflatten(axis, (-1, self.size)).max(axis + 1)
        # The gradient's last turn may have columns past the end, which need not be skipped.
        return _of_head(table > 0, [*heads, row, -maximum(-column, 1 - table.shape[4])])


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


def _of_head(x: Tensor, position: Sequence[Tensor]) -> Tensor:
    """Index the leading axes, along which `x` may broadcast."""
    for each in position:
        x = x.squeeze(0) if x.shape[0] == 1 else x[each]
    return x


def _for_each(
    lengths: Sequence[Size], body: Callable[..., list[Tensor]], outer: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The results of `body` at each position in a box, stacked."""
    if not lengths:
        return body(*outer)
    if lengths[0] == 1:
        only = _for_each(lengths[1:], body, [*outer, full((), 0, DType.I64)])
        return [each.unsqueeze(0) for each in only]

    def step(_: list[Tensor], __: list[Tensor], position: Tensor) -> _Step:
        return [], _for_each(lengths[1:], body, [*outer, position])

    return scan(step, [], length=lengths[0])
