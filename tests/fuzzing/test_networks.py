"""A slice of the fuzzers for networks and programs, and proof that they notice faults."""

import ctypes
import errno
import time
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import shapewright as sw
from fuzzing import comparing, networks, programs
from fuzzing.growing import OPERATORS, Grower
from fuzzing.guards import guarded_copy
from fuzzing.isolation import Fault, Worker
from fuzzing.shrinking import shrink
from shapewright.importers.onnx import operators as operators
from shapewright.importers.onnx.table import ENTRIES
from shapewright.native.dispatch import Call


@pytest.mark.parametrize("seed", range(0, 120, 8))
def test_back_ends_agree_on_a_network(seed):
    case = networks.generate(seed)
    assert networks.check(case) is None, case


@pytest.mark.parametrize("seed", range(40))
def test_native_code_gives_the_bits_of_a_program(seed):
    case = programs.generate(seed)
    assert programs.check(case) is None, case


def test_a_network_can_start_with_any_operator():
    for name in OPERATORS:
        config = Grower(Random(0), large=False, symbolic=False).grow(name, length=1)
        assert name in [step.operator for step in config.steps]


def test_one_wrong_element_is_noticed(monkeypatch):
    run = Call.run

    def spoil(call, arrays):
        run(call, arrays)
        arrays[-1].flat[-1] += 0.01 * np.abs(arrays[-1]).max(initial=1)

    monkeypatch.setattr(Call, "run", spoil)
    assert networks.check(networks.generate(0)).kind == "native differs from PyTorch"


def test_a_wrong_entry_of_the_importer_is_noticed(monkeypatch):
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    monkeypatch.setitem(ENTRIES, ("", "Relu"), ENTRIES["", "Abs"])
    plan, options = sw.resolve("input([2, 3])\nrelu()"), comparing.Options(imported=True)
    assert "its ONNX" in comparing.compare(plan, [{}], {}, options).kind


def test_a_failure_shrinks_to_its_cause():
    def has_relu(case):
        return any(step.operator == "relu" for step in case.config.steps)

    cases = map(networks.generate, range(1000))
    case = next(each for each in cases if has_relu(each) and len(each.config.steps) > 3)
    small = shrink(replace(case, hints=None), networks.simpler, has_relu, seconds=60)
    assert [step.operator for step in small.config.steps] == ["relu"]
    assert small.options == comparing.Options()
    (only,) = small.config.inputs.values()
    assert all(n == 1 or isinstance(n, str) for n in only.shape)


def test_a_crash_and_a_hang_are_verdicts():
    worker = Worker("ctypes", seconds=60)
    try:
        assert worker.verdict(ctypes.string_at, 1) == Fault("crash", "SIGSEGV")
        assert worker.verdict(int, "x").kind.startswith("ValueError")
        worker.seconds = 0.2
        assert worker.verdict(time.sleep, 60).kind == "hang"
    finally:
        worker.close()


@pytest.mark.parametrize("at_end", [True, False])
def test_the_byte_beside_a_guarded_array_is_inaccessible(at_end):
    array = guarded_copy(np.arange(5, dtype=np.float32), at_end)
    first, last = array.ctypes.data, array.ctypes.data + array.nbytes - 1
    # A system call reports a bad address where a load would end the process.
    access = ctypes.CDLL(None, use_errno=True).access

    def is_readable(address):
        access(ctypes.c_void_p(address), 0)
        return ctypes.get_errno() != errno.EFAULT

    assert is_readable(first)
    assert not is_readable(last + 1 if at_end else first - 1)
