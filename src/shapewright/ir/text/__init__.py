"""The `.uir` text: both published spellings, and the extended format."""

from shapewright.ir.text.parser import parse, parse_file
from shapewright.ir.text.printer import format_nodes, format_program

__all__ = ["format_nodes", "format_program", "parse", "parse_file"]
