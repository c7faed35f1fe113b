"""The processes that train one model together: those that `torchrun` started, or this one alone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, TypeVar

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.ir.arrays import Array

Value = TypeVar("Value")


class Ranks:
    """One process. Rank 0 alone reports, validates and touches the run's folder."""

    rank = 0
    count = 1
    count_here = 1

    def from_first(self, value: Value) -> Value:
        """Rank 0's value."""
        return value

    def any(self, flag: bool) -> bool:
        """Whether any rank's flag is set."""
        return flag

    def add(self, values: Array) -> None:
        """Overwrite an array with its sum over the ranks."""


class DistributedRanks(Ranks):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.rank = torch.distributed.get_rank()
        self.count = torch.distributed.get_world_size()
        self.count_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))

    def from_first(self, value: Value) -> Value:
        box = [value]
        with _in_contact():
            self._torch.distributed.broadcast_object_list(box)
        return box[0]

    def any(self, flag: bool) -> bool:
        votes = self._torch.tensor([int(flag)])
        self.add(votes.numpy())
        return bool(votes)

    def add(self, values: Array) -> None:
        with _in_contact():
            self._torch.distributed.all_reduce(self._torch.from_numpy(values))


@contextlib.contextmanager
def joined() -> Iterator[Ranks]:
    """The ranks of this process's job. `torchrun` describes it in the environment."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ:
        yield Ranks()
        return
    torch = import_extra("torch", "torch", "training under torchrun")
    with _in_contact():
        torch.distributed.init_process_group("gloo")
    try:
        yield DistributedRanks(torch)
    finally:
        torch.distributed.destroy_process_group()


@contextlib.contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise ShapewrightError(
            "E_RUNTIME",
            f"rank {os.environ['RANK']} is not in contact with the others: {reason}",
            fix="see their errors; --resume continues from the last checkpoint",
        ) from None
