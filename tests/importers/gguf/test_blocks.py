"""Each quantised type means what the `gguf` package says, and keeps its width in memory."""

import gguf
import numpy as np
import pytest
from support.extent import some_combinations
from support.gguf_models import Type, random_blocks
from support.native import agree
from support.quantized import EVERY_TARGET, WITHOUT_PADDING, distance, dots_of, held_bytes

from shapewright.importers.gguf.blocks import BLOCK_TYPES, Blocks
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType
from shapewright.ir.program import Program
from shapewright.ir.tensor import placeholder
from shapewright.native import run_program
from shapewright.quantization.products import linear_by_blocks

DEPTH = 512


def layer(name, outputs):
    data = random_blocks(Type[name], outputs, DEPTH)
    arrays = {"x": np.random.default_rng(0).standard_normal((3, DEPTH), np.float32)}
    x, weight = placeholder("x", (3, DEPTH)), Blocks(BLOCK_TYPES[name], data).declare("w", arrays)
    y = linear_by_blocks(x, weight, DEPTH // weight.scales.shape[1])
    return Program({"x": x.node}, {"y": y.node}), arrays, gguf.dequantize(data, Type[name])


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_rows_are_those_that_the_library_unpacks(name):
    data, ids = random_blocks(Type[name], 9, DEPTH), placeholder("ids", (4,), DType.I64)
    arrays = {"ids": np.array([8, 0, 3, 3])}
    rows = Blocks(BLOCK_TYPES[name], data).declare("w", arrays, ids).values()
    found = run_program(Program({"ids": ids.node}, {"y": rows.node}), arrays, numerics="exact")
    np.testing.assert_array_equal(found["y"], gguf.dequantize(data, Type[name])[arrays["ids"]])


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_a_product_loses_only_the_rounding_of_its_inputs(name):
    program, arrays, matrix = layer(name, 19)
    assert distance(interpret(program, arrays)["y"], arrays["x"] @ matrix.T) < 0.01


@some_combinations(3, {"name": BLOCK_TYPES, "target": EVERY_TARGET})
def test_integer_kernels_give_the_interpreters_bits(name, target):
    program, arrays, _ = layer(name, 19)
    assert {dot.bits for dot in dots_of(program, EVERY_TARGET[target])} == {int(name[1])}
    agree(program, arrays, EVERY_TARGET[target])


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_packed_weights_are_as_wide_as_the_files(name):
    """But for scales and minima, which take a byte for their six bits."""
    program, arrays, _ = layer(name, 64)
    size = held_bytes(program, WITHOUT_PADDING)
    assert size == arrays["w.codes"].nbytes + (name in ("Q4_K", "Q5_K")) * 64 * DEPTH // 64
