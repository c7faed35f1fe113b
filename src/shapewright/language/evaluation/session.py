"""The state that all the files of one evaluation share."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from shapewright.diagnostics import ShapewrightError
from shapewright.language.building.builder import GraphBuilder, exceeded
from shapewright.language.evaluation.frames import Frame
from shapewright.language.evaluation.sizes import SizesSoFar
from shapewright.language.syntax.grammar import MAX_FAULTS
from shapewright.operators import Registry
from shapewright.plan import Limits


class AbandonedError(Exception):
    """The faults recorded so far leave nothing worth evaluating."""


class Session:
    """One evaluation of a config and of the files that it imports."""

    def __init__(self, registry: Registry, limits: Limits, path: Path | None) -> None:
        self.root = [path.resolve()] if path else []
        self.registry = registry
        self.builder = GraphBuilder(limits)
        self.sizes = SizesSoFar(self.builder, registry)
        self.faults: list[ShapewrightError] = []
        self.macro_calls: Counter[str] = Counter()
        self.imported: dict[Path, Frame] = {}
        self.importing: list[Path] = []
        # By id, each node of a shared macro that lacks the weights of its earlier self.
        self.shifted: dict[str, str] = {}
        self._steps_left = limits.max_steps

    def report(self, fault: ShapewrightError) -> None:
        """Record a fault. Abandons the evaluation if going on would be pointless."""
        self.faults.append(fault)
        if fault.code == "E_RESOURCE" or len(self.faults) > 2 * MAX_FAULTS:
            raise AbandonedError

    def spend(self, steps: int) -> None:
        """Count work against the limit."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise exceeded(self.builder.limits, "max_steps", "steps to evaluate", None)
