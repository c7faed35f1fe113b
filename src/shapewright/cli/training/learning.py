"""Steps and evaluations of one rank's trainer, on the batches that a run's position names."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapewright.cli.training.ranks import Ranks
from shapewright.cli.training.settings import Loss, Optimizer, Settings
from shapewright.data.dataset import Dataset, Examples, shuffled
from shapewright.data.targets import IGNORED_CLASS, class_axis
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.native.training import SGD, Adam, AdamW, Trainer
from shapewright.plan import Plan
from shapewright.runtime import available_cores

_OPTIMIZERS: dict[str, Any] = {Optimizer.ADAMW: AdamW, Optimizer.ADAM: Adam, Optimizer.SGD: SGD}


class Learner:
    """A batch has `batch_size` examples a rank, so two ranks act as one with twice that."""

    def __init__(
        self,
        plan: Plan,
        dataset: Dataset,
        settings: Settings,
        ranks: Ranks,
        weights: str | None,
        threads: int | None,
    ) -> None:
        self._dataset, self._settings, self._ranks = dataset, settings, ranks
        self._batch_size = settings.batch_size * ranks.count
        self._batch_fraction = 1.0
        self._order = (-1, np.empty(0, np.int64))
        whole, rest = divmod(len(dataset.training), self._batch_size)
        # Batch statistics need two examples on every rank, which a last batch may not have.
        has_statistics = not all(entry.is_parameter for entry in plan.state.values())
        is_too_short = whole > 0 and has_statistics and rest < 2 * ranks.count
        self.batches = whole + (rest > 0 and not is_too_short)
        self.steps = self.batches * settings.epochs

        stated = {"momentum": settings.momentum, "weight_decay": settings.weight_decay}
        options = {name: value for name, value in stated.items() if value is not None}
        self.trainer = Trainer(
            plan,
            loss=dataset.loss,
            optimizer=_OPTIMIZERS[settings.optimizer](lr=settings.lr, **options),
            weights=weights,
            threads=threads or max(1, available_cores() // ranks.count_here),
            seed=settings.seed,
            clip_norm=settings.clip_norm,
            ignore_index=IGNORED_CLASS,
            label_smoothing=settings.label_smoothing,
            numerics=settings.numerics,
            reduce_gradients=self._average if ranks.count > 1 else None,
            rank=ranks.rank,
        )
        if not any(entry.trainable for entry in plan.state.values()):
            raise ShapewrightError("E_TRAINABILITY", "the network has no parameter to train")

    def step(self, epoch: int, batch: int) -> tuple[float, int]:
        """Learn from a batch. Returns its mean loss, and how many terms that is the mean of."""
        examples = self._dataset.training
        if self._order[0] != epoch:
            self._order = epoch, shuffled(len(examples), self._settings.seed, epoch + 1)
        positions = self._order[1][batch * self._batch_size :][: self._batch_size]
        terms = self._terms(examples, positions)
        if not terms.any():
            return 0.0, 0
        own = slice(self._ranks.rank, None, self._ranks.count)
        self._batch_fraction = float(terms[own].sum() / terms.sum())
        # A rank with nothing to learn from still takes the step, to keep up with the others.
        inputs, target = examples.batch(positions[own] if self._batch_fraction else positions)
        self.trainer.lr = self._settings.rate(epoch * self.batches + batch, self.steps)
        return self.trainer.step(tuple(inputs), target), int(terms.sum())

    def validate(self) -> dict[str, float]:
        """The mean loss on the held-out examples, and their accuracy or mean absolute error."""
        examples, size = self._dataset.validation, self._settings.batch_size
        sums: dict[str, float] = {}
        total = 0
        for start in range(0, len(examples), size):
            positions = np.arange(start, min(start + size, len(examples)))
            if terms := int(self._terms(examples, positions).sum()):
                inputs, target = examples.batch(positions)
                loss, output = self.trainer.evaluate(tuple(inputs), target)
                for name, mean in {"val_loss": loss, **self._scores(output, target)}.items():
                    sums[name] = sums.get(name, 0.0) + mean * terms
                total += terms
        return {name: value / total for name, value in sums.items()}

    def _scores(self, output: Array, target: Array | None) -> dict[str, float]:
        if target is None:
            return {}
        if self._dataset.loss == Loss.CROSS_ENTROPY:
            is_right = output.argmax(class_axis(output.ndim)) == target
            return {"val_accuracy": float(is_right[target != IGNORED_CLASS].mean())}
        if self._dataset.loss == Loss.BINARY_CROSS_ENTROPY:
            return {"val_accuracy": float(((output > 0) == (target > 0.5)).mean())}
        quantity = self._dataset.preparation.target
        error = float(np.abs(output.astype(np.float64) - target).mean())
        return {"val_mae": error * (quantity.std if quantity else 1)}

    def _terms(self, examples: Examples, positions: Array) -> Array:
        """How much each example counts in a mean loss."""
        if self._dataset.loss != Loss.CROSS_ENTROPY or examples.target is None:
            return np.ones(len(positions), np.int64)
        is_counted = examples.target[examples.rows[positions]] != IGNORED_CLASS
        counts: Array = is_counted.reshape(len(positions), -1).sum(1)
        return counts

    def _average(self, values: Array) -> None:
        values *= self._batch_fraction
        self._ranks.add(values)
