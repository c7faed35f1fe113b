"""An output that takes over an input's memory holds what it would have held apart."""

import numpy as np
import pytest
from support.native import kernels_of

from shapewright.compiler.kernels.kernel import kernels_in
from shapewright.ir.interpreter import interpret
from shapewright.ir.program import Program
from shapewright.ir.tensor import concat, placeholder
from shapewright.native.images import build_image
from shapewright.native.settings import Settings
from shapewright.runtime import Executable

UPDATES = {
    "apart": lambda a, b: (a * 2, b + 1),
    "each from the other's old value": lambda a, b: (a + b, b - a),
    "swapped": lambda a, b: (b, a),
    "unchanged": lambda a, b: (a, a * b),
    "from the other's new value": lambda a, b: (a * b, a * b + b),
    "transposed": lambda a, b: (a.transpose(0, 1), b),
    "a product with itself": lambda a, b: (a @ a, a @ b),
    "less its own mean": lambda a, b: (a - a.sum(0), b.flip(0)),
    "longer": lambda a, b: (concat([a, b[:3]], 0), concat([a, b[:3]], 0).sum(0) + b),
}


def program_of(update):
    a, b = (placeholder(name, (70, 70)) for name in "ab")
    outputs = {name: each.node for name, each in zip("AB", update(a, b), strict=True)}
    return Program({"a": a.node, "b": b.node}, outputs)


@pytest.mark.parametrize("name", UPDATES)
def test_it_gives_what_the_interpreter_gives(name):
    program, rng = program_of(UPDATES[name]), np.random.default_rng(0)
    arrays = {name: rng.standard_normal((70, 70), np.float32) for name in "ab"}
    expected = interpret(program, arrays)
    memory = [np.zeros_like(expected[name], order="C") for name in "AB"]
    for array, old in zip(memory, arrays.values(), strict=True):
        array[:70] = old
    Executable(build_image(program, Settings.of("exact", 2), {"A": "a", "B": "b"}), {}, 2)(memory)
    for array, name in zip(memory, "AB", strict=True):
        np.testing.assert_array_equal(array, expected[name])


def test_appending_writes_only_what_is_new():
    items = kernels_of(program_of(UPDATES["longer"]), in_place={"A": "a"})
    (append,) = (kernel for kernel in kernels_in(items) if kernel.target.buffer.name == "A")
    assert [read.buffer.name for read in append.reads] == ["b"]
