"""Plans and IR programs as machine code, with no PyTorch and no C compiler."""

from shapewright.native.images import listing
from shapewright.native.model import KernelTiming, Model, compile
from shapewright.native.programs import CompiledProgram, run_program
from shapewright.native.saved import load

__all__ = ["CompiledProgram", "KernelTiming", "Model", "compile", "listing", "load", "run_program"]
