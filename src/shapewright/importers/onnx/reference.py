"""The manual's account of which operators are supported, made from the table."""

from __future__ import annotations

import onnx
from onnx import ModelProto, NodeProto

from shapewright.importers.onnx import operators as operators
from shapewright.importers.onnx.files import Files
from shapewright.importers.onnx.graphs import Context
from shapewright.importers.onnx.table import ENTRIES, NEWEST_OPSET, OLDEST_OPSET
from shapewright.importers.onnx.tensors import Tensors


def unsupported_operators() -> dict[str, list[int]]:
    """The opsets in which each operator exists, and has neither an entry nor a function body."""
    found: dict[str, list[int]] = {}
    names = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain})
    for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1):
        model = ModelProto(opset_import=[onnx.helper.make_opsetid("", opset)])
        context = Context.of(model, Tensors(Files(b"")))
        for name in names:
            if onnx.defs.has(name, opset) and context.meaning(NodeProto(op_type=name)) is None:
                found.setdefault(name, []).append(opset)
    return dict(sorted(found.items()))


def support_text() -> str:
    missing = ", ".join(
        f"`{name}`" + ("" if NEWEST_OPSET in opsets else f" (up to opset {opsets[-1]})")
        for name, opsets in unsupported_operators().items()
    )
    others = ", ".join(f"`{domain}.{name}`" for domain, name in sorted(ENTRIES) if domain)
    limited: dict[str, dict[str, None]] = {}
    for (domain, name), entries in sorted(ENTRIES.items()):
        for entry in (each for each in entries if each.limits):
            limited.setdefault(entry.limits, {})[
                f"`{domain}.{name}`" if domain else f"`{name}`"
            ] = None
    rows = "".join(f"| {', '.join(names)} | {limits} |\n" for limits, names in limited.items())
    return (
        f"Opsets {OLDEST_OPSET} to {NEWEST_OPSET} are read, each by its own meaning, and so are "
        "local functions. Every operator of the default domain is supported but these:\n\n"
        f"{missing}.\n\n"
        + (f"From other domains, these are supported:\n\n{others}.\n\n" if others else "")
        + f"Some operators are supported in part:\n\n| Operator | Refuses |\n|---|---|\n{rows}"
    )
