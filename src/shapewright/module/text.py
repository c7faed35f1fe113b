"""A module that has no plan, as JSON around the text of its program. It is only data."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Symbol, evaluate
from shapewright.ir.format import format_program, parse
from shapewright.ir.format.extended import is_symbol_name
from shapewright.ir.nodes import DType
from shapewright.ir.passes import expand_composites
from shapewright.module.digests import builtin_composites, has_user_composites
from shapewright.module.guards import Guard
from shapewright.module.module import Module
from shapewright.module.signature import Signature

VERSION = 1

# The type of each field, and of its items.
_FIELDS: dict[str, tuple[type, type]] = {
    "program": (str, str),
    "inputs": (list, str),
    "guards": (dict, str),
    "frozen": (list, str),
    "ties": (dict, str),
}


def to_json(module: Module) -> str:
    """A user's composites are expanded, since the reader will not have them."""
    program, state = replace(module.program, bindings={}), module.state
    if has_user_composites(program):
        program = expand_composites(program, builtin_composites())
    spelled = {name: Symbol(word).expr for name, word in _words(module.signature).items()}
    guards = (each._replace(size=evaluate(each.size, spelled)) for each in module.signature.guards)
    fields = {
        "version": VERSION,
        "program": format_program(program),
        "inputs": list(program.inputs),
        "guards": {str(each): each.needed_by or "" for each in guards},
        "frozen": [
            key
            for key, each in state.items()
            if each.dtype is DType.F32 and not (each.trainable or each.tied_to)
        ],
        "ties": {key: each.tied_to for key, each in state.items() if each.tied_to},
    }
    if module.signature.defaults:
        fields["defaults"] = dict(module.signature.defaults)
    return json.dumps(fields | {"sha256": _checksum(fields)})


def from_json(text: str) -> Module:
    """Read what `to_json` wrote. The program is verified, and can name no file."""
    fields = _checked_fields(text)
    program = parse(fields["program"], name="<saved program>")
    if sorted(fields["inputs"]) != sorted(program.inputs):
        raise _malformed("its inputs are not those of its program")
    program = replace(program, inputs={name: program.inputs[name] for name in fields["inputs"]})
    named = {word: Symbol(name).expr for name, word in _words(Signature.of(program)).items()}
    guards = (Guard.parse(each, user or None) for each, user in fields["guards"].items())
    return Module.of(
        program,
        [each._replace(size=evaluate(each.size, named)) for each in guards],
        frozen=set(fields["frozen"]),
        ties=fields["ties"],
        defaults=fields.get("defaults", {}),
    )


def _words(signature: Signature) -> dict[str, str]:
    """How guards spell each symbol: by its name, unless some name cannot stand in a size."""
    are_words = all(map(is_symbol_name, signature.symbols))
    return {name: name if are_words else f"s{n}" for n, name in enumerate(signature.symbols)}


def _checked_fields(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise _malformed("it is not JSON") from None
    if not isinstance(fields, dict) or "version" not in fields:
        raise _malformed("it has no version")
    if fields["version"] != VERSION:
        raise ShapewrightError(
            "E_STATE_VERSION",
            f"the module has version {fields['version']!r:.20}, but this release reads {VERSION}",
            fix="upgrade Shapewright",
        )
    checksum = fields.pop("sha256", None)
    if odd := sorted((fields.keys() - {"defaults"}) ^ {"version", *_FIELDS}):
        raise _malformed(f"it {'lacks' if odd[0] in _FIELDS else 'also has'} {odd[0]!r:.60}")
    for name, (kind, item) in _FIELDS.items():
        value = fields[name]
        items = value.values() if isinstance(value, dict) else value
        if not (isinstance(value, kind) and (kind is str or set(map(type, items)) <= {item})):
            raise _malformed(f"its {name} must be a {kind.__name__} of text")
    defaults = fields.get("defaults", {})
    if not isinstance(defaults, dict) or not all(
        name in fields["inputs"] and isinstance(n, int | float) for name, n in defaults.items()
    ):
        raise _malformed("its defaults must map inputs to numbers")
    if checksum != _checksum(fields):
        message = "the saved module does not match its checksum, so it was changed or damaged"
        raise ShapewrightError("E_INTEGRITY", message, fix="save the model again")
    return fields


def _checksum(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _malformed(reason: str) -> ShapewrightError:
    return ShapewrightError("E_SCHEMA", f"the saved module is malformed: {reason}")
