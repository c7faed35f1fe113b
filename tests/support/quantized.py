"""Small quantised layers as programs, and a target for each instruction."""

from dataclasses import replace

import numpy as np
from support.native import kernels_of

from shapewright.compiler.kernels.formulas import Role
from shapewright.compiler.kernels.kernel import kernels_in
from shapewright.ir.nodes import DType
from shapewright.ir.program import Program
from shapewright.ir.tensor import placeholder, scalar
from shapewright.quantization import QuantizedWeight, activations, products, rounding
from shapewright.runtime import TARGETS
from shapewright.runtime.dot_products import AVX512, AVX_VNNI

EVERY_TARGET = {
    **TARGETS,
    "avx-vnni": replace(TARGETS["avx2"], dot_products=(AVX_VNNI,)),
    "avx512 without vnni": replace(TARGETS["avx512"], dot_products=AVX512),
}
WITHOUT_PADDING = replace(TARGETS["avx2"], registers=9)  # Its strips are of one vector.


def integers(x, low, high):
    """`x`, which lies in that range, in a form that proves it."""
    return (x - low) % (high - low + 1) + low


def dots_of(program, target):
    return [kernel.dot for kernel in kernels_in(kernels_of(program, target)) if kernel.dot]


def held_bytes(program, target):
    """The size of the weights as a call reads them, once they are packed."""
    kernels = kernels_in(kernels_of(program, target))
    in_call = (each for each in kernels if each.target.buffer.role is not Role.CONSTANT)
    held = {read.buffer for each in in_call for read in each.reads if read.buffer.role.is_constant}
    return sum(np.prod(each.shape) * each.dtype.itemsize for each in held)


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def random_weight(rows, columns, bits, block, has_offsets=False, dtype=np.float16):
    rng = np.random.default_rng(bits)
    codes = rng.integers(0, 2**bits, (rows, columns), np.uint8)
    scales, offsets = rng.standard_normal((2, rows, columns // block)).astype(dtype)
    return QuantizedWeight.of(codes, scales, bits, offsets if has_offsets else None)


def _in_blocks(bits, block, has_offsets=False):
    def layer(x, outputs, state):
        weight = random_weight(outputs, 96, bits, block, has_offsets).declare("w", state)
        return products.linear_by_blocks(x, weight, block)

    return layer, (3, 96)


def _by_rows(x, outputs, state):
    matrix = np.random.default_rng(0).standard_normal((outputs, 32), np.float32)
    return products.linear_by_rows(x, rounding.per_channel(matrix, 8).declare("w", state))


def _conv(x, outputs, state):
    matrix = np.random.default_rng(0).standard_normal((outputs, 36), np.float32)
    weight = rounding.per_channel(matrix, 7).declare("w", state)
    image = activations.by_calibration(x, scalar(0.02), scalar(101, DType.I32))
    options = {"stride": (2, 1), "padding": (1, 1, 1, 1), "dilation": (1, 1), "groups": 1}
    sums, scale = products.conv_sums(image, weight, (3, 3), **options)
    return sums * scale


LAYERS = {
    "int8 rows": (_by_rows, (3, 30)),
    "int8 blocks": _in_blocks(8, 32),
    "int4 blocks": _in_blocks(4, 32),
    "six bits with offsets": _in_blocks(6, 16, has_offsets=True),
    "conv": (_conv, (1, 3, 3, 2)),
}


def layer_program(name, outputs=19):
    layer, shape = LAYERS[name]
    arrays = {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}
    x = placeholder("x", shape)
    return Program({"x": x.node}, {"y": layer(x, outputs, arrays).node}), arrays
