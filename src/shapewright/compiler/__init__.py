"""Tensor IR to machine code. It knows no operator; `pipeline` lists its passes."""

from shapewright.compiler.listing import STAGES, dump_after
from shapewright.compiler.options import Options
from shapewright.compiler.pipeline import compile_program

__all__ = ["STAGES", "Options", "compile_program", "dump_after"]
