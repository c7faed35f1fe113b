"""The commands that only resolve a network: `inspect`, `check` and `mermaid`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from shapewright.cli import networks
from shapewright.cli.definitions import check_all, is_checkpoint
from shapewright.cli.imported import Imported, has_no_plan
from shapewright.cli.networks import InputShapes, Json, Net, OutputShapes, Sidecar, Sizes


def inspect(
    net: Net,
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    sizes: Sizes = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Add the total FLOPs and memory.")
    ] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="For --profile.")] = 1,
    device: Annotated[str, typer.Option(help="For HNDL's scripts; nothing is built.")] = "cpu",
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan's JSON.")] = False,
    source: Annotated[
        bool, typer.Option("--source", help="Print the definition, with its arguments.")
    ] = False,
) -> None:
    """Print a network's solved shapes and its number of parameters."""
    # A GGUF file has the plan of its checkpoint, though its model is more than that.
    if not is_checkpoint(net) and has_no_plan(
        net,
        input=inputs,
        output=outputs,
        sidecar=sidecar,
        profile=profile,
        json=as_json,
        source=source,
    ):
        print(Imported(net, sizes).describe())
        return
    plan = networks.load_plan(net, inputs, outputs, sidecar, sizes)
    if source:
        from shapewright.weights.rules import source_of

        if (definition := source_of(plan)) is None:
            raise typer.BadParameter(f"{net} holds a plan, not its text", param_hint="--source")
        networks.write_text(definition.text, None)
        return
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
        list[str], typer.Argument(metavar="PATH...", help="Networks, or folders of .hndl files.")
    ],
    inputs: InputShapes = None,
    outputs: OutputShapes = None,
    sidecar: Sidecar = None,
    as_json: Json = False,
) -> None:
    """Resolve networks and report every fault. Exit 1 if there is one."""
    stated = networks.contract(inputs, outputs)
    if stated or sidecar:
        for path in paths:
            networks.require_definition(path, "check it without --input, --output and --sidecar")
    raise typer.Exit(check_all(paths, as_json=as_json, sidecar=sidecar, **stated))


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
