"""The memory plan, in counted bytes, and its results against the interpreter."""

import itertools
import random

import numpy as np
import pytest
from support import backends
from support.extent import costly

import shapewright as sw
from shapewright.compiler import Options, arena, halos
from shapewright.compiler.kernels.formulas import Buffer, Role
from shapewright.compiler.layout.strides import arrange
from shapewright.compiler.pipeline import to_kernels, to_loops
from shapewright.dims import Symbol
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType
from shapewright.ir.numerics import Numerics
from shapewright.ir.passes import bind
from shapewright.native.dispatch import UNCACHED, Dispatcher
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import TARGETS
from shapewright.runtime.executable import measure_at
from shapewright.runtime.image import Image, Region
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
    assert arena_bytes(*image_of(sw.zoo("unet"), sizes, is_bound, target)) < 500 * MIB


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_never_overlap_at_any_sizes(seed, monkeypatch):
    monkeypatch.setattr(arena, "_MIN_SAVED_BYTES", 0)
    monkeypatch.setattr(arena, "_MAX_STACKED", 36)
    rng, length = random.Random(seed), Symbol("T", 1, 1000, typical=10)
    spans = {}
    for _ in range(40):
        shape = (rng.choice([50, length.expr, length.expr * length.expr]), rng.randint(1, 99))
        first = rng.randrange(30)
        spans[Buffer(Role.SCRATCH, DType.F32, shape)] = first, first + rng.randrange(8)
    layouts = {buffer: arrange(buffer) for buffer in spans}
    slots = arena.plan_slots(Region.ARENA, spans, layouts, set())
    assert any(slot.above for slot, _ in slots)
    image = Image((), (length,), tuple(slot for slot, _ in slots), (), (), (), (), (), ())
    for value in 1, 40, 1000:
        measure = measure_at(image, (value,))
        placement = AddressTable(image, threads=2).place(Region.ARENA, measure)
        ranges = {
            buffer: (start, start + 4 * measure(layouts[buffer].size))
            for start, (_, buffers) in zip(placement.offsets, slots, strict=True)
            for buffer in buffers
        }
        assert max(stop for _, stop in ranges.values()) <= placement.size
        for a, b in itertools.combinations(spans, 2):
            if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1]:
                assert ranges[a][1] <= ranges[b][0] or ranges[b][1] <= ranges[a][0]


def test_small_halos_cost_a_call_nothing():
    program = convolutions(8, 16).bind(B=1, H=28, W=28).lower()
    kernels = to_kernels(program, Options(TARGETS["avx2"], Numerics.FAST, threads=2))
    assert any(layout.halo for layout in kernels.layouts.values())
    assert halos.zero_halos(kernels.items, kernels.layouts) == (list(kernels.items), set())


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
            backends.assert_close(found, expected)
