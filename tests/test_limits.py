"""Each limit refuses before the work that it guards, and docs/limits.md states it."""

import dataclasses
import re
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from support.processes import run

import shapewright as sw
from shapewright.diagnostics import resources
from shapewright.plan.limits import Limits
from shapewright.weights import load_state

PAGE = Path(__file__).parent.parent / "docs" / "limits.md"
FIXED = {
    "Bits in an integer": "language.evaluation.arithmetic:MAX_INTEGER_BITS",
    "Items in a string or tuple": "language.evaluation.arithmetic:MAX_ITEMS",
    "Terms in a size": "language.evaluation.arithmetic:MAX_SIZE_TERMS",
    "Characters in the formula": "dims.text:MAX_TEXT_LENGTH",
    "Inputs, and outputs": "plan.solving.contracts:MAX_PORTS",
    "Entries in `init`": "plan.overrides:MAX_OVERRIDES",
    "Items in a list argument": "operators.arguments:MAX_LIST_ITEMS",
    "Bytes in a string argument": "operators.arguments:MAX_STRING_BYTES",
    "Characters in a `#map`": "weights.rules:MAX_RULE_LENGTH",
    "Wildcards": "weights.rules:MAX_PATTERN_PARTS",
    "Experts": "tensor.experts:MAX_EXPERTS",
    "Threads": "native.settings:MAX_THREADS",
}

# Each is an expression, so that no huge text is passed on a command line.
TOO_MUCH = {
    "source": r"resolve('#' * 2**23)",
    "endless file": r"sw.resolve_file('/dev/zero')",
    "brackets": r"resolve('relu(' * 100_000 + ')' * 100_000)",
    "signs": r"resolve('scale(' + '-' * 100_000 + '1)')",
    "sum": r"resolve('scale(' + '1+' * 100_000 + '1)')",
    "blocks": r"resolve(''.join(' ' * n + 'if 1:\n' for n in range(500)) + ' ' * 500 + 'relu()')",
    "rounds": r"resolve('for i in range(10**18):\n  n = i + 1', max_steps=10**5)",
    "nodes": r"resolve('for i in range(10**6):\n  relu()')",
    "macros": r"resolve('def f0():\n  relu()\n' + ''.join("
    r"f'def f{n + 1}():\n  f{n}()\n  f{n}()\n' for n in range(60)) + 'f60()', max_nodes=5000)",
    "power": r"resolve('linear(9**9**9**9)')",
    "literal": r"resolve('linear(' + '9' * 10**6 + ')')",
    "squaring": r"resolve('n = 3\nfor i in range(99):\n  n = n * n')",
    "tuple": r"resolve('n = (1,) * 10**12')",
    "nested tuple": r"resolve('n = (1, 1)\nfor i in range(99):\n  n = (n, n) * 1\nlinear(n)')",
    "chunks": r"resolve('parts = chunk(10**12)', 10**12)",
    "experts": r"resolve('moe(10**9, 1)').parameter_count",
    "layers": r"resolve('reshape(1, 4)\nlstm(1, num_layers=10**9)').parameter_count",
    "steps": r"sw.compile(resolve('hopfield(2, steps=10**9)'))",
    "state": r"resolve('linear(2**50)').state",
    "weights": r"sw.compile(resolve('linear(2**37)'))",
    "output": r"sw.compile(resolve('pad(0, 2**30)'))(np.zeros((4096, 4), 'f4'))",
    "input": r"sw.compile(resolve('relu()'))(np.broadcast_to(np.float32(0), (2**40, 4)))",
    "plan": r"sw.Plan.from_json('[' * 10**6)",
    "rule": r"load_state(resolve('linear(2)'), {}, rules='#map ' + 'a-> ' * 10**6 + ',')",
    "wildcards": r"load_state(resolve('linear(2)'), {'a' * 99: 1}, rules='#map '"
    r" + ''.join('{w%d}' % n for n in range(20)) + '. -> _')",
}
UNDER_CAPS = """
import resource, signal
import numpy as np
import shapewright as sw
from shapewright.weights import load_state

def resolve(source, width=4, **limits):
    return sw.resolve(source, input_shape=("B", width), limits=limits)

def too_slow(*_):
    raise TimeoutError

signal.signal(signal.SIGPROF, too_slow)
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for name, expression in CASES.items():
    signal.setitimer(signal.ITIMER_PROF, 30)
    try:
        eval(expression)
        print(name, "was accepted", sep=":")
    except Exception as error:
        print(name, getattr(error, "code", type(error).__name__), sep=":")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps on memory and CPU time")
def test_too_much_is_refused_within_a_gibibyte():
    output = run(UNDER_CAPS, f"CASES = {TOO_MUCH!r}", OMP_NUM_THREADS="1")
    codes = dict(line.split(":") for line in output.splitlines())
    assert codes.keys() == TOO_MUCH.keys()
    assert {name: code for name, code in codes.items() if code != "E_RESOURCE"} == {
        "literal": "E_SYNTAX",
        "chunks": "E_ARGUMENT",
        "layers": "E_ARGUMENT",
        "steps": "E_ARGUMENT",
        "plan": "E_SCHEMA",
    }


def test_the_manual_states_each_limit():
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) \|", PAGE.read_text("utf-8"), re.MULTILINE)
    stated = {label: int(number.replace(",", "")) for label, number in rows}
    for name, value in dataclasses.asdict(Limits()).items():
        assert stated.pop(f"`{name}`") == value
    for start, place in FIXED.items():
        (label,) = (label for label in stated if label.startswith(start))
        assert stated[label] == resolve_name(f"shapewright.{place}"), label


def test_the_limits_lie_above_a_model_of_400_billion_parameters():
    source = """
        input(ids=int64[B, T])
        embedding(ids, 128_256, 16_384)
        for _ in range(126):
            transformer_block(128, kv_heads=8, hidden=53_248, ffn_kind="swiglu", causal=True)
        linear(128_256)
    """
    assert sw.resolve(source).bind(B=1024, T=2**20).parameter_count > 400e9


@pytest.mark.parametrize(("name", "value"), [("max_elements", 64), ("max_dimension", 8)])
def test_a_call_honours_the_plans_limits(name, value):
    model = sw.compile(sw.resolve("linear(8)", input_shape=("B", "T", 2), limits={name: value}))
    assert model(np.zeros((1, 8, 2), np.float32)).shape == (1, 8, 8)
    with pytest.raises(sw.ShapewrightError, match=f"E_RESOURCE.*{name}"):
        model(np.zeros((1, 9, 2), np.float32))


def test_compile_honours_the_plans_limits():
    plan = sw.resolve("linear(8)", input_shape=("B", 2), limits={"max_state_bytes": 95})
    with pytest.raises(sw.ShapewrightError, match=r"E_RESOURCE.*max_state_bytes"):
        sw.compile(plan)


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 24 * 2**20)


def test_weights_that_the_machine_cannot_hold(small_machine):
    plan = sw.resolve("linear(2048, bias=False)", input_shape=("B", 4096))
    halves = dict.fromkeys(plan.state, np.zeros((2048, 4096), np.float16))
    for weights in None, halves:
        with pytest.raises(sw.ShapewrightError, match="the weights would take 32 MiB"):
            load_state(plan, weights)


def test_a_call_whose_parts_fit_only_apart(small_machine):
    # The first product is held whole while the output is written.
    source = "h = einsum(x, x, 'btd,bsd->bts')\nmatmul(h, h)"
    model = sw.compile(sw.resolve(source, input_shape=("B", "T", 2)), threads=1)
    with pytest.raises(sw.ShapewrightError, match="this call would take"):
        model(np.ones((1, 2048, 2), np.float32))
    assert (model(np.ones((1, 3, 2), np.float32)) == 12).all()
