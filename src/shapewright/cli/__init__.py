"""The `shapewright` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from shapewright.diagnostics import ShapewrightError

# Each command's module in this package, and its function or `Typer` there. Only the one that is
# asked for is imported, and it imports what is slow inside the function.
COMMANDS = {
    "inspect": "reading:inspect",
    "check": "reading:check",
    "mermaid": "reading:mermaid",
    "ops": "ops:ops",
    "draw": "draw:draw",
    "run": "run:run",
    "bench": "compiling:bench",
    "lower": "compiling:lower",
    "lsp": "lsp:lsp",
    "uir": "uir:app",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, and exit: with 0, with 1 for a faulty input, or with 2 for bad usage."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    names = words[:1] if words and words[0] in COMMANDS else list(COMMANDS)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # Not every console is UTF-8.
    try:
        _application(names)(words, prog_name="shapewright")
    except ShapewrightError as error:
        print(error.render(color=uses_color()), file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        sys.exit("E_RESOURCE: there is not enough memory for this network and its inputs")


def uses_color() -> bool:
    """Whether errors are shown in colour."""
    return sys.stderr.isatty() and not os.environ.get("NO_COLOR")


def _application(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in names:
        module, _, attribute = COMMANDS[name].partition(":")
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from shapewright import __version__

        print(f"shapewright {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Neural networks in a few lines, with solved shapes and native code."""
