"""`render-cuda` in our emulator of a GPU, and through nvcc where that is installed."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.cuda import EmulatorError, emulate, needs_gxx
from support.extent import costly, only_with_everything
from support.random_kernels import random_kernels
from support.random_programs import same_bits
from support.uir_cases import VALID_CASES

from shapewright import ShapewrightError, uir
from shapewright.ir.arrays import NUMPY_DTYPES, first_contents

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

EXAMPLES = {
    name: (Path(__file__).parents[2] / "examples" / "uir" / f"{name}.uir").read_text("utf-8")
    for name in ("gemm", "gemm_int8", "convolution", "attention")
}
CASES = {case["id"]: case["source"] for case in VALID_CASES if "axis=global" in case["source"]}

# Two devices each add all of `w` to their own half of `x`, and put that in `y`.
SHARDED = """
%x = buffer 8 dtype=i32 slot=0 data=[1 2 3 4 5 6 7 8]
%w = buffer 4 dtype=i32 slot=1 data=[10 20 30 40]
%y = buffer 9 dtype=i32 slot=2   %unused = buffer 100 dtype=i32 slot=3
%d = range 2 axis=device   %g = range 1 axis=global   %t = range 4 axis=local
%first = mul %d 4   %in_shard = add %g %t   %at = add %first %in_shard
%xv = shrink %x %at []   %wv = shrink %w %t []   %yv = shrink %y %at []
%a = load %xv   %b = load %wv   %sum = add %a %b   %s = store %yv %sum
%et = end %s %t   %eg = end %et %g   %ed = end %eg %d   %done = after %y %ed
"""


def one_kernel(value, before=""):
    return f"""
        %x = buffer 4 dtype=i32 slot=0 data=[1 2 3 4]   %y = buffer 4 dtype=i32 slot=1   {before}
        %g = range 2 axis=global   %t = range 2 axis=local   %g2 = mul %g 2   %at = add %g2 %t
        {value}   %yv = shrink %y %at []   %s = store %yv %value
        %et = end %s %t   %eg = end %et %g   %done = after %y %eg
    """


def job(program):
    return uir.render_cuda(program), list(map(first_contents, program.buffers))


def differs(program, buffers, given=None, backend="interpreter"):
    expected = uir.run(program, given, backend=backend).buffers.values()
    return not all(same_bits(*pair) for pair in zip(buffers, expected, strict=True))


def assert_same_as_interpreter(texts, folder):
    programs = {name: uir.parse(text) for name, text in texts.items()}
    results = emulate(list(map(job, programs.values())), folder)
    pairs = zip(programs.items(), results, strict=True)
    assert not [name for (name, program), result in pairs if differs(program, result.buffers)]


@needs_gxx
def test_conformance_cases(tmp_path):
    assert len(CASES) == 4
    assert_same_as_interpreter(CASES, tmp_path)


@needs_gxx
@pytest.mark.parametrize(
    "seeds", [range(5), *(costly(range(n, n + 100)) for n in range(5, 1005, 100))], ids=str
)
def test_random_programs(seeds, tmp_path):
    assert_same_as_interpreter({seed: random_kernels(seed) for seed in seeds}, tmp_path)


@needs_gxx
def test_what_counts_as_a_literal_and_what_is_ignored(tmp_path):
    texts = {
        "sugar": one_kernel("%value = sub %at 1"),
        "table": one_kernel("%table = [5 6 7 8]   %value = index %table %at"),
        "assert": one_kernel("%value = mul %at 3")
        + "%all = load %done  %ok = assert %all [0 3 6 9]",
        "no blocks": one_kernel("%value = mul %at 3").replace("2 axis=global", "0 axis=global"),
        "no work": "%x = buffer 2 dtype=f32 slot=0 data=[1.0 2.0]",
        "wide": one_kernel("%a = mul %g 1500000000  %b = mul %t -1500000000  %value = add %a %b"),
    }
    assert_same_as_interpreter(texts, tmp_path)


@needs_gxx
def test_a_device_loop_copies_only_its_shards(tmp_path):
    (result,) = emulate([job(uir.parse(SHARDED))], tmp_path)
    assert result.buffers[2].tolist() == [11, 22, 33, 44, 15, 26, 37, 48, 0]
    x_in, w_in, y_in_and_out = 8, 2 * 4, 2 * 8
    assert result.copied_bytes == 4 * (x_in + w_in + y_in_and_out)


@needs_gxx
@pytest.mark.parametrize(
    ("source", "removed"),
    [
        (CASES["axis/block_rotate_through_shared"], r"(?<=  }\n)  __syncthreads\(\);"),
        (SHARDED, r"UIR_COPY\(d, b1.*"),
        (SHARDED, r"UIR_COPY\(0, .*"),
        costly(SHARDED, r"UIR_SYNC\(\);"),
        costly(SHARDED, r"UIR_DEVICE\(d\);"),
        costly(SHARDED, r"UIR_FREE\(d, b1.*"),
    ],
    ids=["barrier", "copy in", "copy back", "wait", "choice of device", "free"],
)
def test_the_emulator_notices_what_is_removed(source, removed, tmp_path):
    program = uir.parse(source)
    text, buffers = job(program)
    damaged, count = re.subn(removed, "", text)
    assert count
    try:
        (result,) = emulate([(damaged, buffers)], tmp_path, flags=[])
    except EmulatorError as error:
        assert str(error).startswith("emulator: ")
    else:
        assert differs(program, result.buffers)


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        (one_kernel("%xv = shrink %x 0 []  %x0 = load %xv  %value = add %x0 %t"), "%x0"),
        (one_kernel("%six = mul 2 3  %value = add %six %t"), "%six"),
        (one_kernel("%value = add %t 1", "%n = add 1 1").replace("2 axis=g", "%n axis=g"), "%n"),
        (
            SHARDED.replace("add %a %b", "add %a %half").replace(
                "%first =", "%half = div %d 2 %first ="
            ),
            "%half",
        ),
        ("%x = buffer 1 dtype=i32 slot=0  %s = store %x [1]  %done = after %x %s", "%s"),
        (SHARDED.replace("axis=device", "axis=loop"), "%d"),
    ],
    ids=["load", "arithmetic", "bound", "device index", "store", "loop"],
)
def test_work_on_the_host_is_refused(text, culprit):
    with pytest.raises(ShapewrightError, match="on the host") as caught:
        uir.render_cuda(uir.parse(text))
    span = caught.value.span
    assert span.source.text.splitlines()[span.line - 1][span.column - 1 :].startswith(culprit + " ")


def filled(program):
    rng = np.random.default_rng(0)
    return {
        slot: (rng.standard_normal(each.shape) * (1 if each.dtype.is_float else 30)).astype(
            NUMPY_DTYPES[each.dtype]
        )
        for slot, each in enumerate(program.buffers)
    }


def product(a, b, _):
    return a.reshape(768, 768) @ b.reshape(768, 768)


def convolution(x, w, _):
    padded = np.pad(x.reshape(32, 64, 64), ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("cyxij,ocij->oyx", windows, w.reshape(64, 32, 3, 3), optimize=True)


def attention(*buffers):
    q, k, v, _ = (each.reshape(8, 1024, 32) for each in buffers)
    weights = np.exp(q @ k.mT / np.sqrt(32))
    return weights @ v / weights.sum(-1, keepdims=True)


MEANINGS = {
    "gemm": product,
    "gemm_int8": product,
    "convolution": convolution,
    "attention": attention,
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_computes_what_it_says(name):
    program = uir.parse(EXAMPLES[name])
    given = filled(program)
    *_, result = uir.run(program, given).buffers.values()
    expected = MEANINGS[name](*(each.astype(np.float64) for each in given.values())).ravel()
    tolerance = 1e-5 * abs(expected).max() if result.dtype == np.float32 else 0
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


@needs_gxx
@pytest.mark.parametrize(
    ("blocks", "steps", "backend"),
    [(2, 2, "native"), costly(2, 2, "interpreter"), costly(None, None, "native")],
)
def test_the_examples_give_the_same_bits(blocks, steps, backend, tmp_path):
    """The interpreter would take hours over all blocks and steps."""
    texts = list(EXAMPLES.values())
    if blocks:
        texts = [re.sub(r"(%block = range) \d+", rf"\1 {blocks}", text) for text in texts]
        texts = [re.sub(r"(%depth = range) \d+", rf"\1 {steps}", text) for text in texts]
    programs = list(map(uir.parse, texts))
    jobs = [(uir.render_cuda(each), list(filled(each).values())) for each in programs]
    results = emulate(jobs, tmp_path, flags=["-O0" if blocks else "-O2"])
    for program, result in zip(programs, results, strict=True):
        assert not differs(program, result.buffers, filled(program), backend)


def nvcc(text, folder, *flags):
    (folder / "a.cu").write_text(text)
    command = ["nvcc", "-fmad=false", "-prec-div=true", "-arch=sm_80", "a.cu", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr


@needs_nvcc
def test_the_tiled_gemm_spills_nothing(tmp_path):
    text = uir.render_cuda(uir.parse(EXAMPLES["gemm"]), standalone=True)
    report = nvcc(text, tmp_path, "-cubin", "-Xptxas", "-v")
    assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report


@needs_nvcc
@only_with_everything
def test_nvcc_builds_everything(tmp_path):
    first, *others = map(
        uir.parse, [*EXAMPLES.values(), *CASES.values(), *map(random_kernels, range(40))]
    )
    parts = [f"namespace job{n} {{\n{uir.render_cuda(each)}}}" for n, each in enumerate(others)]
    opening = uir.render_cuda(first, standalone=True) + "#include <string.h>"
    nvcc("\n".join([opening, *parts, "int main() {}"]), tmp_path)
    assert (tmp_path / "a.out").exists()
