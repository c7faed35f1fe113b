"""Reads the `--data` of `quantize` as a few small calls: calibration keeps all activations."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from shapewright.cli import inputs
from shapewright.data.sources.folder import visible_files
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.ir.arrays import Array
from shapewright.module import Signature
from shapewright.plan import Plan

Feeds = dict[str, Array]
T = TypeVar("T")

MOST_CALLS = 64
_ELEMENTS_PER_CALL = 2**14
_TOKENS_PER_CALL = 256


def of_plan(plan: Plan, data: Sequence[str], weights: str | None) -> list[Feeds]:
    """What `run` would take, or folders of that. Each line of a text is a sample."""
    paths = _files(data)
    if all(Path(each).suffix.lower() == ".txt" for each in paths) and _takes_ids(plan):
        return list(_texts(plan, paths, inputs.read_tokenizer(weights)))
    batches = inputs.read_inputs(plan, _some(paths, "files"), weights)
    return in_calls((each.arrays for each in batches), plan.signature)


def of_arrays(
    names: Collection[str], data: Sequence[str], optional: Collection[str]
) -> Iterator[Feeds]:
    paths = _files(data)
    for each in paths:
        if Path(each).suffix.lower() not in inputs.ARRAY_SUFFIXES:
            message = f"a network that has no plan takes .npy or .npz files, not {each}"
            raise ShapewrightError("E_ARGUMENT", message)
    calls = [[each] for each in paths] if all(map(_is_archive, paths)) else [paths]
    return (each.arrays for call in calls for each in inputs.array_batches(names, call, optional))


def in_calls(batches: Iterable[Feeds], signature: Signature) -> list[Feeds]:
    """Samples lie along the first axis, if that is equally long in all the arrays."""
    first = next(iter(signature.inputs.values())).sizes[:1]
    calls = []
    for batch in batches:
        lengths = {array.shape[:1] for array in batch.values()}
        if not first or len(lengths) > 1 or lengths & {(), (0,)}:
            calls.append(batch)
            continue
        ((length,),), (stated,) = lengths, first
        fitting = _ELEMENTS_PER_CALL * length // max(1, *(each.size for each in batch.values()))
        step = stated if isinstance(stated, int) else max(1, fitting)
        last = max(1, length - step + 1) if isinstance(stated, int) else length
        calls += [{n: a[at : at + step] for n, a in batch.items()} for at in range(0, last, step)]
    return _some(calls, "calls")


def _is_archive(path: str) -> bool:
    return Path(path).suffix.lower() == ".npz" and "=" not in Path(path).name


def _files(data: Sequence[str]) -> list[str]:
    found: list[str] = []
    for each in data:
        if not os.path.isdir(each):  # noqa: PTH112
            found.append(each)
        elif inside := sorted(visible_files(Path(each))):
            found += map(str, inside)
        else:
            raise ShapewrightError("E_FILE", f"the folder {each} has no samples")
    return found


def _takes_ids(plan: Plan) -> bool:
    return "input_ids" in plan.inputs or inputs.takes_text(plan)


def _texts(plan: Plan, paths: Sequence[str], tokenizer: Tokenizer) -> Iterator[Feeds]:
    (name, port), *others = ((n, p) for n, p in plan.inputs.items() if n not in plan.defaults)
    if needed := [other for other, each in others if each.dtype != "bool"]:
        message = f"this network also needs {listed(needed)}, which a text cannot give"
        raise ShapewrightError("E_ARGUMENT", message, fix="give all its inputs in a .npz file")
    lines = [line for path in paths for line in inputs.text_of(path).splitlines() if line.strip()]
    if not lines:
        raise ShapewrightError("E_FILE", f"{listed(paths)} has no text")
    rows, length = port.shape
    most = length if isinstance(length, int) else plan.signature.ranges[str(length)][-1]
    for line in _some(lines, "lines"):
        ids = np.array(tokenizer.encode(line)[: min(most, _TOKENS_PER_CALL)], port.dtype)
        shape = rows if isinstance(rows, int) else 1, most if most == length else len(ids)
        yield {name: np.resize(ids, shape)} | {other: np.ones(shape, bool) for other, _ in others}


def _some(items: Sequence[T], what: str) -> list[T]:
    """Evenly spaced, since data is often sorted by class."""
    if len(items) <= MOST_CALLS:
        return list(items)
    print(f"note: {MOST_CALLS} of the {len(items):,} {what} are used", file=sys.stderr)
    return [items[number * len(items) // MOST_CALLS] for number in range(MOST_CALLS)]
