"""Which values can reach a result that does not need them, in each mode."""

import numpy as np
import pytest
from support import backends
from support.native import kernels_of

import shapewright as sw
from shapewright.compiler.kernels.kernel import kernels_in

pytestmark = pytest.mark.usefixtures("winograd_always_pays")


def uses_winograd(plan):
    return any(kernel.unrolled for kernel in kernels_in(kernels_of(plan.lower())))


CAUSAL = {
    "zeros": "conv1d(64, 3, causal=True)",
    "dilated": "conv1d(64, 5, dilation=2, causal=True)",
    "mirrored": "conv1d(64, 7, causal=True, padding_mode='reflect')",
    "repeated": "conv1d(64, 3, causal=True, padding_mode='replicate')",
    "padded by hand": "pad(2, 0)\nconv1d(64, 3)",
    "padded once for all": "pad(6, 0, value=1.0)\nconv1d(64, 3)\ntanh()\nconv1d(64, 5)",
    "cropped": "tanh(conv1d(64, 3, padding=2))[:, :, :-2]",
    "transposed and cropped": "deconv1d(64, kernel_size=4, stride=1, padding=0)[:, :, :-3]",
}


@pytest.mark.parametrize("length", [400, "T"])
@pytest.mark.parametrize("name", CAUSAL)
def test_no_step_sees_ahead(name, length):
    plan = sw.resolve(CAUSAL[name], input_shape=("B", 64, length))
    model = sw.compile(plan.bind(B=1), seed=0)
    x = np.random.default_rng(0).standard_normal((1, 64, 400), np.float32)
    whole = model(x)
    for step in range(308, 300, -1):
        x[:, :, step:] = np.nan
        assert model(x)[:, :, :step].tobytes() == whole[:, :, :step].tobytes()


def test_padding_in_front_of_a_stride_still_delays_what_follows():
    source = "pad(6, 0)\nconv1d(64, 3, stride=2)\nconv1d(64, 3)"
    assert not uses_winograd(sw.resolve(source, input_shape=("B", 64, 400)).bind(B=1))


def test_the_other_axis_of_a_causal_layer_keeps_winograd():
    plan = sw.resolve("pad(2, 0, 1, 1)\nconv(48, kernel_size=3)", input_shape=("B", 48, 24, 24))
    assert uses_winograd(plan.bind(B=1))
    x = np.ones((1, 48, 24, 24), np.float32)
    x[..., 11:] = np.nan
    assert np.isfinite(sw.compile(plan.bind(B=1), seed=0)(x)[..., :11]).all()


@pytest.mark.parametrize(
    "source",
    [
        "conv1d(64, 3, padding=1)",
        "conv1d(64, 5)",
        "conv1d(64, 3, padding=50)\nconv1d(64, 3, padding=1)",
        "conv1d(64, 5, padding=2, padding_mode='reflect')",
        "deconv1d(64, kernel_size=3, stride=1, padding=0)",
    ],
)
def test_a_layer_that_looks_ahead_keeps_winograd(source):
    assert uses_winograd(sw.resolve(source, input_shape=("B", 64, 400)).bind(B=1))


def test_accurate_sums_of_positive_terms_are_never_negative():
    plan = sw.resolve(
        "conv(32, kernel_size=3, padding=1, bias=False)\nsqrt()", input_shape=("B", 32, 40, 40)
    ).bind(B=1)
    assert uses_winograd(plan)
    state = {key: abs(array) for key, array in backends.random_state(plan).items()}
    x = (np.random.default_rng(0).random((1, 32, 40, 40)) < 0.002).astype(np.float32) * 100
    found = sw.compile(plan, state, numerics="accurate")(x)
    expected = backends.run("interpreter", plan, state, x)["output"]
    assert (expected == 0).any()
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("source", ["conv1d(64, 3, padding=1)", "conv1d(64, 3, groups=32)"])
def test_in_accurate_code_a_nan_reaches_only_what_is_computed_from_it(source):
    plan = sw.resolve(source, input_shape=("B", 64, 100)).bind(B=1)
    state, x = backends.random_state(plan), np.ones((1, 64, 100), np.float32)
    x[0, 5, 50] = np.nan
    expected = np.isnan(backends.run("interpreter", plan, state, x)["output"])
    reach = {n: np.isnan(sw.compile(plan, state, numerics=n)(x)) for n in ("accurate", "fast")}
    assert (reach["accurate"] == expected).all()
    assert reach["fast"].sum() > expected.sum()
