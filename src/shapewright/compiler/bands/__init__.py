"""Runs chains of kernels slice by slice, so that what passes between them stays in cache."""

from shapewright.compiler.bands.forming import form_bands
from shapewright.compiler.bands.masking import skip_masked
from shapewright.compiler.bands.tasks import find_parallel_scans, form_tasks

__all__ = ["find_parallel_scans", "form_bands", "form_tasks", "skip_masked"]
