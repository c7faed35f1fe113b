"""`quantize`: a model in, and a smaller, quicker one out."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from shapewright import dims
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.diagnostics.progress import long_work
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import DType, Node, Op, composite_name, post_order
from shapewright.ir.program import Program
from shapewright.native import Model
from shapewright.quantization.calibration import observe
from shapewright.quantization.choices import Choice, Policy
from shapewright.quantization.layers import Layer, find_layers, with_layers_in_view
from shapewright.quantization.report import FLOAT, LayerReport, Report
from shapewright.quantization.rewriting import rewritten
from shapewright.quantization.smoothing import channel_factors, random_text
from shapewright.weights.files import paged_out, release

BITS = {"int8": 8, "int4": 4}
# Several times what a well-behaved layer loses.
_MAX_ERRORS = {"int8": 0.08, "int4": 0.25}


class QuantizedModel(Model):
    """A `Model` like any other, which also tells how it was made."""

    report: Report


@coding_memory_errors("quantising")
def quantize(
    model: Model,
    to: str = "int8",
    calibration: Iterable[Any] | None = None,
    *,
    keep: str | Sequence[str] = (),
    max_error: float | None = None,
) -> QuantizedModel:
    """A new model whose weights are `"int8"` or `"int4"`. Its `report` says what each layer became.

    `calibration` lists typical calls: each an array, a tuple of them, or a mapping by name. A layer
    stays in float if its weight's key matches a glob in `keep`, or its error is over `max_error`.
    """
    _check_arguments(model, to, calibration)
    module, state, settings = model.module, model.stored_state, model.settings
    program = with_layers_in_view(module.program)
    layers = find_layers(program)
    policy = Policy(
        BITS[to],
        settings.target,
        _is_language_model(program, layers),
        settings.numerics.mixes_neighbours,
        checked_number(
            "max_error", _MAX_ERRORS[to] if max_error is None else max_error, float, least=0
        ),
        _patterns(keep, layers),
        model.varying.forms,
    )
    if any(key.endswith(".codes") and w.dtype is DType.I8 for key, w in module.state.items()):
        fix = "start from the float model"
        raise ShapewrightError("E_ARGUMENT", "the model is quantised already", fix=fix)
    observed, run_on = {}, partial(observe, module, state, settings, model.varying, layers)
    if calibration is not None:
        observed = run_on(calibration)
    elif policy.prefers_blocks and (text := random_text(module.signature)):
        # A signature does not tell all that a model refuses, such as too long a text.
        with contextlib.suppress(ShapewrightError):
            observed = run_on(text)
    seen = {layer: observed.get((layer.x, layer.channel_axis)) for layer in layers}

    sharing: dict[Node, list[Layer]] = defaultdict(list)
    for layer in layers:
        sharing[layer.weight].append(layer)
    heads, choices = _heads(program, layers), dict[Layer, Choice]()
    with long_work("Quantising"):
        smoothing = channel_factors(layers, state, seen) if policy.prefers_blocks else {}
        for users in sharing.values():
            choices |= policy.choose(users, not heads.isdisjoint(users), state, seen, smoothing)
            if users[0].name in state:
                release(state[users[0].name])
    chosen = {layer: each.quantized for layer, each in choices.items() if each.quantized}
    small, small_state = rewritten(module, program, state, chosen)
    # The kernels read packed copies, so only an embedding's rows are ever paged in again.
    small_state |= paged_out({key: x for key, x in small_state.items() if key not in state})

    result = QuantizedModel(small, small_state, settings, model.varying)
    result.metadata = dict(model.metadata)
    rows = (*(_row(each, choices[each]) for each in layers), *_other_rows(program, layers))
    result.report = Report(to, tuple(dict.fromkeys(rows)), _bytes(state), _bytes(small_state))
    return result


def _check_arguments(model: object, to: object, calibration: object) -> None:
    if not isinstance(model, Model):
        message = f"quantize takes a Model, not {type(model).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix="make one with compile or load")
    if not isinstance(to, str) or to not in BITS:
        message = f"a model is quantised to {listed(list(BITS), 'or')}, not {to!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message)
    is_one_call = isinstance(calibration, Mapping | str | bytes) or hasattr(calibration, "shape")
    if calibration is not None and (is_one_call or not isinstance(calibration, Iterable)):
        message = f"calibration must be a list of calls, not {type(calibration).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix="give one call as [x] or [feeds]")


def _patterns(keep: Any, layers: Sequence[Layer]) -> list[str]:
    patterns = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    for each in patterns:
        if not (isinstance(each, str) and any(fnmatchcase(layer.name, each) for layer in layers)):
            example = f"name a weight, such as {layers[0].name!r}" if layers else None
            message = f"keep has {each!r:.60}, which matches no layer"
            raise ShapewrightError("E_ARGUMENT", message, fix=example)
    return patterns


def _is_language_model(program: Program, layers: Sequence[Layer]) -> bool:
    """Whether it gives a logit for each of the ids that it takes.

    A table of positions or of segments may also be as long as an output is, by chance.
    """
    tables = [
        layer.shape[:1]
        for layer in layers
        if layer.kind == "embedding" and any(x.op is Op.INPUT for x in post_order([layer.x]))
    ]
    vocabulary = max(tables, default=None)
    return any(output.shape[-1:] == vocabulary for output in program.outputs.values())


def _heads(program: Program, layers: Sequence[Layer]) -> set[Layer]:
    """The layers that an output follows from with no other layer between."""
    by_node = {layer.node: layer for layer in layers}
    near = post_order(program.outputs.values(), lambda n: () if n in by_node else n.operands)
    found = [by_node[node] for node in near if node in by_node]
    # Along a residual stream that is most of them, and only the last is a head.
    return {*found} if len(found) <= len(program.outputs) else set()


def _row(layer: Layer, choice: Choice) -> LayerReport:
    form = str(choice.quantized.scheme) if choice.quantized else FLOAT
    return LayerReport(layer.name, layer.kind, layer.shape, form, choice.error, choice.reason)


def _other_rows(program: Program, layers: Sequence[Layer]) -> Iterator[LayerReport]:
    """The matrices that belong to no layer."""
    known = {*post_order(layer.weight for layer in layers)}
    for node in post_order(program.roots):
        for weight in (each for each in node.operands if each.op is Op.WEIGHT):
            shape = tuple(map(dims.typical, weight.shape))
            if (
                weight not in known
                and weight.dtype.is_float
                and max(shape, default=1) < math.prod(shape)
            ):
                known.add(weight)
                user = composite_name(node)
                reason = (
                    f"{user} has no quantised form"
                    if user
                    else "nothing multiplies by it as a layer"
                )
                yield LayerReport(weight.attrs["name"], "other", shape, FLOAT, None, reason)


def _bytes(state: Mapping[str, Array]) -> int:
    return sum({id(array): array.nbytes for array in state.values()}.values())
