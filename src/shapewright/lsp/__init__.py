"""A language server for `.hndl` files."""

from shapewright.diagnostics.extras import import_extra

__all__ = ["serve"]


def serve() -> None:
    """Speak the Language Server Protocol on standard input and output until told to exit."""
    import_extra("pygls", "lsp", "the language server")
    from shapewright.lsp.server import create_server

    create_server().start_io()
