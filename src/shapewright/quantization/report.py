"""What `quantize` did to each layer, and why."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from shapewright.diagnostics import counted

FLOAT = "float"


class LayerReport(NamedTuple):
    name: str
    """The state key of its weight."""
    kind: str
    """`linear`, `conv` or `embedding`; or `other` for a matrix that is used in some other way."""
    shape: tuple[int, ...]
    form: str
    """`float`, or how its weights and inputs are scaled."""
    error: float | None
    """The length of its result's error over the result's; without calibration, the weight's."""
    reason: str
    """Why it is in float, or has more bits or scales than was asked for."""

    @property
    def is_quantized(self) -> bool:
        return self.form != FLOAT


@dataclass(frozen=True)
class Report:
    to: str
    layers: tuple[LayerReport, ...]
    bytes_before: int
    bytes_after: int

    @property
    def kept(self) -> list[LayerReport]:
        """The layers that stay in float."""
        return [layer for layer in self.layers if not layer.is_quantized]

    def worst(self, count: int = 5) -> list[LayerReport]:
        """The quantised layers that lose most, the worst first."""
        quantized = (layer for layer in self.layers if layer.is_quantized)
        return sorted(quantized, key=lambda layer: -(layer.error or 0))[:count]

    def __str__(self) -> str:
        rows = [("weight", "layer", "form", "error", "why")]
        for name, kind, shape, form, error, reason in self.layers:
            lost = "" if error is None or form == FLOAT else f"{error:.4f}"
            rows.append((name, f"{kind} {'x'.join(map(str, shape))}", form, lost, reason))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        done = f"{len(self.layers) - len(self.kept)} of {counted(len(self.layers), 'layer')}"
        sizes = f"{self.bytes_before / 2**20:.2f} MiB to {self.bytes_after / 2**20:.2f} MiB"
        return "\n".join([*lines, f"{self.to}: {done} quantised; weights from {sizes}"])
