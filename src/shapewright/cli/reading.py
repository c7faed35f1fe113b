"""The commands that only resolve a network: `inspect`, `check` and `mermaid`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from shapewright.cli import networks, uses_color
from shapewright.cli.networks import InputShapes, Json, Net, OutputShapes, Sidecar, Sizes
from shapewright.diagnostics import ShapewrightError


def inspect(
    net: Net,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Add each node's parameters, FLOPs and memory.")
    ] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="For --profile.")] = 1,
    device: Annotated[str, typer.Option(help="For HNDL's scripts; nothing is built.")] = "cpu",
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan's JSON.")] = False,
) -> None:
    """Print a network's solved shapes and its number of parameters."""
    plan = networks.load_plan(net, inputs, outputs, sidecar, sizes)
    if as_json:
        print(plan.to_json())
        return
    lines = [f"Plan: {Path(net).name}", f"Semantic digest: {plan.semantic_digest}", ""]
    lines += [str(plan), "", f"Parameters: {plan.parameter_count:,}"]
    if plan.requirements:
        lines.append(f"Requires: {', '.join(plan.requirements)}")
    if profile:
        lines += ["", plan.profile(batch_size).summary()]
    print("\n".join(lines))


def check(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help=".hndl files, folders or zoo:NAME.")
    ],
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    as_json: Json = False,
) -> None:
    """Resolve networks and report every fault. Exit 1 if there is one."""
    stated = networks.contract(inputs, outputs)
    reports = []
    for name in list(_definitions(paths)):
        try:
            report = _summary(name, sidecar, stated)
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
    raise typer.Exit(1 if failed else 0)


def mermaid(
    net: Net,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Save it here.")] = None,
) -> None:
    """Print a network as a Mermaid flowchart."""
    networks.write_text(networks.load_plan(net, inputs, outputs, sidecar, sizes).to_mermaid(), out)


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
        if not found:
            raise ShapewrightError("E_FILE", f"there are no .hndl files in {name}")
        yield from found


def _summary(name: str, sidecar: Path | None, stated: dict[str, Any]) -> dict[str, Any]:
    from shapewright.language import check_file

    plan = check_file(networks.definition_path(name), sidecar=sidecar, **stated)
    nodes, parameters = (len(plan.nodes), plan.parameter_count) if plan else (0, 0)
    return {"path": name, "ok": True, "nodes": nodes, "parameters": parameters}


def _fault(error: ShapewrightError) -> dict[str, Any]:
    return {name: getattr(error, name) for name in ("code", "message", "line", "column", "fix")}
