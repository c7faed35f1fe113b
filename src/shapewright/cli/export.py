"""The `export` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapewright.cli import networks
from shapewright.cli.imported import Imported, has_no_plan
from shapewright.cli.networks import (
    InputShapes,
    Net,
    NumericsOption,
    OutputShapes,
    Sidecar,
    Sizes,
    Weights,
)
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.module import Module
    from shapewright.plan import Plan


def export(
    net: Net,
    out: Annotated[
        Path, typer.Option("--out", "-o", help="A .safetensors, .onnx, .py or .c file.")
    ],
    weights: Weights = None,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    seed: Annotated[int, typer.Option(help="For the random weights used without --weights.")] = 0,
    target: Annotated[
        str | None, typer.Option(help="Tune C for sse, avx2, avx512 or neon. Default: this CPU.")
    ] = None,
    hints: Annotated[
        list[str] | None,
        typer.Option("--hint", metavar="T=128", help="Tune C for a size, which still varies."),
    ] = None,
    numerics: NumericsOption = Numerics.FAST,
) -> None:
    """Write a saved model, ONNX, plain PyTorch or stand-alone C, and list the files."""
    from shapewright import exporting
    from shapewright.weights.saved import SUFFIX, read_saved

    exporting.check_suffix(out)
    network: Plan | Module
    state: object
    if has_no_plan(net, input=inputs, output=outputs, sidecar=sidecar, weights=weights):
        imported = Imported(net, sizes)
        network, state = imported.whole()
    else:
        network = networks.load_plan(net, inputs, outputs, sidecar, sizes)
        state = networks.weights_of(net, weights)
        if state is None and network.state:
            networks.warn_of_random_weights(net)
    for path in exporting.export(
        network,
        out,
        state,
        seed=seed,
        metadata=read_saved(net).metadata if Path(net).suffix == SUFFIX else None,
        target=target,
        numerics=numerics.value,
        hints=networks.read_sizes(hints, "--hint"),
    ):
        print(path)
