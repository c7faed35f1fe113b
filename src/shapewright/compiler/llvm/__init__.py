"""Loop IR to LLVM's text."""

from shapewright.compiler.llvm.functions import emit_function

__all__ = ["emit_function"]
