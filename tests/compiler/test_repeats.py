"""Work that is done once for each form of kernel gives what it would if done for each kernel."""

import numpy as np
import pytest
from support.calls import counted

import shapewright as sw
from shapewright.compiler import STAGES, Options, linking
from shapewright.compiler.kernels.kernel import Form, Kernel
from shapewright.compiler.layout import choosing
from shapewright.ir.numerics import Numerics
from shapewright.runtime import TARGETS

OPTIONS = Options(TARGETS["avx2"], Numerics.FAST, threads=2)
BLOCKS = "input([2, 40, 64])\nfor _ in range({}):\n    transformer_block(2, causal=True)"
NETWORKS = {
    "blocks": BLOCKS.format(3),
    "alike but for constants": "input([3, 50])\nfor n in (0.0, -0.0, 2):\n    softmax(scale(n))",
    "alike but for their input": (
        "input([4, 32])\nh = linear(32)\nlinear(h * x, 32) + linear(h * h, 32)"
    ),
    "causal beside plain": (
        "input([1, 96, 300])\nfor causal in (0, 1, 0):\n"
        "    conv1d(pad(2 * causal, 2 - 2 * causal), 96, 3)"
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_copies_are_what_each_kernel_would_become_alone(name, monkeypatch):
    program = sw.resolve(NETWORKS[name]).lower()
    copied = [STAGES[stage](program, OPTIONS) for stage in ("kernels", "loops")]
    monkeypatch.setattr(Kernel, "form", property(lambda _: Form()))
    assert [STAGES[stage](program, OPTIONS) for stage in ("kernels", "loops")] == copied


def test_more_equal_layers_need_no_more_choices(monkeypatch):
    calls, counts = counted(monkeypatch, choosing, "choose_operands"), []
    for layers in (3, 6):
        STAGES["kernels"](sw.resolve(BLOCKS.format(layers)).lower(), OPTIONS)
        counts.append(len(calls))
    assert counts[1] == 2 * counts[0] > 0


def test_each_copy_keeps_its_own_line():
    plan = sw.resolve("input([4, 32])\nlinear(32)\nlinear(32)\nlinear(32)\nlinear(32)")
    timings = sw.compile(plan, seed=0).profile(np.ones((4, 32), np.float32), repeats=1)
    assert [each.line for each in timings] == [2, 3, 4, 5]


def test_an_edit_to_one_layer_compiles_one_layer(monkeypatch, tmp_path):
    source = "input([B, 20])\nlinear(300)\n{}()\nlinear(170)\nrelu()\nlinear(9)\nsoftmax()"
    edited, x = sw.resolve(source.format("tanh")), np.ones((5, 20), np.float32)
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    expected = sw.compile(edited, seed=0)(x)
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", str(tmp_path))
    sw.compile(sw.resolve(source.format("relu")), seed=0)
    calls = counted(monkeypatch, linking, "schedule")
    assert sw.compile(edited, seed=0)(x).tobytes() == expected.tobytes()
    assert len(calls) == 1
    sw.compile(edited, seed=0, numerics="exact")
    assert len(calls) > 5


def test_routines_of_a_damaged_entry_are_compiled_again(monkeypatch, tmp_path):
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", str(tmp_path))
    source, x = "input([B, 20])\nlinear(30)\nlinear({})", np.ones((5, 20), np.float32)
    sw.compile(sw.resolve(source.format(3)), seed=0)
    (entry,) = tmp_path.rglob("*.image")
    assert b"\x7fELF" in entry.read_bytes()
    entry.write_bytes(entry.read_bytes().replace(b"\x7fELF", b"\x7fELK"))
    model = sw.compile(sw.resolve(source.format(4)), seed=0)
    first, second = (
        [model.state_dict()[f"nodes.n_n{n}.{key}"] for key in ("weight", "bias")] for n in (0, 1)
    )
    expected = (x @ first[0].T + first[1]) @ second[0].T + second[1]
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
