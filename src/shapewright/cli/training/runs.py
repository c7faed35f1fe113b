"""A run from its start, or its checkpoint, to its last epoch."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from shapewright.cli.training import checkpoints, console, reports
from shapewright.cli.training.checkpoints import Checkpoint, Position
from shapewright.cli.training.folders import Folder
from shapewright.cli.training.learning import Learner
from shapewright.cli.training.ranks import Ranks
from shapewright.cli.training.settings import Schedule, Settings
from shapewright.data.dataset import Dataset, digest_of
from shapewright.diagnostics import ShapewrightError, counted, listed
from shapewright.plan import Plan


@dataclass
class Run:
    plan: Plan
    dataset: Dataset
    settings: Settings
    learner: Learner
    ranks: Ranks
    folder: Folder
    has_weights: bool
    position: Position = field(default_factory=Position)

    def __post_init__(self) -> None:
        self._identity = self._identify()
        self._saved_at = time.monotonic()
        self._saved_step = 0

    def resume(self) -> None:
        """Go on from the folder's checkpoint, which rank 0 hands to the others, if it has one."""
        path = self.folder.checkpoint
        is_there = self.ranks.rank == 0 and path in self.folder.files()
        saved = self.ranks.from_first(checkpoints.read(path) if is_there else None)
        if saved is None:
            self._say(f"note: {self.folder.path} has no checkpoint, so the run starts afresh")
            return
        if changes := checkpoints.differences(saved.identity, self._identity):
            raise ShapewrightError(
                "E_RESUME",
                f"cannot resume {self.folder.path}, because of a change in {listed(changes)}",
                fix="repeat the first command, or start another run from this one's weights: "
                f"--weights {self.folder.model} -o FOLDER",
            )
        self.position = saved.position
        if self._step > self.learner.steps:
            message = f"{self.folder.path} is past {counted(self.settings.epochs, 'epoch')} already"
            raise ShapewrightError("E_RESUME", message, fix="raise --epochs")
        self.learner.trainer.restore(saved.snapshot)
        self._say(f"Resuming after step {self._step:,} of {self.learner.steps:,}")

    def train(self, checkpoint_seconds: float, patience: int | None) -> int | None:
        """Returns the number of the signal that stopped the run, if one did.

        It ends early once `patience` epochs have passed since the best.
        """
        epochs, learner = self.settings.epochs, self.learner
        with (
            contextlib.closing(learner),
            console.stop_requests() as signals,
            console.progress_bar(learner.steps, is_shown=self.ranks.rank == 0) as show,
        ):
            self._save()  # A kill may have left the other files behind the checkpoint.
            if self.ranks.rank == 0:
                self.folder.save_companions()
            while self.position.epoch < epochs:
                best = self.position.best_epoch
                if patience and best and self.position.epoch - best >= patience:
                    self._say(f"Stopped early: val_loss has not fallen since epoch {best}")
                    break
                if self.ranks.any(bool(signals)):
                    self._save()
                    self._say(f"Stopped after step {self._step:,}. Add --resume to continue.")
                    return int(signals[0]) if signals else 0
                loss = self._learn()
                show(self._step, loss)
                if self.position.batch == learner.batches:
                    self._finish_epoch()
                    self._save()
                elif time.monotonic() - self._saved_at >= checkpoint_seconds:
                    self._save()
        return None

    @property
    def _step(self) -> int:
        return self.position.epoch * self.learner.batches + self.position.batch

    def _learn(self) -> float:
        position = self.position
        loss, weight = self.learner.step(position.epoch, position.batch)
        position.batch += 1
        if not math.isfinite(loss):
            raise self._diverged(f"the loss is {loss}")
        position.loss_sum += loss * weight
        position.weight_sum += weight
        return loss

    def _finish_epoch(self) -> None:
        position = self.position
        scores = self.ranks.from_first(self.learner.validate() if self.ranks.rank == 0 else {})
        if not all(map(math.isfinite, scores.values())):
            raise self._diverged(f"the validation loss is {scores['val_loss']}")
        metrics = {
            "epoch": position.epoch + 1,
            "step": self._step,
            "lr": self.learner.trainer.lr,
            "loss": position.loss_sum / max(position.weight_sum, 1),
            **scores,
        }
        self.position = Position([*position.history, metrics])
        self._say(reports.line(metrics, self.settings.epochs))

    def _save(self) -> None:
        if self.ranks.rank == 0:
            snapshot = self.learner.trainer.snapshot()
            if not all(np.isfinite(array).all() for array in snapshot.values()):
                raise self._diverged("the weights or the optimiser's state are not finite")
            checkpoint = Checkpoint(self._identity, self.position, snapshot)
            state = self.learner.trainer.state_dict() if self.settings.lora else snapshot
            self.folder.save(checkpoint, self.plan, state, self.dataset.preparation)
        self._saved_at, self._saved_step = time.monotonic(), self._step

    def _diverged(self, problem: str) -> ShapewrightError:
        kept = f"{self.folder.path} keeps the checkpoint of step {self._saved_step:,}"
        start = f"--weights {self.folder.model} -o FOLDER" if self._saved_step else "--overwrite"
        return ShapewrightError(
            "E_DIVERGED",
            f"{problem} at step {self._step:,}" + (f"; {kept}" if self._step else ""),
            fix=f"lower --lr or add --clip-norm, and start again with {start}",
        )

    def _identify(self) -> dict[str, Any]:
        """What decides the result. Every rank must agree on it."""
        state = self.learner.trainer.state_dict() if self.has_weights else None
        identity = {
            "network": self.plan.semantic_digest,
            "data": self.dataset.digest,
            "weights": state and digest_of(state.values()),
            "ranks": self.ranks.count,
            **asdict(self.settings),
            "loss": self.dataset.loss,
        }
        if changes := checkpoints.differences(self.ranks.from_first(identity), identity):
            message = f"ranks 0 and {self.ranks.rank} differ in {listed(changes)}"
            raise ShapewrightError(
                "E_ARGUMENT", message, fix="give each the same files and options"
            )
        if self.settings.schedule == Schedule.CONSTANT:
            identity["epochs"] = None  # More epochs leave the earlier ones as they were.
        return identity

    def _say(self, text: str) -> None:
        if self.ranks.rank == 0:
            console.say(text)
