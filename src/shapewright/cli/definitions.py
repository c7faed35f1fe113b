"""Finds the definitions that a command line names, and checks them. Typer is not imported."""

from __future__ import annotations

import ast
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapewright.cli import uses_color
from shapewright.diagnostics import ShapewrightError, listed, read_source
from shapewright.diagnostics.files import is_file

if TYPE_CHECKING:
    from shapewright.plan import Plan

ZOO_PREFIX = "zoo:"
SAVED_SUFFIXES = (".json", ".safetensors")
FOREIGN_FORMATS = {".onnx": "ONNX", ".pt2": "an exported program"}


def split_arguments(net: str) -> tuple[str, dict[str, Any]]:
    """The two parts of `zoo:llama(layers=2)`."""
    if not (parts := re.fullmatch(r"(.+?)(\(\s*\w+\s*=.*\))", net)) or os.path.exists(net):  # noqa: PTH110
        return net, {}
    try:
        match ast.parse("f" + parts[2], mode="eval").body:
            case ast.Call(ast.Name(), [], keywords):
                return parts[1], {str(each.arg): ast.literal_eval(each.value) for each in keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    fix = """write numbers, lists and quoted strings, as in 'zoo:llama(layers=2, head="none")'"""
    raise ShapewrightError("E_SYNTAX", f"{parts[2]:.100} is not a list of arguments", fix=fix)


def is_checkpoint(net: str) -> bool:
    """Whether NET is a GGUF file or a folder, here or on the Hub, that describes its network."""
    if net.startswith("hf:"):
        return Path(net).suffix.lower() not in (*FOREIGN_FORMATS, *SAVED_SUFFIXES)
    if not os.path.isdir(net):  # noqa: PTH112
        return Path(net).suffix.lower() == ".gguf"
    from shapewright.importers.families.recognition import has_config

    return has_config(net)


def resolved(net: str, **options: Any) -> Plan:
    """The plan of a definition or a checkpoint, with the options of `resolve_file`."""
    net, arguments = split_arguments(net)
    if is_checkpoint(net):
        from shapewright.importers.families.table import resolve_checkpoint

        return resolve_checkpoint(net, arguments=arguments, **options)
    from shapewright.language import resolve_file

    return resolve_file(definition_path(net), arguments=arguments, **options)


def definition_path(net: str) -> Path:
    """The file that `zoo:NAME` or a path means."""
    if net.endswith(".hndl") and not net.startswith(ZOO_PREFIX):
        return Path(net)
    if kind := FOREIGN_FORMATS.get(Path(net).suffix.lower()):
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"{net} is {kind}, and this command needs a network in the language",
            fix="inspect, run, bench, lower, quantize and export take it",
        )
    from shapewright import zoo

    if net.startswith(ZOO_PREFIX):
        return zoo.path_of(net.removeprefix(ZOO_PREFIX))
    path, is_folder = Path(net), os.path.isdir(net)  # noqa: PTH112 (Path's raises for a long name)
    if is_folder or not os.path.exists(net):  # noqa: PTH110
        meant = [*filter(is_file, (f"{net}.hndl", str(path / "model.safetensors")))]
        meant += [ZOO_PREFIX + net] if net in zoo.NAMES else []
        if meant:
            problem = "it is a folder" if is_folder else "there is no such file"
            fix = f"write {listed(meant, 'or')}"
            raise ShapewrightError("E_FILE", f"cannot read {net}: {problem}", fix=fix)
    return path


def saved_plan(path: Path) -> Plan:
    """The plan in a `.json` file or a saved model."""
    from shapewright.plan import Plan

    if path.suffix == ".json":
        saved = read_source(path, code="E_SCHEMA").text
        if '"input_shape"' in saved and '"nodes"' not in saved:
            fix = f"give its network, {path.with_suffix('.hndl')}"
            raise ShapewrightError("E_FILE", f"{path} is a sidecar, not a plan", fix=fix)
        return Plan.from_json(saved)
    from shapewright.weights.saved import read_saved

    return Plan.from_json(read_saved(path).plan_json)


def check_all(paths: list[str], *, as_json: bool = False, **options: Any) -> int:
    """Report on each file, resolved with the options of `check_file`, and give the exit status."""
    reports = []
    for name in list(_definitions(paths)):
        try:
            report = _summary(name, options)
            counts = f"nodes={report['nodes']}, params={report['parameters']:,}"
            if not as_json:
                print(f"✓ {name} ({counts if report['nodes'] else 'macros only'})", flush=True)
        except ShapewrightError as error:
            report = {"path": name, "ok": False, "errors": list(map(_fault, error.errors))}
            if not as_json:
                print(f"✗ {name}: {error.render(color=uses_color())}", file=sys.stderr)
        reports.append(report)
    failed = sum(not report["ok"] for report in reports)
    if as_json:
        print(json.dumps(reports, indent=2))
    else:
        print(f"\nCheck completed: {len(reports) - failed} passed, {failed} failed.")
    return 1 if failed else 0


def _definitions(paths: list[str]) -> Iterator[str]:
    for name in paths:
        folder = Path(name)
        if not folder.is_dir():
            yield name
            continue
        found = [
            str(path)
            for path in sorted(folder.rglob("*.hndl"))
            if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        ]
        if not (found or is_checkpoint(name)):
            raise ShapewrightError("E_FILE", f"there are no .hndl files in {name}")
        yield from found or [name]


def _summary(name: str, options: dict[str, Any]) -> dict[str, Any]:
    from shapewright.language import check_file

    plan: Plan | None
    if (path := Path(name)).suffix in SAVED_SUFFIXES:
        plan = saved_plan(path)
        if path.suffix == ".safetensors":
            from shapewright.weights import load_state

            load_state(plan, name, keep_bfloat16=True)
    elif is_checkpoint(name) or split_arguments(name)[1]:
        plan = resolved(name, **options)
    else:
        plan = check_file(definition_path(name), **options)
    nodes, parameters = (len(plan.nodes), plan.parameter_count) if plan else (0, 0)
    return {"path": name, "ok": True, "nodes": nodes, "parameters": parameters}


def _fault(error: ShapewrightError) -> dict[str, Any]:
    return {name: getattr(error, name) for name in ("code", "message", "line", "column", "fix")}
