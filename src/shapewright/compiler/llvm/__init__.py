"""Loop IR to LLVM's text, and that to object code."""

from shapewright.compiler.llvm.assembler import Assembler
from shapewright.compiler.llvm.functions import emit_function

__all__ = ["Assembler", "emit_function"]
