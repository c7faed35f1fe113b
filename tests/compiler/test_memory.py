"""The memory plan, in counted bytes, and its results against the interpreter."""

import numpy as np
import pytest
from support import backends
from support.extent import costly
from support.native import kernels_of

import shapewright as sw
from shapewright.compiler import Options, halos
from shapewright.compiler.pipeline import to_loops
from shapewright.ir.interpreter import interpret
from shapewright.ir.numerics import Numerics
from shapewright.ir.passes import bind
from shapewright.native.dispatch import UNCACHED, Dispatcher
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import TARGETS
from shapewright.runtime.executable import measure_at
from shapewright.runtime.image import Region
from shapewright.runtime.tables import AddressTable

MIB = 2**20


def image_of(plan, sizes, is_bound, target):
    """The image without its code, and its run-time sizes."""
    varying, options = Varying.of(plan), Options(target, Numerics.FAST, threads=2)
    program = bind(plan.lower(), sizes if is_bound else varying.forms)
    image = to_loops(program, options).image
    return image, varying.sizes(image.sizes, sizes)


def arena_bytes(image, sizes):
    return AddressTable(image, threads=2).place(Region.ARENA, measure_at(image, sizes)).size


def convolutions(*widths):
    layers = (f"conv({width}, kernel_size=3, padding=1)\nrelu()" for width in widths)
    return sw.resolve("\n".join(["input([B, 3, H, W])", *layers, "conv(2, kernel_size=1)"]))


@pytest.mark.parametrize("is_bound", [True, False])
def test_a_chain_of_large_convolutions_holds_two_tensors(is_bound):
    """They have halos of different layouts, and Winograd's tiles are 2.25 times as large."""
    sizes = {"B": 1, "H": 1024, "W": 1024}
    image, values = image_of(convolutions(64, 48, 56, 32), sizes, is_bound, TARGETS["avx2"])
    assert arena_bytes(image, values) < 1.05 * (64 + 56) * 4 * MIB


@pytest.mark.parametrize("is_bound", [costly(True), costly(False)])
def test_unet_on_a_large_picture(is_bound, target):
    sizes = {"B": 1, "H": 1024, "W": 1024}
    assert arena_bytes(*image_of(sw.zoo("unet"), sizes, is_bound, target)) < 700 * MIB


def test_small_halos_cost_a_call_nothing():
    items, layouts = kernels_of(convolutions(8, 16).bind(B=1, H=28, W=28).lower())
    assert any(layout.halo for layout in layouts.values())
    assert halos.zero_halos(items, layouts) == (list(items), set())


@pytest.mark.parametrize("is_bound", [True, False])
def test_halos_that_are_zeroed_in_each_call(is_bound, monkeypatch):
    monkeypatch.setattr(halos, "_MIN_BYTES", 0)
    plan = sw.resolve(
        "input([B, 3, H, W])\nconv(5, kernel_size=(3, 5), padding=(1, 2))\nsigmoid()\n"
        "conv(32, kernel_size=3, padding=2, dilation=2)\nsigmoid()\n"
        "conv(32, kernel_size=3, padding=1)\nsigmoid()\nconv(2, kernel_size=2, padding='same')"
    )
    state, settings = backends.random_state(plan), Settings.of("fast", 2)
    dispatcher = Dispatcher(
        plan.to_module(), state, settings, specialise=2 * is_bound, transform=UNCACHED
    )
    for sizes in [{"B": 2, "H": 9, "W": 14}, {"B": 1, "H": 5, "W": 3}][: 2 - is_bound]:
        inputs, call = backends.random_inputs(plan, 0, **sizes), dispatcher.at(sizes)
        assert not any(s.has_halo and not s.per_thread for s in call.executable.image.slots)
        (expected,) = interpret(plan.lower(), inputs | state).values()
        for _ in range(2):  # The second call finds what the first left.
            found = np.empty_like(expected)
            call.run([*inputs.values(), found])
            np.testing.assert_allclose(found, expected, atol=1e-4)
