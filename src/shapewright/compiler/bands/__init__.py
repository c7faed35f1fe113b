"""Runs chains of kernels slice by slice, so that what passes between them stays in cache."""

from shapewright.compiler.bands.forming import form_bands
from shapewright.compiler.bands.masking import skip_masked

__all__ = ["form_bands", "skip_masked"]
