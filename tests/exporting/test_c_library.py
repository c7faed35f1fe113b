"""Exported C, built by a C compiler alone and called through its header's functions."""

import ctypes
import os
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest
from support.backends import assert_close, random_inputs, random_state
from support.c_programs import SANITIZERS, needs_gcc

import shapewright as sw
from shapewright.compiler import arena, halos
from shapewright.ir.interpreter import interpret
from shapewright.weights import widen

pytestmark = needs_gcc

OK, NO_FILE, WRONG_FILE, NO_MEMORY, BAD_SIZE, BAD_INDEX = range(6)
STRICT = ["-std=c11", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-Wno-psabi", "-pthread"]
COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]

IMAGES = """
input([B, 3, H, W])
conv(16, kernel_size=3, padding=1)
relu()
h = conv(16, kernel_size=3, padding=1)
h + upsample(avg_pool(h, 2), scale_factor=2)
"""
TOKENS = """
input(ids=int64[B, T])
output(states=[B, T, 16], scores=[B, T, 5])
h = embedding(ids, 11, 16)
states = lstm(h + attention(layer_norm(h), 2, causal=True), 16)
scores = linear(states)
"""


def build(*arguments, compiler="gcc"):
    command = [compiler, *STRICT, *map(os.fspath, arguments), "-lm"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[:3000]


class Library:
    def __init__(self, plan, state, folder, *flags, compiler="gcc", **options):
        self.plan, self.state = plan, {key: widen(array) for key, array in state.items()}
        source, self.header, self.weights = sw.export(plan, folder / "net.c", state, **options)
        shared = ["-O1", "-march=native", "-shared", "-fPIC", "-o", folder / "net.so"]
        build(source, *shared, *flags, compiler=compiler)
        self.c = ctypes.CDLL(os.fspath(folder / "net.so"))
        self.c.net_bad_index.restype = ctypes.c_int64

    def open(self, threads=1, weights=None):
        model = ctypes.c_void_p(1)
        status = self.c.net_open(os.fsencode(weights or self.weights), threads, ctypes.byref(model))
        assert bool(model) == (status == OK)
        return status, model

    def call(self, model, sizes, arrays):
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
        return self.c.net_run(model, *map(ctypes.c_int64, sizes), *pointers)

    def check(self, model, **sizes):
        """Compares one call with the interpreter, and returns both results."""
        inputs = random_inputs(self.plan, **sizes)
        wanted = interpret(self.plan.lower(), {**self.state, **inputs})
        outputs = [np.full(array.shape, np.nan, np.float32) for array in wanted.values()]
        assert self.call(model, sizes.values(), [*inputs.values(), *outputs]) == OK
        for output, (name, array) in zip(outputs, wanted.items(), strict=True):
            assert_close(output, array, name)
            count = getattr(self.c, f"net_count_{name}")
            assert count(*map(ctypes.c_int64, sizes.values())) == array.size
        return outputs, list(wanted.values())


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    plan = sw.resolve(IMAGES)
    folder = tmp_path_factory.mktemp("images")
    return Library(plan, random_state(plan), folder, hints={"H": 32, "W": 32})


@pytest.fixture(scope="module", params=COMPILERS)
def tokens(request, tmp_path_factory):
    plan, folder = sw.resolve(TOKENS), tmp_path_factory.mktemp("tokens")
    state = {k: (a.view(np.uint32) >> 16).astype(np.uint16) for k, a in random_state(plan).items()}
    return Library(plan, state, folder, compiler=request.param)


def test_one_build_serves_sizes_that_grow_and_shrink_with_the_same_bits_on_any_threads(images):
    results = []
    for threads in 1, 3, 16, 64:
        _, model = images.open(threads)
        sizes = [(1, 6, 4), (2, 34, 40), (3, 2, 10), (1, 6, 4)]
        results.append([images.check(model, B=b, H=h, W=w)[0][0].tobytes() for b, h, w in sizes])
        images.c.net_close(model)
    assert all(each == results[0] for each in results)


def test_stacked_buffers_and_halos_that_a_step_zeroes(tmp_path, monkeypatch):
    monkeypatch.setattr(arena, "_MIN_SAVED_BYTES", -(2**40))
    monkeypatch.setattr(halos, "_MIN_BYTES", 0)
    plan = sw.resolve(
        "input([B, 2, T])\nh = conv1d(4, kernel_size=3, padding=1)\n"
        "conv1d(8, kernel_size=3, padding=1)\nh + conv1d(4, kernel_size=5, padding=2)"
    )
    library = Library(plan, random_state(plan), tmp_path)
    assert "below[] = {0}" not in (tmp_path / "net.c").read_text()
    _, model = library.open()
    for batch, length in (1, 3), (2, 40), (3, 7), (3, 7):
        library.check(model, B=batch, T=length)
    library.c.net_close(model)


@pytest.mark.parametrize("sizes", [(1, 5, 4), (0, 4, 4), (1, -4, 4), (2**40, 4, 4), (2**30,) * 3])
def test_sizes_that_break_a_requirement_or_would_overflow_are_refused(images, sizes):
    _, model = images.open()
    assert images.call(model, sizes, [np.zeros(1), np.zeros(1)]) == BAD_SIZE
    assert images.c.net_count_output(*map(ctypes.c_int64, sizes)) == -1
    images.check(model, B=1, H=2, W=2)
    images.c.net_close(model)


def test_the_header_states_the_contract(images):
    header = images.header.read_text()
    assert "input_x is [size_B, 3, size_H, size_W]" in header
    assert "requires size_H % 2 == 0" in header


def test_attention_a_scan_two_outputs_and_bfloat16_weights(tokens):
    _, model = tokens.open(2)
    for batch, length in (1, 1), (3, 37), (2, 5):
        tokens.check(model, B=batch, T=length)
    tokens.c.net_close(model)
    assert tokens.weights.stat().st_size < 2.5 * tokens.plan.parameter_count


@pytest.mark.parametrize("index", [11, -1, 2**40])
def test_an_id_outside_the_table_is_reported_and_the_model_goes_on(tokens, index):
    _, model = tokens.open()
    arrays = [np.array([[0, index]]), np.zeros(32, np.float32), np.zeros(10, np.float32)]
    assert tokens.call(model, (1, 2), arrays) == BAD_INDEX
    assert tokens.c.net_bad_index(model) == index
    tokens.check(model, B=1, T=2)
    tokens.c.net_close(model)


def test_weights_that_are_missing_cut_extended_or_foreign_are_refused(images, tokens, tmp_path):
    assert images.open(weights=tmp_path / "none")[0] == NO_FILE
    own = images.weights.read_bytes()
    for data in b"", own[:40], own[:-1], own + b"\0", tokens.weights.read_bytes():
        (tmp_path / "other").write_bytes(data)
        assert images.open(weights=tmp_path / "other")[0] == WRONG_FILE


def test_exact_code_for_another_target_and_without_threads_gives_the_interpreters_bits(tmp_path):
    plan = sw.resolve("linear(9)\nrelu()\nlinear(3)", input_shape=("B", 20))
    options = {"numerics": "exact", "target": "neon"}
    flags = "-DSHAPEWRIGHT_NO_THREADS", "-O2", "-ffp-contract=fast"
    library = Library(plan, random_state(plan), tmp_path, *flags, **options)
    _, model = library.open(4)
    (actual,), (wanted,) = library.check(model, B=7)
    assert actual.tobytes() == wanted.tobytes()


def test_two_networks_link_into_one_program_that_is_clean_under_the_sanitizers(images, tmp_path):
    bare = sw.resolve("relu()", input_shape=(1, 2))  # No weights, sizes or slots.
    source, _, weights = sw.export(bare, tmp_path / "x.c")
    (tmp_path / "main.c").write_text("""
        #include <stdlib.h>
        #include <unistd.h>
        #include "net.h"
        #include "x.h"
        int main(int argc, char **argv) {
          net_model *net; x_model *x; float pair[2];
          if (argc != 3 || net_open(argv[1], 3, &net) || x_open(argv[2], 2, &x)) return 1;
          for (int64_t side = 42; side > 0; side -= 20) {
            float *in = calloc(3 * side * side, 4);
            float *out = malloc(4 * net_count_output(1, side, side));
            if (net_run(net, 1, side, side, in, out)) return 2;
            free(in), free(out);
          }
          if (x_run(x, (float[]){-1, 2}, pair) || pair[0] != 0 || pair[1] != 2) return 3;
          net_close(net), x_close(x), x_close(NULL);
        }""")
    sources = tmp_path / "main.c", source, images.header.with_suffix(".c")
    build(*sources, f"-I{images.header.parent}", *SANITIZERS, "-o", tmp_path / "main")
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.run([tmp_path / "main", images.weights, weights], check=True, env=environment)


def test_names_stay_out_of_the_code(tmp_path):
    plan = sw.resolve(
        "int = linear(model, 2, name='exit')\nsizes = relu(int)",
        input_shape={"model": ("NULL", 3)},
        output_shape={"int": ("NULL", 2), "sizes": ("NULL", 2)},
    )
    source, header, _ = sw.export(plan, tmp_path / '9 "*\n#error é${x}??).c', seed=0)
    build(source, "-fsyntax-only")
    assert re.search(r"net_9_error_x_run\(.*size_NULL.*input_model.*output_int", header.read_text())


def test_an_unknown_target_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(sw.ShapewrightError, match="no target 'mmx'"):
        sw.export(sw.resolve("relu()", input_shape=(1, 2)), tmp_path / "net.c", target="mmx")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_gcc_fuses_a_tiles_products_in_strict_c_and_keeps_their_operands_in_registers(tmp_path):
    plan = sw.resolve("linear(64, bias=False)", input_shape=(48, 64))
    source, _, _ = sw.export(plan, tmp_path / "net.c", seed=0, target="avx2")
    build(source, "-O2", "-march=znver2", "-S", "-o", tmp_path / "net.s")
    operands = re.findall(r"vfmadd\d+ps\s+(.*)", (tmp_path / "net.s").read_text())
    assert len(operands) >= 12
    assert not any("(" in each for each in operands)
