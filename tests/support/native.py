"""Runs small IR programs as machine code, beside the interpreter."""

import numpy as np

from shapewright.compiler import Options
from shapewright.compiler.pipeline import to_kernels
from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType
from shapewright.ir.numerics import Numerics
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
from shapewright.native import run_program
from shapewright.runtime import TARGETS


def tensors(function, input_shapes, weight_shapes=(), dtype=DType.F32):
    """The program that `function` traces, and seeded arrays for it."""
    inputs = {f"x{n}": build.input(f"x{n}", dtype, shape) for n, shape in enumerate(input_shapes)}
    weights = {f"w{n}": build.weight(f"w{n}", dtype, s) for n, s in enumerate(weight_shapes)}
    nodes = inputs | weights
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.standard_normal(node.shape).astype(NUMPY_DTYPES[dtype])
        for name, node in nodes.items()
    }
    return Program(inputs, {"y": function(*map(Tensor, nodes.values())).node}), arrays


def agree(program, arrays, target=None):
    """Exact code gives the interpreter's bits. Fast code comes close, with any thread count."""
    expected = interpret(program, arrays)["y"]
    exact = run_program(program, arrays, numerics="exact", threads=2, target=target)["y"]
    assert exact.tobytes() == expected.tobytes()
    alone, shared = (
        run_program(program, arrays, numerics="fast", threads=threads, target=target)["y"]
        for threads in (1, 3)
    )
    assert alone.tobytes() == shared.tobytes()
    np.testing.assert_allclose(alone, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def kernels_of(program, target=None, in_place=None):
    """The items that the fast compiler makes of a program."""
    kernels = to_kernels(
        program, Options(target or TARGETS["avx2"], Numerics.FAST, 2), in_place or {}
    )
    return kernels.items
