"""The whole native path on 64-bit ARM, under emulation. docs/testing.md says how to set it up."""

import os
import pickle
import shlex
import subprocess
from pathlib import Path

import pytest
from support import backends
from support.quantized import LAYERS, layer_program

import shapewright as sw
from shapewright.ir.interpreter import interpret
from shapewright.module import Module

PYTHON = os.environ.get("SHAPEWRIGHT_AARCH64_PYTHON")
NETWORKS = [
    "input([B, 16, 12, 13])\nconv(24, kernel_size=3, padding=1)\ngelu()\nmax_pool(2)\n"
    "conv(24, kernel_size=3, groups=24)\nflatten()\nlinear(7)",
    "input(ids=int64[B, T])\nembedding(ids, 9, 32)\nattention(4, causal=True)\nlog_softmax()",
    'input([B, T, 5])\nlstm(9)\ncast("float16")\ncast("float32")\nargmax()',
    "input([B, 64, 96])\nconv1d(64, 5, dilation=3, padding=6)\nsilu()\ntranspose(1, 2)\n"
    "attention(2, causal=True)",
]
ON_ARM = """
import pickle, sys
import shapewright as sw
from shapewright.runtime import host_target

assert host_target().name == "neon"
plan, state, inputs = pickle.load(sys.stdin.buffer)
results = [sw.compile(plan, state, threads=2, numerics=n)(**inputs) for n in ("fast", "exact")]
pickle.dump(results, sys.stdout.buffer)
"""


def on_arm(program, case):
    output = subprocess.check_output(
        [*shlex.split(PYTHON), "-c", program],
        input=pickle.dumps(case),
        env={**os.environ, "PYTHONPATH": str(Path(sw.__file__).parent.parent)},
        timeout=900,
    )
    return pickle.loads(output)


@pytest.mark.skipif(not PYTHON, reason="SHAPEWRIGHT_AARCH64_PYTHON is not set")
@pytest.mark.parametrize("source", NETWORKS, ids=["image", "tokens", "scan", "dilated and masked"])
def test_neon_code_agrees_with_the_interpreter(source):
    plan = sw.resolve(source)
    case = plan, backends.random_state(plan), backends.random_inputs(plan, B=3)
    (expected,) = backends.run("interpreter", *case).values()
    fast, exact = on_arm(ON_ARM, case)
    backends.assert_close(fast, expected)
    backends.assert_close(exact, expected)


QUANTIZED_ON_ARM = """
import pickle, sys
from shapewright.native import run_program
from shapewright.runtime import host_target

assert [each.name for each in host_target().dot_products] == ["sdot"]
cases = pickle.load(sys.stdin.buffer)
pickle.dump([run_program(m.program, arrays)["y"] for m, arrays in cases], sys.stdout.buffer)
"""


@pytest.mark.skipif(not PYTHON, reason="SHAPEWRIGHT_AARCH64_PYTHON is not set")
def test_sdot_gives_the_interpreters_bits():
    cases = list(map(layer_program, LAYERS))
    results = on_arm(QUANTIZED_ON_ARM, [(Module.of(program), arrays) for program, arrays in cases])
    for case, result in zip(cases, results, strict=True):
        assert result.tobytes() == interpret(*case)["y"].tobytes()
