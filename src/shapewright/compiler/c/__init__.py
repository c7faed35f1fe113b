"""Loop IR to C11. Every identifier is made here, so no name from a file becomes code."""

from shapewright.compiler.c.modules import emit_module
from shapewright.compiler.c.rendering import render_program

__all__ = ["emit_module", "render_program"]
