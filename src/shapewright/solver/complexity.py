"""Refuses sizes whose formulas have run away, as they can double in length with each layer."""

from __future__ import annotations

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size, Symbol
from shapewright.dims.text import MAX_TEXT_LENGTH

# Fewer atoms than this are short enough, without the cost of writing them out.
FEW_ATOMS = 12


def check_complexity(size: Size) -> None:
    """A size must be one that a saved plan can hold."""
    if _atoms(size) > FEW_ATOMS and len(str(size)) > MAX_TEXT_LENGTH:
        raise ShapewrightError(
            "E_RESOURCE",
            f"the formula for a size is longer than the limit of {MAX_TEXT_LENGTH:,} characters",
            fix="write numbers for the sizes that need not vary",
        )


def _atoms(size: Size) -> int:
    count = 0
    for monomial in () if isinstance(size, int) else size.terms:
        for atom in monomial:
            count += 1 if isinstance(atom, Symbol) else 1 + _atoms(atom[0])
    return count
