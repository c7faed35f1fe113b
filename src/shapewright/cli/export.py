"""The `export` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from shapewright.cli import networks
from shapewright.cli.networks import (
    InputShapes,
    Net,
    Numerics,
    NumericsOption,
    OutputShapes,
    Sidecar,
    Sizes,
    Weights,
)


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

    exporting.check_suffix(out)
    plan = networks.load_plan(net, inputs, outputs, sidecar, sizes)
    weights = networks.weights_of(net, weights)
    if weights is None and plan.state:
        networks.warn_of_random_weights(net)
    for path in exporting.export(
        plan,
        out,
        weights,
        seed=seed,
        metadata=_metadata(net, weights),
        target=target,
        numerics=numerics.value,
        hints=networks.read_sizes(hints, "--hint"),
    ):
        print(path)


def _metadata(net: str, weights: str | None) -> dict[str, str]:
    """A saved model's own texts. How to prepare the data goes with the weights, as in `run`."""
    from shapewright.data.preparation import METADATA_KEY, Preparation
    from shapewright.weights.saved import SUFFIX, read_saved

    metadata = read_saved(net).metadata if Path(net).suffix == SUFFIX else {}
    if weights != net and (trained := Preparation.of(weights)):
        metadata[METADATA_KEY] = trained.to_json()
    return metadata
