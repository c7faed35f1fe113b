"""Convolutions and products with an activation, against ONNX Runtime."""

import pytest
from support.extent import some_of
from support.onnx_nodes import Constant, assert_node_agrees, run_node
from support.seeded import normal

from shapewright import ShapewrightError

MICROSOFT = {"domain": "com.microsoft"}
OF_CONVOLUTIONS = {
    "Clip": [-0.5, 2.0],
    "HardSigmoid": [0.3, 0.4],
    "LeakyRelu": [0.2],
    "Relu": None,
    "Sigmoid": None,
    "Tanh": None,
}
OF_PRODUCTS = {
    "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.1},
    "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
    "Elu": {"activation_alpha": 0.7},
    "ThresholdedRelu": {"activation_alpha": 0.3},
    "Softplus": {},
    "Softsign": {},
}


@pytest.mark.parametrize("activation", some_of(OF_CONVOLUTIONS, 2))
def test_a_convolution_adds_its_skip_before_the_activation(activation):
    operands = normal(2, 4, 5), Constant(normal(6, 2, 3)), Constant(normal(6)), normal(2, 6, 3)
    options = {"activation": activation, "activation_params": OF_CONVOLUTIONS[activation]}
    window = {"group": 2, "pads": [1, 1], "strides": [2]}
    assert_node_agrees("FusedConv", *operands, **window, **options, **MICROSOFT)


@pytest.mark.parametrize("activation", some_of(OF_PRODUCTS, 2))
def test_a_product(activation):
    operands = normal(3, 4), Constant(normal(5, 4)), Constant(normal(5))
    options = {"activation": activation, **OF_PRODUCTS[activation], "alpha": 0.5, "transB": 1}
    assert_node_agrees("FusedGemm", *operands, **options, **MICROSOFT)


@pytest.mark.parametrize(
    ("activation", "message"), [("Cube", "'Cube' is not supported"), ("Elu", "needs alpha")]
)
def test_an_activation_must_be_known_and_have_its_parameters(activation, message):
    with pytest.raises(ShapewrightError, match=message):
        run_node("FusedGemm", normal(3, 4), normal(4, 5), activation=activation, **MICROSOFT)
