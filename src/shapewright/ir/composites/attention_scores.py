"""The scores of attention, and which keys count: shared by its value and its gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from shapewright.dims import Size, bounds
from shapewright.ir.composites.declaration import require
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, where


def check_scores(q: Tensor, k: Tensor, *, causal: bool, window: int, softcap: float) -> None:
    """Refuse queries, keys and options that give no scores."""
    require(
        q.rank == k.rank == 4 and q.shape[0] == k.shape[0],
        f"the queries {q} and keys {k} do not fit",
    )
    first = k.shape[2] - q.shape[2]
    require(window >= 0 and softcap >= 0, "window and softcap can't be negative")
    require(not (causal or window) or bounds(first)[1] >= 0, "there are more queries than keys")


def check_values(k: Tensor, v: Tensor) -> None:
    """Refuse values that are not one for each key."""
    require(v.rank == 4 and k.shape[:3] == v.shape[:3], f"the keys {k} and values {v} do not fit")


def grouped(x: Tensor, groups: Size) -> Tensor:
    """`[B, H, T, n]` as `[B, G, H / G, T, n]`, so that the heads which share keys broadcast.

    A bias or mask may have fewer axes, or one head.
    """
    x = x.reshape(*(1,) * (4 - x.rank), *x.shape)
    return x.unflatten(1, (1, 1) if x.shape[1] == 1 else (groups, -1))


@dataclass(frozen=True, slots=True)
class Scores:
    """How some queries match some keys. `first` is the first query's position among those keys.

    Every tensor here is `grouped`, or else is a matrix: one tile of one head.
    """

    q: Tensor
    k: Tensor
    bias: Tensor | None
    mask: Tensor | None
    first: Tensor | Size
    scale: float
    causal: bool
    window: int
    softcap: float

    @staticmethod
    def of(
        q: Tensor, k: Tensor, bias: Tensor | None, mask: Tensor | None, **options: Any
    ) -> Scores:
        """For the operands of `attention`, whose queries are the last positions."""
        groups, first = k.shape[1], k.shape[2] - q.shape[2]
        bias, mask = (None if each is None else grouped(each, groups) for each in (bias, mask))
        return Scores(grouped(q, groups), grouped(k, groups), bias, mask, first, **options)

    @property
    def squashed(self) -> Tensor:
        """The scaled products; with `softcap`, as fractions of the cap."""
        products = (self.q if self.scale == 1 else self.q * self.scale) @ self.k.transpose(-2, -1)
        return (products / self.softcap).tanh() if self.softcap else products

    @property
    def unmasked(self) -> Tensor:
        scores = self.squashed * self.softcap if self.softcap else self.squashed
        return scores if self.bias is None else scores + self.bias.expand(scores.shape)

    @property
    def allowed(self) -> Tensor | None:
        """Which keys each query may see, or None for all."""
        queries = arange(self.q.shape[-2])
        behind = (queries if self.first == 0 else queries + self.first).unsqueeze(1)
        behind -= arange(self.k.shape[-2])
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
        """What the softmax takes."""
        scores, allowed = self.unmasked, self.allowed
        return scores if allowed is None else where(allowed.expand(scores.shape), scores, -math.inf)

    @property
    def greatest(self) -> Tensor:
        """Each query's greatest score, or 0 if the mask leaves it none, so that nothing is NaN."""
        greatest = self.masked.max(-1, keepdim=True).detach()
        return greatest if self.mask is None else where(greatest > -math.inf, greatest, 0)

    @property
    def unnormalised(self) -> tuple[Tensor, Tensor]:
        """The softmax, as weights and a factor for each query."""
        weights = (self.masked - self.greatest).exp()
        return weights, self.factor(weights.sum(-1, keepdim=True))

    def factor(self, total: Tensor) -> Tensor:
        """What normalises weights that add up to `total`: at least 1, or 0 if there is no key."""
        return 1 / (total if self.mask is None else where(total < 0.5, 1, total))

    def pull_back(
        self, weights: Tensor, kept: Tensor | None, g: Tensor, mean: Tensor, v: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The cotangents of the scores and of the scaled products, and the weights as `v` met them.

        `kept` is what dropout multiplied the weights by.
        """
        of_weights = g @ v.transpose(-2, -1)
        of_scores = weights * ((of_weights if kept is None else of_weights * kept) - mean)
        of_products = of_scores * (1 - self.squashed**2) if self.softcap else of_scores
        return of_scores, of_products, weights if kept is None else weights * kept
