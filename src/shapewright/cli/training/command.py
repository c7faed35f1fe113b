"""The options of `train`."""

from __future__ import annotations

import contextlib
import json
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from shapewright.cli import networks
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
from shapewright.cli.training.settings import Loss, Optimizer, Schedule, Settings
from shapewright.diagnostics.progress import Display, long_work
from shapewright.ir.numerics import Numerics

DEFAULT_VALIDATION = 0.1
_TUNING = "Fine-tuning"


def _option(panel: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **more)


def train(
    net: Net,
    data: Annotated[Path, _option("Data", "A table, .npz, text, or folder of images per class.")],
    target: Annotated[str | None, _option("Data", "The column or array to predict.")] = None,
    ignore: Annotated[list[str] | None, _option("Data", "A column or array to leave out.")] = None,
    drop_incomplete: Annotated[
        bool, _option("Data", "Skip rows that lack a value.", "--drop-incomplete")
    ] = False,
    impute: Impute = False,
    categorical: Annotated[
        list[str] | None, _option("Data", "A column whose numbers or dates are only names.")
    ] = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
    date_format: DateFormat = None,
    augment: Annotated[
        list[str] | None, _option("Data", "Vary pictures.", metavar="flip,crop,colour")
    ] = None,
    tokenizer: Annotated[
        str | None, _option("Data", "For a text: bytes, or where one is. Default: by the weights.")
    ] = None,
    context: Annotated[int | None, _option("Data", "A text's tokens per example.", min=1)] = None,
    validation: Annotated[
        float | None, _option("Data", f"The fraction to hold out. Default: {DEFAULT_VALIDATION}.")
    ] = None,
    validation_data: Annotated[Path | None, _option("Data", "Validate on this instead.")] = None,
    epochs: Annotated[int, _option("Learning", "Passes over the data.", min=1)] = 10,
    batch_size: Annotated[int, _option("Learning", "Examples a step, on each rank.", min=1)] = 32,
    loss: Annotated[Loss | None, _option("Learning", "Default: what suits the target.")] = None,
    optimizer: Annotated[Optimizer, _option("Learning", "As PyTorch's.")] = Optimizer.ADAMW,
    lr: Annotated[float, _option("Learning", "The learning rate.", min=0)] = 1e-3,
    momentum: Annotated[float | None, _option("Learning", "For sgd.", min=0)] = None,
    weight_decay: Annotated[float | None, _option("Learning", "Default: PyTorch's.", min=0)] = None,
    schedule: Annotated[Schedule, _option("Learning", "cosine ends at 0.")] = Schedule.CONSTANT,
    warmup: Annotated[int, _option("Learning", "Steps in which the rate rises.", min=0)] = 0,
    clip_norm: Annotated[float | None, _option("Learning", "The gradients' greatest norm.")] = None,
    label_smoothing: Annotated[float, _option("Learning", "For cross_entropy.")] = 0.0,
    seed: Annotated[int, _option("Learning", "For weights, split, order, dropout.", min=0)] = 0,
    patience: Annotated[
        int | None, _option("Learning", "Stop after so many epochs with no better val_loss.", min=1)
    ] = None,
    fresh: Annotated[
        list[str] | None, _option(_TUNING, "Layers to initialise, and not load.", metavar="GLOB")
    ] = None,
    freeze: Annotated[
        list[str] | None, _option(_TUNING, "Layers to leave as they are.", metavar="GLOB")
    ] = None,
    lora: Annotated[
        list[str] | None, _option(_TUNING, "Train only adapters of these layers.", metavar="GLOB")
    ] = None,
    lora_rank: Annotated[int | None, _option(_TUNING, "Default: 8.", min=1)] = None,
    lora_alpha: Annotated[float | None, _option(_TUNING, "Default: the rank.")] = None,
    out: Annotated[
        Path | None, _option("Run", "Its folder. Default: runs/NET.", "--out", "-o")
    ] = None,
    resume: Annotated[bool, _option("Run", "Continue from its checkpoint.", "--resume")] = False,
    overwrite: Annotated[bool, _option("Run", "Replace the run there.", "--overwrite")] = False,
    checkpoint_seconds: Annotated[
        float, _option("Run", "Also save this often within an epoch.", min=0)
    ] = 60,
    weights: Weights = None,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    threads: Threads = None,
    numerics: NumericsOption = Numerics.FAST,
    as_json: Json = False,
) -> None:
    """Train a network as native code. Under torchrun, each batch is split among the ranks."""
    from shapewright.cli.training import console, fitting, ranks, reports
    from shapewright.cli.training.folders import Folder
    from shapewright.cli.training.learning import Learner
    from shapewright.cli.training.runs import Run
    from shapewright.data.dataset import prepare
    from shapewright.data.sources import Reading, open_source
    from shapewright.data.tables import Dialect

    _refuse(resume and overwrite, "--resume", "it cannot go with --overwrite")
    _refuse(momentum is not None and optimizer != Optimizer.SGD, "--momentum", "only sgd has it")
    _refuse(not 0 <= (validation or 0) < 1, "--validation", "a fraction is at least 0 and below 1")
    _refuse(None not in (validation, validation_data), "--validation", "give a fraction or data")
    _refuse(not math.isfinite(lr), "--lr", "it must be finite")
    _refuse(bool(patience) and validation == 0, "--patience", "it needs data to validate on")
    _refuse(not lora and (lora_rank, lora_alpha) != (None, None), "--lora", "name layers to adapt")
    if validation is None and validation_data is None:
        validation = DEFAULT_VALIDATION
    settings = Settings(
        loss=loss and loss.value,
        optimizer=optimizer.value,
        lr=lr,
        momentum=momentum,
        weight_decay=weight_decay,
        schedule=schedule.value,
        warmup=warmup,
        clip_norm=clip_norm,
        label_smoothing=label_smoothing,
        epochs=epochs,
        batch_size=batch_size,
        validation=validation,
        seed=seed,
        numerics=numerics.value,
        impute=impute or None,
        date_format=date_format,
        augment=_augmentations(augment),
        fresh=fresh or None,
        freeze=freeze or None,
        lora=lora or None,
        lora_rank=lora_rank,
        lora_alpha=lora_alpha,
    )
    folder = Folder(out or Path("runs", networks.name_of(net)))
    weights = networks.weights_of(net, weights)
    reading = Reading(
        target=target,
        ignored=ignore or (),
        dialect=Dialect(decimal, header, encoding, date_format),
        drops_incomplete=drop_incomplete,
        needs_target=loss != Loss.MEAN,
        imputes=impute,
        categorical=categorical or (),
        tokenizer=tokenizer or weights,
        context=context,
    )
    given: dict[str, object] = {
        "impute": impute,
        "categorical": categorical,
        "date-format": date_format,
        "augment": augment,
        "tokenizer": tokenizer,
        "context": context,
    }

    with ranks.joined() as job, contextlib.ExitStack() as stack:
        is_first = job.rank == 0
        if is_first and not overwrite:
            folder.refuse_if_taken(resume=resume)
        waiting: Display = long_work if is_first else contextlib.nullcontext
        with waiting("Reading the data"):
            source = open_source(data, reading)
            held_out = open_source(validation_data, reading) if validation_data else validation or 0
        for name in (name for name, value in given.items() if value and name not in source.options):
            raise typer.BadParameter(f"it is not for data such as {data}", param_hint=f"--{name}")
        folder = replace(folder, companions=source.companions)
        # This may download, which shows its own progress.
        known = fitting.known_preparation(source, net, weights, settings)
        fitting.keep_grey(source, folder.model if resume and folder.model.exists() else weights)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as doubts:
            with waiting("Preparing the data"):
                shapes = inputs, outputs, sidecar, sizes
                plan = fitting.plan_for(source, settings.loss, known, net, *shapes)
                dataset = prepare(
                    source, plan, loss=settings.loss, held_out=held_out, seed=seed, known=known
                )
            learner = Learner(plan, dataset, settings, job, weights, threads)
        run = Run(plan, dataset, settings, learner, job, folder, weights is not None)
        if is_first:
            stack.enter_context(folder.held())
            if overwrite:
                folder.clear(weights)
            else:  # Another run may have come and gone meanwhile.
                folder.refuse_if_taken(resume=resume)
            console.introduce(plan, dataset, learner.trainer)
            for doubt in dict.fromkeys(str(each.message) for each in doubts):
                console.say(f"warning: {doubt}")
        if resume:
            run.resume()
        if (signal := run.train(checkpoint_seconds, patience)) is not None:
            raise typer.Exit(128 + signal if signal else 1)
    if is_first:
        history, best = run.position.history, run.position.best_epoch
        report = {"model": str(folder.model), **history[-1]}
        if best and folder.best in folder.files():
            report |= {"best_model": str(folder.best), "best_epoch": best}
            console.say(f"{folder.best}: {reports.line(history[best - 1], epochs)}")
        summary = f"{folder.model}: {reports.line(history[-1], epochs)}"
        print(json.dumps(report) if as_json else summary)


def _augmentations(texts: list[str] | None) -> list[str] | None:
    from shapewright.data.augmentation import KINDS

    kinds = {kind.strip() for text in texts or () for kind in text.split(",")}
    kinds = {"colour" if kind == "color" else kind for kind in kinds}
    _refuse(not kinds <= set(KINDS), "--augment", f"choose among {','.join(KINDS)}")
    return sorted(kinds) or None


def _refuse(is_wrong: bool, option: str, reason: str) -> None:
    if is_wrong:
        raise typer.BadParameter(reason, param_hint=option)
