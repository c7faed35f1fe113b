"""Reads the INPUT arguments of `run`: arrays, tables, pictures or text."""

from __future__ import annotations

import itertools
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapewright.data import Preparation, images, records
from shapewright.data.processors import recipe_of
from shapewright.data.sources import converted
from shapewright.data.sources.text import TEXT_SUFFIXES
from shapewright.data.tables import Dialect, Table, read_table
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, listed, read_source
from shapewright.diagnostics.files import is_file
from shapewright.ir.arrays import Array
from shapewright.native.arrays import with_defaults
from shapewright.plan import Plan, format_shape
from shapewright.uir.archives import read_arrays

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
TEXTS_PER_CALL = 32
ROWS_PER_CALL = 1024


class Batch(NamedTuple):
    """The inputs of one call, and a title for each of its rows; arrays have none.

    The batches of a `table` come in its order.
    """

    arrays: dict[str, Array]
    titles: Sequence[str] = ()
    table: Table | None = None


def read_inputs(
    plan: Plan,
    arguments: Sequence[str],
    weights: str | None,
    dialect: Dialect | None = None,
    imputes: bool = False,
) -> Iterator[Batch]:
    """The calls that the arguments ask for. The network's inputs say what kind they must be."""
    are_arrays = [Path(each).suffix.lower() in ARRAY_SUFFIXES for each in arguments]
    if all(are_arrays):
        batches = array_batches(plan.inputs, arguments, plan.defaults)
        filled = (Batch(dict(with_defaults(plan.signature, (), each.arrays))) for each in batches)
        return _as_in_training(plan, filled, weights)
    other = arguments[are_arrays.index(False)]
    if any(are_arrays):
        raise ShapewrightError("E_ARGUMENT", f"{other} cannot be given together with arrays")
    if _are_tables(plan, arguments, weights):
        return _table_batches(plan, arguments, weights, dialect or Dialect(), imputes)
    if takes_text(plan):
        return _text_batches(plan, arguments, read_tokenizer(weights))
    if images.takes_images(plan):
        return _image_batches(plan, arguments, weights)
    ports = listed(f"{name}={format_shape(port.shape)}" for name, port in plan.inputs.items())
    raise ShapewrightError(
        "E_ARGUMENT",
        f"this network takes {ports}, so {other} can be neither an image nor text",
        fix="give a .npy file for each input, or one .npz file; "
        "a model that was trained on a table takes .csv, .tsv, .xlsx or .parquet",
    )


def _are_tables(plan: Plan, arguments: Sequence[str], weights: str | None) -> bool:
    """A text file is one only for a model that was trained on a table."""
    others = {Path(each).suffix.lower() for each in arguments}.difference(records.SUFFIXES)
    if not others:
        return True
    if takes_text(plan) or not others.issubset(TEXT_SUFFIXES):
        return False
    trained = Preparation.of(weights)
    return bool(trained and trained.columns)


def takes_text(plan: Plan) -> bool:
    """Whether the inputs are token ids and, perhaps, their mask."""
    dtypes = [port.dtype for port in plan.inputs.values() if len(port.shape) == 2]
    is_all = len(dtypes) == len(plan.inputs)
    return is_all and dtypes[0] in ("int32", "int64") and dtypes[1:] in ([], ["bool"])


def read_tokenizer(weights: str | None) -> Tokenizer:
    return Tokenizer(tokenizer_location(weights))


def tokenizer_location(weights: str | None) -> str:
    if weights is None:
        raise ShapewrightError(
            "E_FILE",
            "text needs a tokenizer.json beside the weights",
            fix="give --weights hf://owner/repo or a model's folder, or token ids in a .npy file",
        )
    return weights


def array_batches(
    inputs: Collection[str], arguments: Sequence[str], optional: Collection[str] = ()
) -> Iterator[Batch]:
    named: dict[str, Array] = {}
    unnamed: list[Array] = []
    for argument in arguments:
        port, _, rest = argument.partition("=")
        path = Path(rest if port in inputs else argument)
        arrays = {"": _read_npy(path)} if path.suffix.lower() == ".npy" else read_arrays(path)
        if port in inputs and len(arrays) == 1:
            arrays = {port: next(iter(arrays.values()))}
        if known := arrays.keys() & set(inputs):
            if repeated := known & named.keys():
                raise ShapewrightError("E_BINDING", f"{listed(sorted(repeated))} is given twice")
            named |= {name: arrays[name] for name in known}
        elif len(arrays) == 1 or all(re.fullmatch(r"arr_\d+", name) for name in arrays):
            unnamed += arrays.values()
        else:
            message = f"{path} holds {listed(arrays)}, but the inputs are {listed(inputs)}"
            raise ShapewrightError("E_BINDING", message)
    open_ports = [name for name in inputs if name not in named]
    if len(unnamed) < len(open_ports):
        open_ports = [name for name in open_ports if name not in optional]
    if len(inputs) == 1 and unnamed and not named:
        yield from (Batch({open_ports[0]: array}) for array in unnamed)
    elif len(unnamed) == len(open_ports):
        yield Batch(named | dict(zip(open_ports, unnamed, strict=True)))
    else:
        raise ShapewrightError(
            "E_BINDING",
            f"this network takes {listed(inputs)}, and got {len(named) + len(unnamed)}",
            fix="give one array for each, in order or as NAME=FILE",
        )


def _as_in_training(plan: Plan, batches: Iterator[Batch], weights: str | None) -> Iterator[Batch]:
    """`train` converts arrays to the inputs' dtypes, so a model that it made takes the same."""
    first = next(batches)  # A faulty file is reported before the weights are fetched.
    trained = Preparation.of(weights)
    if trained is not None and (trained.columns or trained.image):
        kind = "a table" if trained.columns else "images"
        note = f"training scaled the values of {kind}, but arrays are taken as they are"
        print(f"note: {note}", file=sys.stderr)
        trained = None
    for arrays, *_ in itertools.chain([first], batches):
        if trained is not None:
            arrays = {
                n: converted(a, plan.inputs[n].dtype, f"input {n}") for n, a in arrays.items()
            }
        yield Batch(arrays)


def _table_batches(
    plan: Plan,
    arguments: Sequence[str],
    weights: str | None,
    dialect: Dialect,
    imputes: bool,
) -> Iterator[Batch]:
    preparation = Preparation.of(weights)
    if preparation is None or not preparation.columns:
        raise ShapewrightError(
            "E_ARGUMENT",
            f"{arguments[0]} is a table, but these weights do not say which columns they take",
            fix="give a model that `train` made from a table, or the inputs in a .npy file",
        )
    name, batch = next(iter(plan.inputs)), plan.input_shape[0]
    step = batch if isinstance(batch, int) else ROWS_PER_CALL
    preparation = replace(preparation, imputes=imputes or preparation.imputes)
    for argument in arguments:
        table = read_table(Path(argument), [each.name for each in preparation.columns], dialect)
        with warnings.catch_warnings(record=True, action="always") as doubts:
            features = preparation.features(table)
        for doubt in doubts:
            print(f"warning: {doubt.message}", file=sys.stderr)
        for start in range(0, len(table), step):
            titles = [f"{argument}:{line}" for line in table.lines[start : start + step].tolist()]
            yield Batch({name: features[start : start + step]}, titles, table)


def _read_npy(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # A damaged header fails anywhere in Python's own parser.
        message = f"{path} is not a sound .npy file of numbers: {error}"
        raise ShapewrightError("E_FILE", message, fix="write it with numpy.save") from None


def _image_batches(plan: Plan, arguments: Sequence[str], weights: str | None) -> Iterator[Batch]:
    (name,) = plan.inputs
    _, channels, height, width = plan.input_shape
    for argument in arguments:
        if os.path.isdir(argument):  # noqa: PTH112
            fix = f"give its images, as in {Path(argument, '*.png')}"
            raise ShapewrightError("E_FILE", f"cannot read {argument}: it is a folder", fix=fix)
        if not is_file(argument):
            raise ShapewrightError("E_FILE", f"cannot read {argument}: there is no such file")
    trained = Preparation.of(weights)
    recipe = (trained and trained.image) or (recipe_of(weights) if weights else None)
    if recipe is None:
        is_imagenet = channels == 3 and plan.output_shape[1:] == (1000,)
        recipe = images.IMAGENET if is_imagenet else images.Recipe()
        what = "cropped and normalised as for ImageNet" if is_imagenet else "scaled to 0..1"
        print(f"note: no config states how to prepare images, so they are {what}", file=sys.stderr)
    if isinstance(height, int) and isinstance(width, int):
        recipe = recipe.fitted((height, width))
    for argument in arguments:
        yield Batch({name: images.read_image(Path(argument), int(channels), recipe)}, [argument])


def _text_batches(plan: Plan, arguments: Sequence[str], tokenizer: Tokenizer) -> Iterator[Batch]:
    """Texts share a call only if a mask can hide their padding."""
    ids_name, *mask_name = plan.inputs
    rows, fixed_length = plan.input_shape
    step = TEXTS_PER_CALL if mask_name and not isinstance(rows, int) else 1
    for start in range(0, len(arguments), step):
        titles = arguments[start : start + step]
        tokens = [tokenizer.encode(text_of(title)) for title in titles]
        if not all(tokens):
            raise ShapewrightError("E_ARGUMENT", "a text is empty")
        lengths = np.array([len(each) for each in tokens])
        least = fixed_length if mask_name and isinstance(fixed_length, int) else 0
        mask = np.arange(max(lengths.max(), least)) < lengths[:, None]
        ids = np.zeros(mask.shape, plan.input_dtype)
        ids[mask] = np.concatenate(tokens)
        yield Batch({ids_name: ids} | dict.fromkeys(mask_name, mask), titles)


def text_of(argument: str) -> str:
    """The argument itself, or what is in the `.txt` file that it names."""
    if argument.lower().endswith(".txt") and (" " not in argument or is_file(argument)):
        return read_source(argument, code="E_FILE").text.rstrip("\n")
    return argument.encode(errors="replace").decode()
