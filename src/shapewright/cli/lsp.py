"""The `lsp` command."""

from __future__ import annotations

from typing import Annotated

import typer


def lsp(
    # Many editors add this flag to whatever server they start.
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,
) -> None:
    """Run the language server on standard input and output."""
    from shapewright.lsp import serve

    serve()
