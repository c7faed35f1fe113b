"""The commands that show what the compiler makes of a network: `lower` and `bench`."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli import networks
from shapewright.cli.imported import Imported, has_no_plan
from shapewright.cli.models import Maker, Quantize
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
from shapewright.diagnostics import counted, listed
from shapewright.diagnostics.progress import long_work
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.ir.arrays import Array
    from shapewright.plan import Plan

MIN_CALLS = 3
MAX_PROFILED_CALLS = 50
MAX_CORES = 1024
LIMITING_STEPS = 10


def lower(
    net: Net,
    stage: Annotated[
        str, typer.Option(help="uir, kernels, loops, llvm, assembly or times.")
    ] = "uir",
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Save it here.")] = None,
    after: Annotated[
        str | None, typer.Option(metavar="PASS", help="Print what this pass gives.")
    ] = None,
) -> None:
    """Print a network as tensor IR, or as a later stage of the compiler."""
    if after and stage != "uir":
        raise typer.BadParameter("give a stage or a pass, not both", param_hint="--after")
    is_text = stage == "uir" and not after
    if has_no_plan(net, input=inputs, output=outputs, sidecar=sidecar):
        imported = Imported(net, sizes)
        module, _ = imported.whole()
        program = (module if is_text else module.bind(imported.typical_sizes(module))).program
    else:
        plan = networks.load_plan(net, inputs, outputs, sidecar, sizes)
        program = (plan if is_text else with_typical_sizes(plan)).lower()
    if is_text:
        from shapewright.ir.format import format_program

        networks.write_text(format_program(program), out)
        return
    from shapewright import compiler, native

    if stage not in compiler.STAGES and not after:
        stages = listed(["uir", *compiler.STAGES], "or")
        raise typer.BadParameter(f"{stage!r} is not {stages}", param_hint="--stage")
    text = native.listing(program, stage, after=after, numerics=numerics.value, threads=threads)
    networks.write_text(text, out)


def bench(
    net: Net,
    weights: Weights = None,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep calling.")] = 1.0,
    as_json: Json = False,
    cores: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_CORES, help="Time nothing: model the speed-up on this many."),
    ] = None,
    quantize: Quantize = None,
) -> None:
    """Time a network on random inputs: each call, and each kernel with its source line."""
    from shapewright.runtime import available_cores

    if cores and threads:
        raise typer.BadParameter("the model has a thread for each core", param_hint="--threads")
    if cores and quantize:
        raise typer.BadParameter("the model is of the float network", param_hint="--quantize")
    threads = threads or available_cores()
    make = Maker(net, threads, numerics, quantize)
    if has_no_plan(
        net, input=inputs, output=outputs, sidecar=sidecar, weights=weights, cores=cores
    ):
        imported = Imported(net, sizes, threads, numerics.value)
        model, feeds = make.quantized(imported.model()), imported.random_inputs()
        texts = imported.source_lines()
    else:
        plan = with_typical_sizes(networks.load_plan(net, inputs, outputs, sidecar, sizes))
        if cores:
            scaling = _modelled_scaling(plan, numerics, cores)
            print(json.dumps(scaling, indent=2) if as_json else _format_scaling(scaling))
            return
        weights = networks.weights_of(net, weights)
        model, feeds, texts = make(plan, weights, seed=0), random_inputs(plan), _source_lines(plan)
    arrays = list(feeds.values())
    times = time_calls(lambda: model(*arrays), seconds)
    kernels = model.profile(*arrays, repeats=min(len(times), MAX_PROFILED_CALLS))
    report = {
        "inputs": {name: array.shape for name, array in feeds.items()},
        "threads": threads,
        "calls": len(times),
        "least_seconds": min(times),
        "median_seconds": statistics.median(times),
        "flops": sum(kernel.flops for kernel in kernels),
        "kernels": [each._asdict() | {"source": texts.get(each.line or 0)} for each in kernels],
    }
    print(json.dumps(report, indent=2) if as_json else _format(report))


def _modelled_scaling(plan: Plan, numerics: Numerics, cores: int) -> dict[str, Any]:
    from shapewright.compiler import Options
    from shapewright.compiler.scaling import model_scaling
    from shapewright.native.networks import native_module
    from shapewright.runtime import host_target

    program, texts = native_module(plan, "bench").program, _source_lines(plan)
    with long_work(f"Planning for {counted(cores, 'core')}"):
        scaling = model_scaling(program, Options(host_target(), numerics, cores), cores)
    span = scaling.span or 1
    return {
        "inputs": {name: port.shape for name, port in plan.inputs.items()},
        "cores": cores,
        "modelled_speed_up": scaling.speed_up,
        "steps": [
            {
                "label": step.label,
                "line": step.line,
                "source": texts.get(step.line or 0),
                "runs": step.runs,
                "tasks": step.tasks,
                "threads": step.threads,
                "time": step.span / span,
                "waiting": (step.span - step.work / cores) / span,
            }
            for step in scaling.steps
        ],
    }


def with_typical_sizes(plan: Plan) -> Plan:
    """The plan with every symbol fixed, at the sizes that its profile assumes."""
    if not plan.symbols:
        return plan
    sizes = dict(plan.profile().sizes)
    networks.note_assumed(sizes)
    return plan.bind(**sizes)


def _source_lines(plan: Plan) -> dict[int, str]:
    """The text of each line that makes a node.

    A kernel knows its line but not its file, so a number that two files share gets both texts.
    """
    texts: dict[int, dict[str, None]] = {}
    for span in filter(None, (node.span for node in plan.nodes)):
        texts.setdefault(span.line, {})[span.source.line(span.line).strip()] = None
    return {line: " | ".join(found) for line, found in texts.items()}


def random_inputs(plan: Plan) -> dict[str, Array]:
    """Floats are normal draws, masks hide nothing, and ids are 0, which every table has."""
    import numpy as np

    generator = np.random.default_rng(0)
    arrays: dict[str, Array] = {}
    for name, port in plan.inputs.items():
        shape = tuple(map(int, port.shape))
        if port.dtype == plan.dtype:
            arrays[name] = generator.standard_normal(shape, np.float32)
        else:
            arrays[name] = np.full(shape, port.dtype == "bool", port.dtype)
    return arrays


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < MIN_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def _format(report: dict[str, Any]) -> str:
    total = sum(kernel["seconds"] for kernel in report["kernels"])
    width = max((len(kernel["label"]) for kernel in report["kernels"]), default=0)
    rows = [f"{'ms':>9}  share  GFLOP/s  {'kernel':{width}}  line"]
    for kernel in report["kernels"]:
        seconds, source = kernel["seconds"], f"{kernel['line'] or '':>4}  {kernel['source'] or ''}"
        figures = (
            f"{seconds * 1e3:9.4f}  {seconds / total:5.1%}  {_rate(kernel['flops'], seconds):>7}"
        )
        rows.append(f"{figures}  {kernel['label']:{width}}  {source}".rstrip())
    least, median = report["least_seconds"], report["median_seconds"]
    summary = (
        f"{least * 1e3:.4g} ms per call at best, {_rate(report['flops'], least)} GFLOP/s; median "
        f"{median * 1e3:.4g} ms over {counted(report['calls'], 'call')} on "
        f"{counted(report['threads'], 'thread')}"
    )
    return "\n".join([*rows, "", summary])


def _format_scaling(report: dict[str, Any]) -> str:
    steps = report["steps"][:LIMITING_STEPS]
    width = max((len(step["label"]) for step in steps), default=0)
    rows = [f"waiting    time   runs  tasks  threads  {'step':{width}}  line"]
    for step in steps:
        figures = "{waiting:7.1%}  {time:6.1%}  {runs:5}  {tasks:5}  {threads:7}".format_map(step)
        source = f"{step['line'] or '':>4}  {step['source'] or ''}"
        rows.append(f"{figures}  {step['label']:{width}}  {source}".rstrip())
    summary = (
        f"The plan allows {report['modelled_speed_up']:.1f} times one core's speed on "
        f"{counted(report['cores'], 'core')}. This is a model, not a measurement:\n"
        "it counts instructions, idle cores and barriers, and leaves out memory's bandwidth."
    )
    return "\n".join([*rows, "", summary])


def _rate(flops: int, seconds: float) -> str:
    return f"{flops / seconds / 1e9:.1f}"
