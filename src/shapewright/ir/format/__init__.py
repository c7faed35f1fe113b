"""The `.uir` format: its two published spellings, the extended one, and the verifier."""

from shapewright.ir.format.parser import parse, parse_file
from shapewright.ir.format.printer import format_nodes, format_program

__all__ = ["format_nodes", "format_program", "parse", "parse_file"]
