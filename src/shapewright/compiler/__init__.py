"""Tensor IR to machine code. It knows no operator; `pipeline` lists its passes."""

from shapewright.compiler.listing import STAGES
from shapewright.compiler.options import Options
from shapewright.compiler.pipeline import compile_program

__all__ = ["STAGES", "Options", "compile_program"]
