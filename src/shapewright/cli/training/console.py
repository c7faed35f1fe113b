"""What a run shows while it lasts, and how it is asked to stop."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from shapewright.data.columns import Category, Column, Date
from shapewright.data.dataset import Dataset
from shapewright.data.names import shown
from shapewright.diagnostics import counted
from shapewright.native.training import Trainer
from shapewright.plan import Plan, format_shape


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def introduce(plan: Plan, dataset: Dataset, trainer: Trainer) -> None:
    """Show every choice that was made from the data, so that a wrong one is seen."""
    prepared = dataset.preparation
    for note in dataset.notes:
        say(f"note: {note}")
    inputs = ", ".join(format_shape(port.shape) for port in plan.inputs.values())
    count = counted(plan.parameter_count, "parameter")
    say(f"Network: {inputs} -> {format_shape(plan.output_shape)}, {count}")
    if (some := trainer.trainable_count) != (every := trainer.parameter_count):
        say(f"Trainable: {some:,} of {every:,} parameters ({100 * some / every:.3g}%)")
    say(f"Examples: {len(dataset.training):,} to train on, {len(dataset.validation):,} held out")
    if names := list(map(_described, prepared.columns)):
        say(f"Columns: {shown(names)}")
    about = f", over the classes {shown(prepared.classes)}" if prepared.classes else ""
    about = f", of {prepared.target.name!r} standardised" if prepared.target else about
    say(f"Loss: {dataset.loss}{about}")


def _described(column: Column) -> str:
    if isinstance(column, Category):
        return f"{column.name} ({counted(column.width, 'value')})"
    return f"{column.name} ({column.format})" if isinstance(column, Date) else column.name


@contextlib.contextmanager
def progress_bar(steps: int, *, is_shown: bool) -> Iterator[Callable[[int, float], None]]:
    """A function to call with the steps done and the last loss. Only a terminal gets a bar."""
    if not (is_shown and sys.stderr.isatty()):
        yield lambda done, loss: None
        return
    label = TextColumn("{task.description}")
    columns = (BarColumn(), MofNCompleteColumn(), label, TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("compiling", total=steps)
        yield lambda done, loss: bar.update(task, completed=done, description=f"loss {loss:#.4g}")


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """A list that gains the number of a Ctrl-C or a SIGTERM. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
