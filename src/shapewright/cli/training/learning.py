"""Steps and evaluations of one rank's trainer, on the batches that a run's position names."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shapewright.cli.training.ranks import Ranks
from shapewright.cli.training.settings import Loss, Optimizer, Settings
from shapewright.data.augmentation import augmented
from shapewright.data.dataset import Dataset, Examples, shuffled
from shapewright.data.streams import Stream, prefetched
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.native.training import SGD, Adam, AdamW, LoRA, Trainer
from shapewright.plan import Plan
from shapewright.runtime import available_cores
from shapewright.tensor.losses import IGNORE_INDEX, class_axis

_OPTIMIZERS: dict[str, Any] = {Optimizer.ADAMW: AdamW, Optimizer.ADAM: Adam, Optimizer.SGD: SGD}


class Batch(NamedTuple):
    """`terms` is how many the mean loss has over all ranks, and `share` this rank's fraction."""

    inputs: tuple[Array, ...]
    target: Array | None
    terms: int
    share: float = 1.0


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
        self._coming: Generator[Batch, None, None] | None = None
        whole, rest = divmod(len(dataset.training), self._batch_size)
        # Batch statistics need two examples on every rank, which a last batch may not have.
        has_statistics = not all(entry.is_parameter for entry in plan.state.values())
        is_too_short = whole > 0 and has_statistics and rest < 2 * ranks.count
        self.batches = whole + (rest > 0 and not is_too_short)
        self.steps = self.batches * settings.epochs

        stated = {"momentum": settings.momentum, "weight_decay": settings.weight_decay}
        options = {name: value for name, value in stated.items() if value is not None}
        threads = threads or max(1, available_cores() // ranks.count_here)
        self._readers = max(1, threads // 2)
        lora = None
        if settings.lora:
            lora = LoRA(settings.lora_rank or LoRA.rank, settings.lora, settings.lora_alpha)
        self.trainer = Trainer(
            plan,
            loss=dataset.loss,
            optimizer=_OPTIMIZERS[settings.optimizer](lr=settings.lr, **options),
            weights=weights,
            threads=threads,
            seed=settings.seed,
            clip_norm=settings.clip_norm,
            label_smoothing=settings.label_smoothing,
            numerics=settings.numerics,
            reduce_gradients=self._average if ranks.count > 1 else None,
            rank=ranks.rank,
            fresh=settings.fresh or (),
            freeze=settings.freeze or (),
            lora=lora,
        )
        if not self.trainer.trainable_count:
            raise ShapewrightError("E_TRAINABILITY", "the network has no parameter to train")

    def step(self, epoch: int, batch: int) -> tuple[float, int]:
        """Learn from a batch, which follows that of any earlier call.

        Returns its mean loss, and how many terms that is the mean of.
        """
        if self._coming is None:
            places = self._places_from(epoch, batch)
            self._coming = self._loaded(self._dataset.training, self._for_training, places)
        inputs, target, terms, self._batch_fraction = next(self._coming)
        if not terms:
            return 0.0, 0
        self.trainer.lr = self._settings.rate(epoch * self.batches + batch, self.steps)
        return self.trainer.step(inputs, target), terms

    def validate(self) -> dict[str, float]:
        """The mean loss on the held-out examples, and their accuracy or mean absolute error."""
        examples, size = self._dataset.validation, self._settings.batch_size

        def load(start: int) -> Batch:
            inputs, target = examples.batch(np.arange(start, min(start + size, len(examples))))
            return Batch(tuple(inputs), target, int(self._terms(target, len(inputs[0])).sum()))

        sums: dict[str, float] = {}
        total = 0
        for inputs, target, terms, _ in self._loaded(examples, load, range(0, len(examples), size)):
            if terms:
                loss, output = self.trainer.evaluate(inputs, target)
                for name, mean in {"val_loss": loss, **self._scores(output, target)}.items():
                    sums[name] = sums.get(name, 0.0) + mean * terms
                total += terms
        return {name: value / total for name, value in sums.items()}

    def close(self) -> None:
        """Stop reading ahead."""
        if self._coming is not None:
            self._coming.close()

    def _loaded(
        self, examples: Examples, load: Callable[[Any], Batch], places: Iterable[Any]
    ) -> Generator[Batch, None, None]:
        """Batches that take work to make are made beside the step."""
        if examples.recipe or any(isinstance(each, Stream) for each in examples.inputs):
            return prefetched(load, places, self._readers)
        return (load(place) for place in places)

    def _places_from(self, first_epoch: int, first_batch: int) -> Iterator[tuple[int, Array]]:
        """The epoch and the examples' positions of each batch to the run's end."""
        for epoch in range(first_epoch, self._settings.epochs):
            order = shuffled(len(self._dataset.training), self._settings.seed, epoch + 1)
            for batch in range(first_batch if epoch == first_epoch else 0, self.batches):
                yield epoch, order[batch * self._batch_size :][: self._batch_size]

    def _for_training(self, place: tuple[int, Array]) -> Batch:
        (epoch, positions), examples, kinds = place, self._dataset.training, self._settings.augment

        def vary(pixels: Array, row: int) -> Array:
            return augmented(pixels, kinds or (), (self._settings.seed, epoch, row))

        target = None if examples.target is None else examples.target[examples.rows[positions]]
        terms = self._terms(target, len(positions))
        own = slice(self._ranks.rank, None, self._ranks.count)
        share = float(terms[own].sum() / max(terms.sum(), 1))
        # A rank with nothing to learn from still takes the step, to keep up with the others.
        own = own if share else slice(None)
        inputs = examples.inputs_at(positions[own], vary if kinds else None)
        own_target = None if target is None else target[own]
        return Batch(tuple(inputs), own_target, int(terms.sum()), share)

    def _scores(self, output: Array, target: Array | None) -> dict[str, float]:
        if target is None:
            return {}
        if self._dataset.loss == Loss.CROSS_ENTROPY:
            is_right = output.argmax(class_axis(output.ndim)) == target
            return {"val_accuracy": float(is_right[target != IGNORE_INDEX].mean())}
        if self._dataset.loss == Loss.BINARY_CROSS_ENTROPY:
            return {"val_accuracy": float(((output > 0) == (target > 0.5)).mean())}
        quantity = self._dataset.preparation.target
        error = float(np.abs(output.astype(np.float64) - target).mean())
        return {"val_mae": error * (quantity.std if quantity else 1)}

    def _terms(self, target: Array | None, count: int) -> Array:
        """How much each of `count` examples counts in a mean loss."""
        if self._dataset.loss != Loss.CROSS_ENTROPY or target is None:
            return np.ones(count, np.int64)
        counts: Array = (target != IGNORE_INDEX).reshape(count, -1).sum(1)
        return counts

    def _average(self, values: Array) -> None:
        values *= self._batch_fraction
        self._ranks.add(values)
