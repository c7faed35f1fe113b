"""A language server for `.hndl` files."""

from importlib.util import find_spec

from shapewright.diagnostics import ShapewrightError

__all__ = ["serve"]


def serve() -> None:
    """Speak the Language Server Protocol on standard input and output until told to exit."""
    if find_spec("pygls") is None:
        raise ShapewrightError(
            "E_UNSUPPORTED",
            "the language server needs pygls",
            fix='pip install "shapewright[lsp]"',
        )
    from shapewright.lsp.server import create_server

    create_server().start_io()
