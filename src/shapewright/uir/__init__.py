"""`.uir` programs from Python: parse, run, simplify, print and render them."""

from shapewright.ir.format import format_program, parse, parse_file
from shapewright.ir.limits import Limits
from shapewright.ir.program import Program
from shapewright.uir.running import AssertFailedError, Result, Runner, run
from shapewright.uir.transforms import render, render_cuda, simplify
from shapewright.uir.verdicts import Verdict, check_claim

__all__ = [
    "AssertFailedError",
    "Limits",
    "Program",
    "Result",
    "Runner",
    "Verdict",
    "check_claim",
    "format_program",
    "parse",
    "parse_file",
    "render",
    "render_cuda",
    "run",
    "simplify",
]


def __dir__() -> list[str]:
    return __all__
