"""The `run` command."""

from __future__ import annotations

import itertools
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapewright.cli import networks
from shapewright.cli.imported import Imported, has_no_plan
from shapewright.cli.models import Maker, Quantize
from shapewright.cli.networks import (
    DateFormat,
    Decimal,
    Encoding,
    Header,
    Impute,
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
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.cli.inputs import Batch
    from shapewright.cli.predictions import Ranking
    from shapewright.cli.results import Entry, Namer, Outputs
    from shapewright.plan import Plan

CALLS_READ_AHEAD = 32


def run(
    net: Net,
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help=".npy or .npz files, tables, images, sounds or texts."
        ),
    ],
    weights: Weights = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Save the outputs as .csv, .npy or .npz.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=0, help="Print this many classes; 0 prints the array.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="The classes' names, one a line.")] = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
    date_format: DateFormat = None,
    impute: Impute = False,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    seed: Annotated[int, typer.Option(help="For the random weights used without --weights.")] = 0,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
    as_json: Json = False,
    pair: Annotated[bool, typer.Option("--pair", help="Take the texts two at a time.")] = False,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="That of a sound. Default: detect it.")
    ] = None,
    translate: Annotated[bool, typer.Option("--translate", help="A sound to English.")] = False,
    timestamps: Annotated[
        bool, typer.Option("--timestamps", help="Print when a sound's words are said.")
    ] = False,
    quantize: Quantize = None,
) -> None:
    """Run a network as native code. A classifier's top classes are printed by name."""
    from shapewright.cli import predictions, results, tasks
    from shapewright.cli.inputs import read_inputs, tokenizer_location
    from shapewright.cli.texts import TextTask
    from shapewright.data import Preparation
    from shapewright.data.tables import Dialect

    if out and out.suffix in predictions.SUFFIXES:
        if os.path.realpath(out) in map(os.path.realpath, arguments):
            raise typer.BadParameter(f"{out} is an input too", param_hint="--out")
        if as_json:
            raise typer.BadParameter("it cannot go with a table as --out", param_hint="--json")
    shapes = {"input": inputs, "output": outputs, "sidecar": sidecar}
    of_sound = {"language": language, "translate": translate, "timestamps": timestamps}
    compiled = Maker(net, threads, numerics, quantize)
    if not compiled.has_float_plan and has_no_plan(
        net, **shapes, **of_sound, weights=weights, top=top, labels=labels, pair=pair
    ):
        Imported(net, sizes, threads, numerics.value).run(
            arguments, out, as_json, compiled.quantized
        )
        return
    plan = compiled.plan(inputs, outputs, sidecar, sizes)
    weights = compiled.weights(weights)
    if out is not None:
        results.check_destination(out, plan.outputs)

    kind = tasks.kind_of(plan, arguments)
    tasks.refuse_options("sound", kind, of_sound)
    tasks.refuse_options("texts", kind, {"pair": pair})
    if kind == "sound":
        tasks.refuse_options("arrays", kind, {"out": out, "top": top, "labels": labels})
        said = tasks.transcripts(
            plan, weights, compiled, arguments, language, translate, timestamps
        )
        results.report(said, has_titles=len(arguments) > 1, as_json=as_json)
        return
    if kind == "texts":
        location = tokenizer_location(weights)
        task = TextTask(plan, location, compiled, top, labels, out, pair, embeds=net == weights)
        results.report(
            task.entries(arguments), has_titles=len(arguments) > 1 + task.in_pairs, as_json=as_json
        )
        return
    dialect = Dialect(decimal, header, encoding, date_format)
    # A faulty input is reported before the weights are fetched.
    batches = read_inputs(plan, arguments, weights, dialect, impute)
    ahead = list(itertools.islice(batches, CALLS_READ_AHEAD))
    first, sizes_shared = ahead[0], _shared_sizes(plan, ahead)
    namer = None if top == 0 else _namer(net, plan, first, weights, labels, top is not None)
    if weights is None and plan.state:
        networks.warn_of_random_weights(net)
    bound = plan.bind(**sizes_shared) if sizes_shared and not compiled.has_float_plan else plan
    model = compiled(bound, weights, seed=seed)
    trained = Preparation.of(weights)
    quantity = trained and trained.target
    are_apart = bool(namer and weights and not trained and results.is_multi_label(weights))

    def ranking(usual_count: int) -> Ranking | None:
        count = top or usual_count
        return namer and partial(results.top_classes, namer=namer, count=count, are_apart=are_apart)

    def outputs_of(batch: Batch) -> Outputs:
        result = model(*(batch.arrays[name] for name in plan.inputs))
        if quantity:
            return {quantity.name: quantity.restored(result)}
        return result if isinstance(result, dict) else dict.fromkeys(plan.outputs, result)

    def as_scores(named: Outputs) -> Outputs:
        if namer and trained and len(trained.classes) == 2 and plan.output_shape[1:] == (1,):
            return {name: results.both_chances(logit) for name, logit in named.items()}
        return named

    batches = itertools.chain(ahead, batches)
    if out and out.suffix in predictions.SUFFIXES:
        calls = (predictions.Call(batch, as_scores(outputs_of(batch))) for batch in batches)
        predictions.write(out, calls, ranking(1))
        return
    saved, reports = [], []
    for batch in batches:
        named = outputs_of(batch)
        if out is not None:
            saved.append(named)
        if out is not None and namer is None and not as_json:
            continue
        named = as_scores(named)
        entries = _entries(batch, named, ranking(results.DEFAULT_TOP))
        if as_json:
            reports += entries
        elif quantity and batch.titles:
            for title, value in zip(batch.titles, named[quantity.name].ravel(), strict=True):
                print(f"{title}: {quantity.name} = {value:.7g}")
        else:
            has_titles = len(arguments) > 1 or len(entries) > 1
            results.report(entries, has_titles=has_titles)
    if out is not None:
        results.save(out, saved)
    if as_json:
        results.report(reports, as_json=True)


def _shared_sizes(plan: Plan, ahead: list[Batch]) -> dict[str, int]:
    """The sizes to compile for, which is quicker than compiling for all: those of every call.

    Texts get none, since the next command's will have other lengths, and can reuse the cached code.
    """
    from shapewright.cli.inputs import takes_text

    first, *others = (plan.match({n: a.shape for n, a in each.arrays.items()}) for each in ahead)
    is_text = ahead[0].titles and takes_text(plan)
    if is_text or len(ahead) == CALLS_READ_AHEAD or not all(first.values()):
        return {}
    return dict(first) if all(other == first for other in others) else {}


def _namer(
    net: str, plan: Plan, first: Batch, weights: str | None, labels: Path | None, is_asked: bool
) -> Namer | None:
    from shapewright.cli import inputs, results

    if namer := results.class_namer(plan, weights, labels):
        return namer
    is_text = first.titles and inputs.takes_text(plan)
    if is_text and (namer := results.token_namer(plan, weights)):
        return namer
    has_scores = len(plan.outputs) == 1 and len(plan.output_shape) == 2
    if is_asked and not has_scores:
        raise typer.BadParameter("the output is not [B, classes]", param_hint="--top")
    is_image = first.titles and not is_text
    is_classifier = is_asked or (
        is_image and has_scores and results.gives_classes(net, plan, weights)
    )
    return (lambda _: "class") if is_classifier else None


def _entries(batch: Batch, outputs: Outputs, ranking: Ranking | None) -> list[Entry]:
    """What is reported: each sample's classes, each titled sample's outputs, or the whole call."""
    scores = next(iter(outputs.values()))
    if ranking is not None:
        titles = batch.titles if len(batch.titles) == len(scores) else range(len(scores))
        return [
            {"input": title, "top": ranking(row)} for title, row in zip(titles, scores, strict=True)
        ]
    if len(batch.titles) != len(scores) or not batch.titles:
        return [{"outputs": outputs}]
    return [
        {"input": title, "outputs": {name: array[row] for name, array in outputs.items()}}
        for row, title in enumerate(batch.titles)
    ]
