"""The scores of attention, and which keys count: shared by its value and its gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from shapewright.dims import Size
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, where


def by_group(per_query_head: Tensor, per_key_head: Tensor) -> Tensor:
    """A matrix product in which adjacent query heads share a key head."""
    groups = per_key_head.shape[1]
    if groups == per_query_head.shape[1]:
        return per_query_head @ per_key_head
    return (per_query_head.unflatten(1, (groups, -1)) @ per_key_head.unsqueeze(2)).flatten(1, 2)


@dataclass(frozen=True, slots=True)
class Scores:
    """How some queries match some keys. `first` is the first query's position among those keys."""

    q: Tensor
    k: Tensor
    bias: Tensor | None
    mask: Tensor | None
    first: Tensor | Size
    scale: float
    causal: bool
    window: int
    softcap: float

    @property
    def squashed(self) -> Tensor:
        """The scaled products; with `softcap`, as shares of the cap."""
        products = by_group(self.q * self.scale, self.k.transpose(2, 3))
        return (products / self.softcap).tanh() if self.softcap else products

    @property
    def unmasked(self) -> Tensor:
        scores = self.squashed * self.softcap if self.softcap else self.squashed
        return scores if self.bias is None else scores + self.bias.expand(scores.shape)

    @property
    def allowed(self) -> Tensor | None:
        """Which keys each query may see, or None for all."""
        queries = arange(self.q.shape[2])
        behind = (queries if self.first == 0 else queries + self.first).unsqueeze(1)
        behind -= arange(self.k.shape[2])
        conditions = [] if self.mask is None else [self.mask]
        if self.causal or self.window:
            conditions.append(behind > (-1 if self.causal else -self.window))
        if self.window:
            conditions.append(behind < self.window)
        allowed = None
        for condition in conditions:
            allowed = condition if allowed is None else allowed & condition
        return allowed

    @property
    def sees_any(self) -> Tensor | None:
        """Which queries may see a key, or None for all."""
        if self.mask is None or (allowed := self.allowed) is None:
            return None
        return allowed.cast(DType.I32).max(-1, keepdim=True) > 0

    @property
    def masked(self) -> Tensor:
        """What the softmax takes. A query with no key takes them all, so that nothing is NaN."""
        scores, allowed, sees_any = self.unmasked, self.allowed, self.sees_any
        if allowed is None:
            return scores
        if sees_any is not None:
            allowed |= ~sees_any
        return where(allowed.expand(scores.shape), scores, -math.inf)

    def of_queries(self, start: Tensor, count: int) -> Scores:
        """The scores of `count` queries from `start` on."""
        bias, mask = (_pair_block(each, -2, start, count) for each in (self.bias, self.mask))
        q = block(self.q, 2, start, count)
        return replace(self, q=q, bias=bias, mask=mask, first=start + self.first)

    def of_keys(self, start: Tensor, count: int) -> Scores:
        """The scores of `count` keys from `start` on."""
        bias, mask = (_pair_block(each, -1, start, count) for each in (self.bias, self.mask))
        k = block(self.k, 2, start, count)
        return replace(self, k=k, bias=bias, mask=mask, first=self.first - start)


def block(x: Tensor, axis: int, start: Tensor, count: int) -> Tensor:
    """`count` entries of an axis from `start`, a multiple of `count`. Past the end are zeros."""
    return x.pad({axis: (0, -x.shape[axis] % count)}).slice(axis, start, count)


def _pair_block(x: Tensor | None, axis: int, start: Tensor, count: int) -> Tensor | None:
    """The same of a bias or mask, unless it is broadcast along that axis."""
    if x is None or x.rank < -axis or x.shape[axis] == 1:
        return x
    return block(x, axis, start, count)
