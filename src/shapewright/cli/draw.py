"""The `draw` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from shapewright.cli.networks import (
    InputShapes,
    Net,
    OutputShapes,
    Sidecar,
    Sizes,
    load_plan,
    name_of,
    read_sizes,
    write_text,
)


def draw(
    net: Net,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="An .svg, or an .html whose blocks fold. Default: stdout."
        ),
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option(min=0, help="Open blocks this deep. Default: the first of each kind."),
    ] = None,
    title: Annotated[str | None, typer.Option(help="Default: the network's name.")] = None,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
) -> None:
    """Draw a network with its shapes, parameters and FLOPs."""
    from shapewright.plan.drawing.documents import to_html, to_svg

    suffix = ".svg" if out is None else out.suffix.lower()
    render = {".svg": to_svg, ".html": to_html, ".htm": to_html}.get(suffix)
    if render is None:
        raise typer.BadParameter(f"{out} must end in .svg or .html", param_hint="--out")
    plan = load_plan(net, inputs, outputs, sidecar)
    name = title or name_of(net)
    write_text(render(plan, title=name, depth=depth, sizes=read_sizes(sizes)), out)
