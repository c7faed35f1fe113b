"""With any axis of its examples as the sequence, an operator is refused or decoded rightly."""

import pytest
import torch
from torch.testing import assert_close

import shapewright as sw
from shapewright.generation import derive_step, length_symbol
from shapewright.torch import InferenceCache, build

OPERATORS = [each for each in sw.Registry.builtins().operators if each.forward]


def decodable_plans(operator):
    for example in operator.examples:
        shape = example.input_shape
        if not isinstance(shape, tuple | list) or example.input_dtype:
            continue
        fixed = [8 if isinstance(size, str) else size for size in shape]
        for axis in range(1, len(shape)):
            try:
                sizes = ("B", *fixed[1:axis], "T", *fixed[axis + 1 :])
                plan = sw.resolve(example.source, input_shape=sizes)
            except sw.ShapewrightError:
                continue
            try:
                derive_step(plan, length_symbol(plan))
            except sw.ShapewrightError as error:
                assert "cannot be decoded" in error.message and error.line
            else:
                yield plan, axis, [2, *fixed[1:axis], 5, *fixed[axis + 1 :]]


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda each: each.alias)
def test_parts_give_the_whole(operator):
    for plan, axis, shape in decodable_plans(operator):
        module, cache = build(plan, initialization_seed=0).eval(), InferenceCache()
        x = torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.5
        parts, whole = [module(part, cache=cache) for part in x.split([2, 1, 2], axis)], module(x)
        (port,) = plan.outputs.values()
        actual = torch.cat(parts, port.shape.index("T")) if "T" in port.shape else parts[-1]
        assert_close(actual, whole, atol=1e-5, rtol=1e-4)
