"""A run's folder. The checkpoint is its record, and the other files are made from that."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shapewright.cli.training import checkpoints, reports
from shapewright.cli.training.checkpoints import Checkpoint
from shapewright.data.preparation import Preparation
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.locking import locked_folder
from shapewright.diagnostics.writing import replacing
from shapewright.ir.arrays import Array
from shapewright.plan import Plan
from shapewright.weights.locations import weight_files
from shapewright.weights.saved import save_model


@dataclass(frozen=True)
class Folder:
    """`companions` are the texts of the files, by name, that the model needs beside it."""

    path: Path
    companions: Mapping[str, str] = field(default_factory=dict)

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def plot(self) -> Path:
        return self.path / "loss.svg"

    def files(self) -> list[Path]:
        """Those that exist, with the checkpoint last."""
        beside = (self.path / name for name in self.companions)
        files = (self.model, self.best, self.metrics, self.plot, *beside, self.checkpoint)
        return [file for file in files if os.path.lexists(file)]

    def refuse_if_taken(self, *, resume: bool) -> None:
        if (files := self.files()) and not (resume and self.checkpoint in files):
            go_on = "add --resume to continue it, " if self.checkpoint in files else ""
            what = "a run" if go_on else f"{files[0].name}, and no checkpoint"
            raise ShapewrightError(
                "E_RESUME",
                f"{self.path} already holds {what}",
                fix=f"{go_on}choose another folder with -o, or replace it with --overwrite",
            )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Make the folder and keep other runs out. The lock cannot outlive the process."""
        with contextlib.ExitStack() as stack:
            with self._as_file_error():
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(locked_folder(self.path))
                except BlockingIOError:
                    message = f"another process is training in {self.path}"
                    fix = "choose another with -o"
                    raise ShapewrightError("E_RESUME", message, fix=fix) from None
            yield

    def clear(self, weights: str | None) -> None:
        """Remove a run. If the next starts from its model, that stays until there is a new one."""
        start = weights and os.path.realpath(weight_files(weights)[0])
        with self._as_file_error():
            for file in self.files():
                is_start = file in (self.model, self.best) and os.path.realpath(file) == start
                if not is_start and file.name not in self.companions:
                    file.unlink()

    def save_companions(self) -> None:
        for name, text in self.companions.items():
            with replacing(self.path / name) as file:
                file.write(text.encode())

    def save(
        self,
        checkpoint: Checkpoint,
        plan: Plan,
        state: Mapping[str, Array],
        preparation: Preparation,
    ) -> None:
        position, texts = checkpoint.position, preparation.to_metadata()
        # This goes first. A later checkpoint cannot give it again, but an earlier one leads to it.
        if position.best_epoch == position.epoch and not position.batch:
            save_model(self.best, plan, state, texts)
        checkpoints.write(self.checkpoint, checkpoint)
        if position.epoch or position.batch:
            save_model(self.model, plan, state, texts)
        if position.epoch:
            for path, report in ((self.metrics, reports.table), (self.plot, reports.plot)):
                with replacing(path) as file:
                    file.write(report(position.history).encode())

    @contextlib.contextmanager
    def _as_file_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot use {self.path} as a run's folder: {error.strerror}"
            raise ShapewrightError("E_FILE", message) from None
