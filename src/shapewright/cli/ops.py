"""The `ops` command."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli.networks import Json, write_text

if TYPE_CHECKING:
    from shapewright.operators import Operator, Registry


def _names(incomplete: str) -> list[str]:
    from shapewright.operators import Registry

    return sorted(name for name in Registry.builtins().aliases if name.startswith(incomplete))


def ops(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="An operator, such as pad, or its identity: pad@1.",
            autocompletion=_names,
        ),
    ] = None,
    write: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write every page and an index there, as Markdown."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the operators, or show one's reference page."""
    from shapewright.language import reference
    from shapewright.operators import Registry

    registry = Registry.builtins()
    if write is not None:
        if name is not None or as_json:
            raise typer.BadParameter("it takes no NAME and no --json", param_hint="--write")
        with suppress(OSError):  # Writing the first page reports it.
            write.mkdir(parents=True, exist_ok=True)
        for file, text in reference.pages(registry).items():
            write_text(text, write / file)
    elif name is not None:
        operator = _find(registry, name)
        if as_json:
            print(json.dumps(_facts(operator), indent=2))
        else:
            _show(reference.page(operator, registry))
    elif as_json:
        print(json.dumps([_facts(operator) for operator in registry.operators], indent=2))
    else:
        width = max(map(len, registry.aliases))
        for category, operators in reference.by_category(registry).items():
            print(category)
            for operator in operators:
                print(f"  {operator.alias:{width}}  {operator.summary.replace('`', '')}")


def _find(registry: Registry, name: str) -> Operator:
    others = () if name in registry else registry.operators
    found = next((each for each in others if name in (each.key, each.identity)), None)
    return found or registry.get(name)


def _facts(operator: Operator) -> dict[str, Any]:
    from shapewright.operators import REQUIRED

    return {
        "name": operator.alias,
        "identity": operator.key,
        "category": operator.category,
        "summary": operator.summary,
        "shape": operator.shape,
        "positional": list(operator.positional_names()),
        "positional_rest": operator.positional_rest,
        "arguments": {
            name: {
                "type": arg.kind,
                "required": arg.required and name != operator.input_count,
                **({} if arg.default is REQUIRED else {"default": arg.default}),
                "constraints": arg.constraints,
                "help": arg.help,
            }
            for name, arg in operator.args.items()
        },
        "policies": {name: dict(policy.requires) for name, policy in operator.policies.items()},
    }


def _show(markdown: str) -> None:
    if not sys.stdout.isatty():
        print(markdown, end="")
        return
    from rich.console import Console
    from rich.markdown import Markdown

    Console().print(Markdown(markdown, code_theme="ansi_dark"))
