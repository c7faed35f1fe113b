"""`--backend cuda`, through NVIDIA's packages: on a GPU, or else on a driver over our emulator."""

import os
import re
import subprocess
import sys

import pytest
from support.cuda import FLAGS, FOLDER, needs_gxx
from support.extent import costly
from support.random_kernels import random_kernels
from support.random_programs import same_bits

from shapewright import ShapewrightError, uir

SQUARES = """
%m = buffer 4 dtype=i32 slot=0 data=[1 2 3 4]
%g = range 1 axis=global   %t = range 4 axis=local   %at = add %g %t   %cell = shrink %m %at []
%x = load %cell   %y = mul %x %x   %s = store %cell %y   %et = end %s %t   %eg = end %et %g
%done = after %m %eg
"""


def test_with_no_gpu_or_no_extra_the_error_says_so():
    try:
        result = uir.run(uir.parse(SQUARES), backend="cuda")
    except ShapewrightError as error:
        assert error.code in ("E_DEPENDENCY", "E_UNSUPPORTED")
        assert "GPU" in error.message
    else:
        assert result.buffers[0].tolist() == [1, 4, 9, 16]


def test_an_assert_cannot_see_memory_before_a_kernel():
    with pytest.raises(ShapewrightError, match="only a buffer's output"):
        uir.run(uir.parse(SQUARES + "%old = load %m  %t1 = assert %old [1 2 3 4]"), backend="cuda")


@pytest.mark.parametrize("seed", range(20))
def test_a_gpu_gives_the_interpreters_bits(seed):
    program = uir.parse(random_kernels(seed))
    try:
        result = uir.run(program, backend="cuda")
    except ShapewrightError as error:
        if error.code == "E_DEPENDENCY" or "there is no GPU" in error.message:
            pytest.skip(error.message)
        raise
    expected = uir.run(program, backend="interpreter")
    assert all(map(same_bits, result.buffers.values(), expected.buffers.values()))


@needs_gxx
@pytest.mark.parametrize(
    ("text", "status"),
    [
        costly(SQUARES + "%new = load %done  %t1 = assert %new [1 4 9 16]", 0),
        (SQUARES + "%new = load %done  %t1 = assert %new [1 4 9 17]", 1),
        (next(t for t in map(random_kernels, range(99)) if "axis=device" in t and "mma" in t), 0),
        *(costly(random_kernels(seed), 0) for seed in range(6)),
    ],
    ids=lambda each: str(each) if isinstance(each, int) else f"{len(each)} characters",
)
def test_the_driver_is_called_as_it_must_be(text, status, tmp_path):
    pytest.importorskip("cuda.bindings")
    rendered = uir.render_cuda(uir.parse(text))
    listed = " ".join(f"KERNEL({name})" for name in re.findall(r"\) (kernel\d+)\(", rendered))
    (tmp_path / "a.uir").write_text(text)
    (tmp_path / "a.cc").write_text(f'{rendered}#define KERNELS {listed}\n#include "driver.cc"')
    build = ["g++", *FLAGS, "-I", FOLDER, "-shared", "-fPIC", "a.cc", "-o", "libcuda.so.1"]
    subprocess.run(build, cwd=tmp_path, check=True)

    def run(backend, **more):
        command = [sys.executable, "-m", "shapewright", "uir", "run", "a.uir", "--backend", backend]
        variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), **more}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert run("cuda") == (expected := run("interpreter"))
    assert expected[0] == status
    if status:
        assert "there is no GPU" in run("cuda", NO_GPU="1")[2]
