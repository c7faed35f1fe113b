"""The options that decide a run's result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum


class Loss(StrEnum):
    CROSS_ENTROPY = "cross_entropy"
    BINARY_CROSS_ENTROPY = "binary_cross_entropy"
    MSE = "mse"
    L1 = "l1"
    MEAN = "mean"


class Optimizer(StrEnum):
    ADAMW = "adamw"
    ADAM = "adam"
    SGD = "sgd"


class Schedule(StrEnum):
    CONSTANT = "constant"
    COSINE = "cosine"


@dataclass(frozen=True)
class Settings:
    """Each field is named after its option. None leaves the choice to the data or the optimiser."""

    loss: str | None
    optimizer: str
    lr: float
    momentum: float | None
    weight_decay: float | None
    schedule: str
    warmup: int
    clip_norm: float | None
    label_smoothing: float
    epochs: int
    batch_size: int
    validation: float | None
    seed: int
    numerics: str
    # These are None when unused, as they are in the checkpoints from before they existed.
    impute: bool | None
    date_format: str | None
    augment: list[str] | None
    fresh: list[str] | None
    freeze: list[str] | None
    lora: list[str] | None
    lora_rank: int | None
    lora_alpha: float | None

    def rate(self, step: int, steps: int) -> float:
        """The learning rate of a step, counted from 0, in a run of `steps`."""
        if step < self.warmup:
            return self.lr * (step + 1) / self.warmup
        if self.schedule == Schedule.CONSTANT:
            return self.lr
        return self.lr * (1 + math.cos(math.pi * (step - self.warmup) / (steps - self.warmup))) / 2
