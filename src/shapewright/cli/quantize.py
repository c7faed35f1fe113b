"""The `quantize` command."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli import compiling, models, networks
from shapewright.cli.imported import Imported, has_no_plan
from shapewright.cli.models import Maker, Width
from shapewright.cli.networks import (
    InputShapes,
    Json,
    Net,
    NumericsOption,
    OutputShapes,
    Sidecar,
    Sizes,
    Threads,
    Weights,
)
from shapewright.diagnostics import ShapewrightError, counted
from shapewright.diagnostics.files import is_file
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.cli.samples import Feeds
    from shapewright.native import Model

WORST_LAYERS = 5
_BURSTS = 3


def quantize(
    net: Net,
    to: Annotated[Width, typer.Option(help="int4 is meant for language models.")] = Width.INT8,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="D", help="Samples to calibrate on: a file or a folder. It repeats."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Save the model to a .safetensors file.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave the weights that match in float. It repeats."),
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(min=0, help="The most that one layer may lose.")
    ] = None,
    layers: Annotated[bool, typer.Option("--layers", help="Print every layer.")] = False,
    weights: Weights = None,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each model.")] = 0.5,
    as_json: Json = False,
) -> None:
    """Quantise a network, and print its size, speed and error beside the float one's."""
    from shapewright import quantization
    from shapewright.cli import samples

    if out is not None:
        _check_destination(out, net, weights, data or ())
    if has_no_plan(net, input=inputs, output=outputs, sidecar=sidecar, weights=weights):
        imported, notes = Imported(net, sizes, threads, numerics.value), {}
        batches = list(samples.of_arrays(imported.inputs, data, imported.optional)) if data else []
        model = imported.model()
        calls = samples.in_calls(batches, model.module.signature) or [imported.random_inputs()]
    else:
        plan = networks.load_plan(net, inputs, outputs, sidecar, sizes)
        weights = networks.weights_of(net, weights)
        if data:
            calls = samples.of_plan(plan, data, weights)
        else:
            calls = [compiling.random_inputs(compiling.with_typical_sizes(plan))]
        if weights is None and plan.state:
            networks.warn_of_random_weights(net)
        model = Maker(net, threads, numerics)(plan, weights, seed=0)
        notes = models.notes_on(plan, weights)
    small = quantization.quantize(
        model, to.value, calls if data else None, keep=keep or (), max_error=max_error
    )
    if out is not None:
        small.save(out, small.metadata | notes)
    report, (before, after) = small.report, _least_seconds([model, small], calls[0], seconds)
    figures = {
        "to": report.to,
        "float": {"bytes": report.bytes_before, "seconds": before},
        "quantized": {"bytes": report.bytes_after, "seconds": after},
        "error": _error(model, small, calls),
        "calibration_calls": len(calls) if data else 0,
    }
    if as_json:
        rows = [each._asdict() for each in report.layers]
        print(json.dumps(figures | {"layers": rows}, indent=2))
        return
    print(_format(figures), end="\n\n")
    if layers:
        print(report)
        return
    for each in report.worst(WORST_LAYERS):
        print(f"{each.error:.4f} is lost in {each.name}")
    for reason, count in Counter(each.reason for each in report.kept).items():
        print(f"{counted(count, 'layer')} in float: {reason}")


def _check_destination(out: Path, net: str, weights: str | None, data: Sequence[str]) -> None:
    from shapewright.weights.locations import weight_files
    from shapewright.weights.saved import SUFFIX

    if out.suffix != SUFFIX:
        raise typer.BadParameter(f"it must end in {SUFFIX}", param_hint="--out")
    networks.require_folder_of(out)
    if not is_file(out):
        return
    checkpoint = networks.weights_of(net, weights)
    sources = [net, *data, *(weight_files(checkpoint) if checkpoint else ())]
    if any(is_file(each) and out.samefile(each) for each in sources):
        message = f"{out} is what is being read, and quantising cannot be undone"
        raise ShapewrightError("E_ARGUMENT", message, fix="give --out another name")


def _least_seconds(pair: Sequence[Model], feeds: Feeds, seconds: float) -> list[float]:
    bursts = [
        [min(compiling.time_calls(partial(model, feeds), seconds / _BURSTS)) for model in pair]
        for _ in range(_BURSTS)
    ]
    return list(map(min, zip(*bursts, strict=True)))


def _error(exact: Model, close: Model, calls: Sequence[Feeds]) -> float | None:
    """The length of the difference in the outputs that are finite floats, over theirs."""
    import numpy as np

    difference = length = 0.0
    for feeds in calls:
        results = (model(feeds) for model in (exact, close))
        listings = (each.values() if isinstance(each, dict) else [each] for each in results)
        for wanted, got in zip(*listings, strict=True):
            counts = np.isfinite(wanted) & (wanted.dtype.kind == "f")
            values = wanted[counts].astype(np.float64)
            difference += np.square(got[counts] - values).sum()
            length += np.square(values).sum()
    return math.sqrt(difference / length) if length and math.isfinite(difference) else None


def _format(figures: dict[str, Any]) -> str:
    before, after, error = figures["float"], figures["quantized"], figures["error"]
    lines = [f"{'':12}{'float':>10}{figures['to']:>10}{'ratio':>8}"]
    for title, key, unit in ("MiB", "bytes", 2**-20), ("ms per call", "seconds", 1e3):
        ratio = before[key] / after[key] if after[key] else 1
        lines.append(f"{title:12}{before[key] * unit:10.4g}{after[key] * unit:10.4g}{ratio:8.2f}")
    source = "the samples" if figures["calibration_calls"] else "made-up inputs; give --data"
    lost = "unknown" if error is None else f"{error:.4f}"
    return "\n".join([*lines, f"{'error':22}{lost:>10}  on {source}"])
