"""Every example of every operator passes ONNX's checker and runs in ONNX Runtime at two sizes."""

import pytest
from support.onnx_runs import assert_agrees

import shapewright as sw
from shapewright.ir.composites import COMPOSITES
from shapewright.onnx.fused import FUSED
from shapewright.testing import example_cases, example_contract

EXAMPLES = {
    f"{operator.alias}-{operator.examples.index(example)}": example
    for operator, example in example_cases(sw.Registry.builtins(), network=False)
    if operator.forward is not None
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    assert_agrees(sw.resolve(EXAMPLES[name].source, **example_contract(EXAMPLES[name])))


def test_every_fused_rule_is_for_a_composite():
    assert FUSED.keys() <= COMPOSITES.keys()
