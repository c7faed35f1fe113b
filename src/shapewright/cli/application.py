"""Builds the parser of the command line from the list of commands."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Annotated, Any

import typer

from shapewright.cli import COMMANDS
from shapewright.diagnostics.progress import DISPLAY

_HELP = ["-h", "--help"]


def application(names: Sequence[str]) -> Any:
    app = typer.Typer(no_args_is_help=True, context_settings={"help_option_names": _HELP})
    app.callback()(_root)
    for name in names:
        module, _, attribute = COMMANDS[name].partition(":")
        command = getattr(import_module(f"{__package__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return _with_bare_flags(typer.main.get_command(app))


def _with_bare_flags(command: Any) -> Any:
    """Typer's help shows `--json <bool>`, as if a flag took a value."""
    for parameter in command.get_params(typer.Context(command, help_option_names=_HELP)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for child in getattr(command, "commands", {}).values():
        _with_bare_flags(child)
    return command


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from shapewright import __version__

        print(f"shapewright {__version__}")
        raise typer.Exit


def _spinner(description: str) -> AbstractContextManager[object]:
    # A progress bar that is running has taken the stream over, and speaks for itself.
    if sys.stderr is not sys.__stderr__ or not (sys.stderr and sys.stderr.isatty()):
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(description)


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Neural networks in a few lines, with solved shapes and native code."""
    DISPLAY.set(_spinner)
