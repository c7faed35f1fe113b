"""What every kind of training data gives."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from shapewright.data.preparation import Preparation
from shapewright.data.streams import Rows
from shapewright.data.tables import Dialect
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.plan import Plan
from shapewright.tensor import DTYPES


class Reading(NamedTuple):
    """How to read the data. Without `needs_target`, the network computes its own loss.

    A text is cut into runs of `context` tokens, by the tokenizer at that location or into bytes.
    """

    target: str | None = None
    ignored: Sequence[str] = ()
    dialect: Dialect = Dialect()
    drops_incomplete: bool = False
    needs_target: bool = True
    imputes: bool = False
    categorical: Sequence[str] = ()
    tokenizer: str | None = None
    context: int | None = None


class Source(ABC):
    """`target` holds numbers or names, one entry for each example. `notes` are for the user.

    Where there is a `whole_target`, `target` has only enough of its rows to show what kind it is.
    `companions` are the texts of files, by name, that the trained model needs beside it.
    """

    options: tuple[str, ...] = ()
    """Those of `train` that are only for this kind of data."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.target: Array | None = None
        self.whole_target: Rows | None = None
        self.target_name = ""
        self.class_names: tuple[str, ...] = ()
        self.notes: list[str] = []
        self.companions: dict[str, str] = {}
        self._target_rows: Array | None = None

    @abstractmethod
    def input_row(self) -> tuple[str, Sequence[int | str]]:
        """The dtype and shape of one example, for a definition that leaves its input open."""

    def output_row(self) -> Sequence[int | str] | None:
        """The shape of one example's output, if it does not follow from the target."""
        return None

    def cut_for(self, plan: Plan) -> None:  # noqa: B027
        """Make the examples, if they depend on the network."""

    def fit(self, plan: Plan, rows: Array, known: Preparation) -> Preparation:
        """The preparation of the inputs: what is `known` from earlier training, or from `rows`."""
        return Preparation()

    @abstractmethod
    def inputs(self, plan: Plan, preparation: Preparation) -> list[Rows]:
        """The rows of each of the plan's inputs. Pictures stay bytes, to save memory."""

    def _with_defaults(self, plan: Plan, given: Mapping[str, Rows]) -> list[Rows]:
        """The rows of each input. Those of an optional one that is not `given` take no memory."""
        signature = plan.signature
        shapes = {name: rows.shape for name, rows in given.items() if name not in plan.defaults}

        def default(name: str) -> Array:
            value = np.array(signature.defaults[name], NUMPY_DTYPES[signature.inputs[name].dtype])
            return np.broadcast_to(value, signature.default_shape(name, shapes))

        return [given[name] if name in given else default(name) for name in plan.inputs]

    def contents(self, inputs: list[Rows]) -> list[Rows]:
        """What tells this data from other data, given the `inputs` that were made from it."""
        target = self.target if self.whole_target is None else self.whole_target
        return inputs if target is None else [*inputs, target]

    def with_target_rows(self, rows: Array) -> Self:
        """A copy whose `target` is these rows of the whole."""
        assert self.whole_target is not None
        part = copy.copy(self)
        part.target, part._target_rows = self.whole_target[rows], rows
        return part

    def place(self, row: int) -> str:
        """Where a row of `target` is."""
        number = row if self._target_rows is None else self._target_rows[row]
        return f"{self.path}, example {number}"

    def fault(self, problem: str, fix: str | None = None) -> ShapewrightError:
        return ShapewrightError("E_DATA", f"{self.path}: {problem}", fix=fix)


def converted(array: Array, dtype: str, what: str, rows: Array | None = None) -> Array:
    """Numbers of any type as a port's dtype, provided that they fit and are finite.

    `rows` are the numbers that the array's own have in `what`.
    """
    wanted = NUMPY_DTYPES[DTYPES[dtype]]
    if array.dtype.kind not in "biuf":
        raise ShapewrightError("E_DATA", f"{what} holds {array.dtype.name}, not real numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.asarray(array, wanted, order="C")
    is_sound = np.isfinite(result) if wanted.kind == "f" else result == array
    if not is_sound.all():
        at = np.unravel_index(is_sound.argmin(), array.shape)
        place = list(map(int, at if rows is None else (rows[at[0]], *at[1:])))
        message = f"{what} holds {array[at]} at {place}, which is no finite {dtype}"
        raise ShapewrightError("E_DATA", message)
    return result
