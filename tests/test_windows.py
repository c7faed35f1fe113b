"""The product in a Windows Python, as under Wine. docs/testing.md says how to set it up."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support import first_uses

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("SHAPEWRIGHT_WINDOWS_PYTHON")
USES = "usage commands models saving caching pickling generating text images onnx"
# Tests of what differs on Windows (files, threads and machine code) that need no PyTorch.
TESTS = [
    "compiler/test_arithmetic.py",
    "diagnostics/test_writing.py",
    "native/test_saved.py",
    "runtime/test_cache.py",
    "runtime/test_pool.py",
    "uir/test_running.py",
]

pytestmark = pytest.mark.skipif(not PYTHON, reason="SHAPEWRIGHT_WINDOWS_PYTHON is not set")


def run(*words, cwd):
    done = subprocess.run(
        [*shlex.split(PYTHON), *words],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT / "src")},
        input=b"",
        capture_output=True,
        timeout=900,
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")


def test_it_is_windows(tmp_path):
    run("-c", "import sys; assert sys.platform == 'win32'", cwd=tmp_path)


@pytest.mark.parametrize("use", USES.split())
def test_a_first_use(use, tmp_path):
    run("-P", first_uses.__file__, use, cwd=tmp_path)


@pytest.mark.parametrize("file", TESTS)
def test_a_file_of_the_suite(file):
    run("-m", "pytest", "-q", "-p", "no:cacheprovider", f"tests/{file}", cwd=ROOT)
