"""Any model can be quantised, and the result means the same wherever it runs."""

import ctypes
import os
import subprocess

import numpy as np
import pytest
from support.c_programs import needs_gcc
from support.extent import costly, some_of
from support.published import checkpoint
from support.quantized import EVERY_TARGET, distance
from support.seeded import normal

import shapewright as sw
from shapewright.ir.interpreter import interpret
from shapewright.native.settings import Settings

NETWORK = """
input([B, 3, 12, 10])
conv(32, kernel_size=5, padding=2, bias=False)
batch_norm(name="norm")
relu()
h = max_pool(3, stride=2, padding=1)
conv(24, kernel_size=3, padding=1)
silu()
h + conv(32, kernel_size=3, padding=1)
flatten()
linear(40)
"""


X = normal(3, 3, 12, 10)


@pytest.fixture(scope="module")
def model():
    plan = sw.resolve(NETWORK).bind(B=3)
    state = sw.weights.load_state(plan, seed=0)
    for seed, name in enumerate(["weight", "bias", "running_mean"]):
        state[f"nodes.n_norm.{name}"] = normal(32, seed=seed)  # Some gains are below 0.
    state["nodes.n_norm.running_var"] = np.exp(normal(32, seed=3) / 2)
    return sw.compile(plan, state, numerics="exact")


@pytest.fixture(scope="module")
def small(model):
    return sw.quantize(model, "int8", [X, normal(*X.shape, seed=1)])


def test_norms_pools_and_zero_points(model, small):
    assert not small.report.kept
    assert 0 < distance(small(X), model(X)) < 0.02
    (wanted,) = interpret(small.module.program, {**small.stored_state, "x": X}).values()
    assert small(X).tobytes() == wanted.tobytes()


def test_a_sample_gives_what_it_gives_beside_any_others(small):
    others = np.stack([X[0], 1e6 * X[1], np.nan * X[2]])
    assert small(others)[0].tobytes() == small(X)[0].tobytes()


@pytest.mark.parametrize("name", some_of(EVERY_TARGET, 2))
def test_the_bits_depend_on_neither_the_instruction_nor_the_threads(small, name):
    settings = Settings.of("exact", 3, EVERY_TARGET[name])
    other = sw.Model(small.module, small.stored_state, settings, small.varying)
    assert other(X).tobytes() == small(X).tobytes()


@needs_gcc
@pytest.mark.parametrize(
    "flags", [costly(["-march=native"]), costly([])], ids=["intrinsics", "plain"]
)
def test_exported_c(small, tmp_path, flags):
    source, _, weights = sw.export(small, tmp_path / "net.c", numerics="exact")
    assert weights.stat().st_size < 0.3 * small.report.bytes_before
    shared = ["-shared", "-fPIC", "-o", tmp_path / "net.so"]
    subprocess.run(["gcc", "-std=c11", "-O1", *flags, source, *shared, "-lm"], check=True)
    library, handle, y = ctypes.CDLL(tmp_path / "net.so"), ctypes.c_void_p(), 0 * small(X)
    assert library.net_open(os.fsencode(weights), 2, ctypes.byref(handle)) == 0
    assert library.net_run(handle, *(ctypes.c_void_p(a.ctypes.data) for a in (X, y))) == 0
    library.net_close(handle)
    assert y.tobytes() == small(X).tobytes()


def test_a_model_from_onnx(tmp_path):
    plan = sw.resolve("linear(64)\nrelu()\nlinear(64)", input_shape=("B", 64))
    (path,) = sw.export(plan, tmp_path / "net.onnx", seed=0)
    model, x = sw.load(path), normal(5, 64)
    small = sw.quantize(model, "int8", [x])
    assert [each.is_quantized for each in small.report.layers] == [True, True]
    assert 0 < distance(small(x[:2]), model(x[:2])) < 0.02


@pytest.mark.parametrize("to", [costly("int8"), costly("int4")])
def test_a_model_from_pytorch(to):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = (
        nn.Conv2d(16, 32, 3, 2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(128, 64),
    )
    x = normal(2, 16, 6, 6)
    model = sw.from_torch(nn.Sequential(*layers).eval(), (torch.from_numpy(x),))
    small = sw.quantize(model, to, [x])
    assert [each.is_quantized for each in small.report.layers] == [True, True]
    assert 0 < distance(small(x), model(x)) < 0.02


@pytest.mark.parametrize("name", [costly("minilm")])
def test_a_published_checkpoint_keeps_its_optional_inputs(name, tmp_path):
    model = sw.load(checkpoint(name))
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102]])
    sw.quantize(model).save(tmp_path / "small.safetensors")
    assert (tmp_path / "small.safetensors").stat().st_size < 25 * 2**20
    assert distance(sw.load(tmp_path / "small.safetensors")(ids), model(ids)) < 0.06
