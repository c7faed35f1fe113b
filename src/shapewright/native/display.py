"""What models and trainers show in a notebook."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from shapewright.diagnostics import counted
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.module import Module, Port
from shapewright.module.signature import format_sizes
from shapewright.native.settings import Settings

_MAX_LINES = 200
_CURVE_WIDTH, _CURVE_HEIGHT = 360, 80


def facts_of(module: Module) -> dict[str, str]:
    signature = module.signature
    return {"Inputs": _ports(signature.inputs), "Outputs": _ports(signature.outputs)}


def facts_of_settings(settings: Settings) -> dict[str, str]:
    return {"Code": f"{settings.numerics.value} numerics, {counted(settings.threads, 'thread')}"}


def card(title: str, facts: Mapping[str, str], *parts: str) -> str:
    """A table of plain texts, and then `parts`, which are HTML."""
    rows = "".join(
        f'<tr><th style="text-align:left">{escape(name)}</th>'
        f'<td style="text-align:left">{escape(text)}</td></tr>'
        for name, text in facts.items()
    )
    return f"<div><b>{escape(title)}</b><table>{rows}</table>{''.join(parts)}</div>"


def folded(module: Module) -> str:
    """The network's diagram, or else its text."""
    picture = module.plan._repr_html_() if module.has_plan else None
    return f"<details><summary>Network</summary>{picture or preformatted(str(module))}</details>"


def preformatted(text: str) -> str:
    lines = text.splitlines()
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"... and {len(lines) - _MAX_LINES:,} more lines"]
    shown = "\n".join(lines)
    return f"<pre>{escape(shown)}</pre>"


def curve(losses: Iterable[float]) -> str:
    """A small chart of those that are finite, if there are two."""
    values: Sequence[float] = list(filter(math.isfinite, losses))
    if len(values) < 2:
        return ""
    low, high = min(values), max(values)
    points = " ".join(
        f"{n * _CURVE_WIDTH / (len(values) - 1):.1f},"
        f"{(high - each) * _CURVE_HEIGHT / (high - low or 1):.1f}"
        for n, each in enumerate(values)
    )
    return (
        f'<svg width="{_CURVE_WIDTH}" height="{_CURVE_HEIGHT}" style="overflow:visible">'
        f'<polyline points="{points}" fill="none" stroke="currentColor"/></svg>'
        f"<p>The loss of the last {len(values):,} batches: between {low:.4g} and {high:.4g}, "
        f"and now {values[-1]:.4g}</p>"
    )


def _ports(ports: Mapping[str, Port]) -> str:
    return ", ".join(
        f"{name}: {NUMPY_DTYPES[port.dtype].name}{format_sizes(port.sizes)}"
        for name, port in ports.items()
    )
