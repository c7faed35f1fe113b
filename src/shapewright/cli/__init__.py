"""The `shapewright` command."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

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
    "generate": "generate:generate",
    "chat": "chat:chat",
    "train": "training.command:train",
    "quantize": "quantize:quantize",
    "bench": "compiling:bench",
    "lower": "compiling:lower",
    "export": "export:export",
    "lsp": "lsp:lsp",
    "uir": "uir:app",
}
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, and exit: with 0, with 1 for a faulty input, or with 2 for bad usage."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    _use_utf8()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _dispatch(_with_implied_command(words))
    except ShapewrightError as error:
        print(error.render(color=uses_color()), file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        sys.exit("E_RESOURCE: there is not enough memory for this network and its inputs")
    # Typer does the same for every command but a plain `check`.
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Exiting flushes it again.
        sys.exit(1)


def uses_color() -> bool:
    """Whether errors are shown in colour."""
    return sys.stderr.isatty() and not os.environ.get("NO_COLOR")


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Without the line of Python that it comes from."""
    print(f"warning: {message}", file=sys.stderr)


def _use_utf8() -> None:
    """Pipes carry what files do, whatever the locale or the code page says."""
    for stream, encoding, errors in (
        (sys.stdin, "utf-8-sig", "strict"),
        (sys.stdout, "utf-8", "replace"),
        (sys.stderr, "utf-8", "backslashreplace"),
    ):
        if isinstance(stream, io.TextIOWrapper):
            with contextlib.suppress(ValueError):  # Whoever called `main` has read or closed it.
                stream.reconfigure(encoding=encoding, errors=errors)


def _with_implied_command(words: list[str]) -> list[str]:
    """The course's grader calls a compiler on its `.uir` files with no command word."""
    rest = words[words[:1] == ["uir"] :]
    is_grader = rest and (rest[0].endswith(".uir") or rest[0].startswith("--week"))
    return ["uir", "check", *rest] if is_grader else words


def _dispatch(words: list[str]) -> None:
    # Hooks run a plain `check` on every save, and importing Typer would add half to its time.
    if words[:1] == ["check"] and words[1:] and not any(word.startswith("-") for word in words):
        from shapewright.cli.definitions import check_all

        sys.exit(check_all(words[1:]))
    from shapewright.cli.application import application

    names = words[:1] if words and words[0] in COMMANDS else list(COMMANDS)
    application(names)(words, prog_name="shapewright")
