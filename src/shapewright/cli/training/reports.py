"""A run's metrics as a line of text, a CSV table and an SVG plot."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

History: TypeAlias = Sequence[Mapping[str, float]]

_WIDTH, _HEIGHT = 640, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 616, 40, 312
_CURVES = {"loss": ("training", "#1f6feb"), "val_loss": ("validation", "#d1600a")}
# Losses that span more than this factor are drawn on a logarithmic axis.
_LINEAR_SPAN = 30


def line(metrics: Mapping[str, float], epochs: int) -> str:
    words = [f"epoch {metrics['epoch']:{len(str(epochs))}}/{epochs}"]
    for name, value in metrics.items():
        if name not in ("epoch", "step", "lr"):
            figure = f"{value:.1%}" if "accuracy" in name else f"{value:#.4g}".removesuffix(".")
            words.append(f"{name} {figure}")
    return "  ".join(words)


def table(history: History) -> str:
    rows = [[f"{value:.9g}" for value in metrics.values()] for metrics in history]
    return "".join(",".join(row) + "\n" for row in (list(history[0]), *rows))


def plot(history: History) -> str:
    """The training and validation loss of each epoch."""
    curves = {name: [row[name] for row in history] for name in _CURVES if name in history[0]}
    losses = [loss for curve in curves.values() for loss in curve]
    is_logarithmic = 0 < min(losses) < max(losses) / _LINEAR_SPAN
    scale = math.log10 if is_logarithmic else float
    ticks = _ticks(scale(min(losses)), scale(max(losses)), is_whole=is_logarithmic)

    def x(epoch: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * epoch / len(history):.1f}"

    def y(level: float) -> str:
        return f"{_BOTTOM + (_TOP - _BOTTOM) * (level - ticks[0]) / (ticks[-1] - ticks[0]):.1f}"

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>']
    for tick in ticks:
        label = f"{10**tick if is_logarithmic else tick:.6g}"
        parts.append(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(tick)}" dy="4" text-anchor="end">{label}</text>')
    for epoch in _ticks(0, len(history), is_whole=True):
        if epoch <= len(history):
            parts.append(f'<text x="{x(epoch)}" y="{_BOTTOM + 18}">{epoch:g}</text>')
    parts.append(f'<text x="{x(len(history) / 2)}" y="{_HEIGHT - 10}">epoch</text>')
    for at, (name, curve) in enumerate(curves.items()):
        title, colour = _CURVES[name]
        points = [(x(epoch), y(scale(loss))) for epoch, loss in enumerate(curve, 1)]
        path = " ".join(map(",".join, points))
        parts += [
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>',
            f'<circle cx="{points[-1][0]}" cy="{points[-1][1]}" r="3" fill="{colour}"/>',
            f'<text x="{_LEFT + 200 * at}" y="22" fill="{colour}" text-anchor="start">'
            f"{title} loss: {curve[-1]:.4g}</text>",
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle" fill="#333">'
    )
    return "\n".join([opening, "<title>Loss by epoch</title>", *parts, "</svg>\n"])


def _ticks(low: float, high: float, *, is_whole: bool) -> list[float]:
    """About five round values that enclose `low..high`."""
    if math.isclose(low, high):
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    least = max((high - low) / 5, is_whole)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)
    return [step * at for at in range(math.floor(low / step), math.ceil(high / step) + 1)]
