"""What `run` does with a network's outputs: names the top classes, prints arrays or saves them."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from shapewright import zoo
from shapewright.cli import inputs, networks, predictions
from shapewright.cli.definitions import ZOO_PREFIX
from shapewright.data import Preparation
from shapewright.data.images import takes_images
from shapewright.data.tokenizer import Tokenizer
from shapewright.diagnostics import ShapewrightError, listed, read_source
from shapewright.ir.arrays import Array
from shapewright.ir.composites.declaration import final_composite
from shapewright.native.networks import native_module
from shapewright.pipelines.readings import chances_of
from shapewright.plan import Plan, format_shape
from shapewright.uir.archives import write_arrays
from shapewright.weights import companion_json

Outputs: TypeAlias = Mapping[str, Array]
Namer: TypeAlias = Callable[[int], str]
Entry: TypeAlias = dict[str, Any]
"""What is reported of one input, as `--json` prints it."""

DEFAULT_TOP = 5


def class_namer(plan: Plan, weights: str | None, labels: Path | None) -> Namer | None:
    """What each class is called, if the network is a classifier."""
    count = plan.output_shape[-1]
    has_scores = len(plan.outputs) == 1 and len(plan.output_shape) == 2
    names: Sequence[str] = ()
    trained = Preparation.of(weights) if has_scores else None
    if trained and trained.classes:
        count = len(trained.classes)  # Two may share a lone logit.
    if labels is not None:
        names = _read_labels(labels, plan, count if has_scores else None)
    elif trained:
        return trained.classes.__getitem__ if trained.classes else None
    elif has_scores and weights is not None and count != 1:  # A lone output is a score.
        names = published_names(weights)
        if not names and count == 1000 and takes_images(plan):
            names = zoo.imagenet_classes()
    return names.__getitem__ if len(names) == count else None


def label_names(plan: Plan, weights: str, labels: Path | None) -> list[str]:
    """The names of what the last axis scores, for a network that is known to be a classifier."""
    count = int(plan.output_shape[-1])
    if labels is not None:
        return _read_labels(labels, plan, count)
    trained = Preparation.of(weights)
    names = list(trained.classes) if trained else published_names(weights)
    return names if len(names) == count else [f"LABEL_{number}" for number in range(count)]


def _read_labels(path: Path, plan: Plan, count: object) -> list[str]:
    lines = read_source(path, code="E_FILE").text.split("\n")
    names = [line.strip() for line in lines if line.strip()]
    if len(names) != count:
        raise ShapewrightError(
            "E_ARGUMENT",
            f"{path} has {len(names)} names, but the output is {format_shape(plan.output_shape)}",
            fix="write one line for each class",
        )
    return names


def gives_classes(net: str, plan: Plan, weights: str | None) -> bool:
    """Whether something shows that an output `[B, n]` with no names scores classes."""
    if (width := plan.output_shape[1]) == 1:
        return False
    config = companion_json(weights, "config.json") if weights else {}
    return (
        net in [ZOO_PREFIX + name for name in zoo.CLASSIFIERS]
        or config.get("num_classes") == width
        or str(config.get("architectures")).endswith("ForImageClassification']")
        or final_composite(*native_module(plan, "run").program.outputs.values())
        in ("softmax", "log_softmax")
    )


def token_namer(plan: Plan, weights: str | None) -> Namer | None:
    """The text of each token, if the network's output scores its tokenizer's vocabulary."""
    tokenizer = inputs.read_tokenizer(weights)
    # The table of embeddings may have spare rows, and the output then has as many.
    rows = (entry.shape[0] for entry in plan.state.values() if len(entry.shape) == 2)
    table = next((count for count in rows if count >= tokenizer.vocabulary_size), None)
    if len(plan.outputs) > 1 or plan.output_shape[-1] not in (table, tokenizer.vocabulary_size):
        return None
    return token_text(tokenizer)


def token_text(tokenizer: Tokenizer) -> Namer:
    return lambda token: repr(tokenizer.decode([token], skip_special_tokens=False))


def both_chances(logits: Array) -> Array:
    """The probabilities of two classes, from the lone logit `[B, 1]` of the second."""
    return np.exp(-np.logaddexp(0, logits.astype(np.float64) * [1, -1]))


def chances_apart(logits: Array) -> Array:
    """The probability of each of `[n]` labels, any number of which may hold."""
    return both_chances(logits[:, None])[:, 1]


def is_multi_label(weights: str) -> bool:
    problem = companion_json(weights, "config.json").get("problem_type")
    return problem == "multi_label_classification"


def top_classes(
    scores: Array, namer: Namer, count: int, *, are_apart: bool = False
) -> list[dict[str, Any]]:
    """The likeliest classes of one sample; for a sequence, of its last position."""
    chances = (scores[-1] if scores.ndim == 2 else scores).astype(np.float64)
    if are_apart:
        chances = chances_apart(chances)
    elif not (chances.min() >= 0 and abs(chances.sum() - 1) < 1e-4):  # Unless a softmax made them.
        chances = chances_of(chances)
    return likeliest(chances, namer, count)


def likeliest(chances: Array, namer: Namer, count: int) -> list[dict[str, Any]]:
    best = np.argsort(-chances, kind="stable")[:count].tolist()
    return [{"index": i, "name": namer(i), "probability": float(chances[i])} for i in best]


def report(entries: Iterable[Entry], *, has_titles: bool = False, as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(list(entries), default=lambda array: array.tolist()))
        return
    for entry in entries:
        if has_titles and "input" in entry:
            print(f"{title_of(entry['input'])}:")
        print(_formatted(entry), flush=True)


def title_of(subject: object) -> str:
    return " | ".join(subject) if isinstance(subject, tuple) else str(subject)


def _formatted(entry: Entry) -> str:
    match entry:
        case {"top": classes}:
            return _format_classes(classes)
        case {"blanks": blanks}:
            return "\n\n".join(map(_format_classes, blanks))
        case {"entities": found}:
            lines = ("{probability:6.1%}  {name}  {text}".format_map(each) for each in found)
            return "\n".join(lines) or "no entities"
        case {"answer": answer}:
            return "{probability:6.1%}  {text}".format_map(answer)
        case {"score": score}:
            return f"score: {score:.6g}"
        case {"segments": segments}:
            return "\n".join("{start:8.2f} {end:8.2f}  {text}".format_map(x) for x in segments)
        case {"text": text}:
            return str(text)
    return _format_arrays(entry["outputs"])


def _format_classes(classes: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(
        f"{each['probability']:6.1%}  {each['name']} ({each['index']})" for each in classes
    )


def _format_arrays(outputs: Outputs) -> str:
    return "\n".join(
        f"{name}: {array.dtype.name}{format_shape(array.shape)}\n"
        + np.array2string(array, precision=5, threshold=200, suppress_small=True)
        for name, array in outputs.items()
    )


def check_destination(path: Path, outputs: Collection[str]) -> None:
    """Refuse, before any work is done, a file that the outputs cannot be saved to."""
    if path.suffix not in (".npy", ".npz", *predictions.SUFFIXES):
        message = f"-o takes a .npy, .npz, .csv or .tsv file, not {path.name}"
        raise ShapewrightError("E_ARGUMENT", message)
    if path.suffix == ".npy" and len(outputs) > 1:
        message = f"a .npy file holds one array, and the outputs are {listed(outputs)}"
        raise ShapewrightError("E_ARGUMENT", message, fix=f"write -o {path.with_suffix('.npz')}")
    networks.require_folder_of(path)


def save(path: Path, calls: Sequence[Outputs]) -> None:
    """Write the outputs of all calls, joined along the batch."""
    if path.suffix in predictions.SUFFIXES:
        predictions.write(path, (predictions.Call(inputs.Batch({}), each) for each in calls))
        return
    try:
        joined = {
            name: np.concatenate([call[name] for call in calls]) if calls[1:] else first
            for name, first in calls[0].items()
        }
    except ValueError:
        message = "the outputs of these inputs differ in shape, so they cannot share a file"
        raise ShapewrightError("E_RUNTIME", message, fix="run them one at a time") from None
    if path.suffix == ".npz":
        write_arrays(path, joined)
        return
    try:
        np.save(path, next(iter(joined.values())))
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot write {path}: {error.strerror}") from None


def published_names(weights: str) -> list[str]:
    """The classes in transformers' `id2label`, or timm's `label_names`."""
    config = companion_json(weights, "config.json")
    names = config.get("id2label") or config.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(index), index) for index in range(len(names))]
    return list(map(str, names)) if isinstance(names, list) else []
