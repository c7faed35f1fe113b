"""The shapes and dtypes that are stated outside a config: by a caller, or in a sidecar file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from shapewright.diagnostics import Note, ShapewrightError, Source, Span, listed, read_source
from shapewright.plan import Input, Stated, read_inputs, read_shapes

_EXAMPLE = 'write {"input_shape": ["B", 16], "output_shape": ["B", 10]}'


@dataclass(frozen=True, slots=True)
class Contract:
    """What is stated about a network's ends, as the user gave it. None states nothing."""

    input_shape: Any = None
    output_shape: Any = None
    input_dtype: Any = None
    dtype: Any = None

    def over(self, weaker: Contract) -> Contract:
        """This contract, completed from `weaker`."""
        pairs = ((getattr(self, each.name), getattr(weaker, each.name)) for each in fields(self))
        return Contract(*(theirs if ours is None else ours for ours, theirs in pairs))

    def inputs(self, declared: Mapping[str, Input] | None = None) -> dict[str, Input]:
        """The inputs: those that the file `declared`, if any, overridden by this contract."""
        if declared is None:
            return read_inputs(self.input_shape, self.input_dtype)
        shapes = {name: each.shape for name, each in declared.items()}
        given = _overrides(self.input_shape, shapes, "input_shape")
        unread = {name: [... if size is None else size for size in shapes[name]] for name in shapes}
        dtypes = read_inputs(unread, self.input_dtype)
        return {
            name: Input(
                given.get(name, each.shape),
                dtypes[name].dtype or each.dtype,
                None if name in given else each.span,
            )
            for name, each in declared.items()
        }

    def fill_dtypes(self, declared: dict[str, Input]) -> dict[str, Input]:
        """The inputs that the file `declared`, with this contract's dtypes where it states none.

        A dtype that names no input is for all of them, so it counts only if none has its own.
        """
        are_stated = [each.dtype is not None for each in declared.values()]
        if all(are_stated) or (any(are_stated) and not isinstance(self.input_dtype, Mapping)):
            return declared
        ours = Contract(input_dtype=self.input_dtype).inputs(declared)
        return {name: each if each.dtype else ours[name] for name, each in declared.items()}

    def output_shapes(self, declared: Mapping[str, Any] | None = None) -> dict[str, Stated]:
        """The output shapes that this contract states, under the names that the file `declared`."""
        if declared is None and self.output_shape is not None:
            return read_shapes(self.output_shape, "output_shape", "output")
        return _overrides(self.output_shape, declared or {}, "output_shape")


def sidecar_of(path: str | os.PathLike[str]) -> Path:
    """Where the contract of a config file is looked for: `net.json` for `net.hndl`."""
    return Path(path).with_suffix(".json")


def read_sidecar(path: str | os.PathLike[str]) -> Contract:
    """The contract in a JSON file. Other keys are ignored."""
    source = read_source(path, code="E_SCHEMA")
    try:
        data = json.loads(source.text)
    except json.JSONDecodeError as error:
        raise ShapewrightError(
            "E_SCHEMA",
            f"{source.name} is not valid JSON: {error.msg.removesuffix(' at')}",
            span=_point(source, error.lineno, error.colno),
            fix=_json_advice(source.text[: error.pos], source.text[error.pos :]),
        ) from None
    except (RecursionError, ValueError):
        message = f"{source.name} is nested too deeply, or holds too long a number"
        raise ShapewrightError("E_SCHEMA", message) from None
    if not isinstance(data, dict):
        raise ShapewrightError(
            "E_SCHEMA",
            f"{source.name} must hold a JSON object",
            fix=_EXAMPLE,
        )
    contract = Contract(*(data.get(each.name) for each in fields(Contract)))
    try:
        if contract.input_shape is not None:
            contract.inputs()
        contract.output_shapes()
    except ShapewrightError as error:
        raise error.replace(notes=(*error.notes, Note(f"read from {source.name}"))) from None
    return contract


def _json_advice(before: str, rest: str) -> str:
    """What to do about JSON that cannot be read from `rest` onwards."""
    if re.match(r",\s*[]}]", rest) or (before.rstrip().endswith(",") and rest[:1] in ("]", "}")):
        return "delete the comma after the last item"
    if rest.startswith(("#", "/", "```")):
        return "delete this: JSON has no comments or fences"
    if re.match(r"[A-Za-z'\u2018\u201c(]", rest):
        return 'put names in straight double quotes and shapes in square brackets: ["B", 16]'
    return _EXAMPLE


def _point(source: Source, line: int, column: int) -> Span:
    return Span(source, line, column, line, column + 1)


def _overrides(value: Any, declared: Mapping[str, Any], what: str) -> dict[str, Stated]:
    if value is None:
        return {}
    shapes = read_shapes(value, what, next(iter(declared)))
    unknown = [name for name in shapes if name not in declared]
    if unknown or (len(declared) > 1 and not isinstance(value, Mapping)):
        raise ShapewrightError(
            "E_SCHEMA",
            f"the config declares {listed(declared, 'and')}, "
            f"but {what} names {listed(unknown, 'and') or 'none of them'}",
        )
    return shapes
