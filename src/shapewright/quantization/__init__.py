"""Rewrites a module so that its layers multiply bytes. The compiler knows only their ranges."""

from shapewright.quantization.model import QuantizedModel, quantize
from shapewright.quantization.report import LayerReport, Report
from shapewright.quantization.rewriting import with_quantized_weights
from shapewright.quantization.weights import QuantizedWeight

__all__ = [
    "LayerReport",
    "QuantizedModel",
    "QuantizedWeight",
    "Report",
    "quantize",
    "with_quantized_weights",
]
