"""Calls from several threads. A gate in the machine code holds one halfway, so nothing is timed."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from support import handmade

import shapewright as sw
from shapewright.diagnostics import resources
from shapewright.dims import Symbol
from shapewright.runtime import Executable, frames
from shapewright.runtime.image import NO_FAULT, Check, Region, Slot

MIB = 2**20
GIVEN, FAULT, ENTERED, OPEN, RESULT = range(5)
KEEP = f"""
  %given = load i64, ptr %p2
  store i64 %given, ptr %p0
  %fault.at = getelementptr i64, ptr %p2, i64 {FAULT}
  %fault = load i64, ptr %fault.at
  store i64 %fault, ptr %p1
"""
GATE = f"""
  %entered = getelementptr i64, ptr %p2, i64 {ENTERED}
  %open.at = getelementptr i64, ptr %p2, i64 {OPEN}
  store volatile i64 1, ptr %entered
  br label %wait
wait:
  %open = load volatile i64, ptr %open.at
  %shut = icmp eq i64 %open, 0
  br i1 %shut, label %wait, label %pass
pass:
"""
GIVE = f"""
  %kept = load i64, ptr %p0
  %result = getelementptr i64, ptr %p2, i64 {RESULT}
  store i64 %kept, ptr %result
"""


@pytest.fixture
def executable():
    """It carries a number through its arena, whose size each call gives, and past the gate."""
    size = Symbol("bytes", 8, 2**40)
    slots = Slot(Region.ARENA, (size.expr,), False, False), Slot(Region.FAULTS, (8,), False, False)
    steps = [(KEEP, 1), (GATE, 2), (GIVE, 1)]
    return Executable(handmade.image(steps, 1, slots, (size,), (Check(5, None),)), {}, 2)


def call(executable, number, size=8):
    words = np.array([number, NO_FAULT, 0, 1, 0])
    executable([words], (size,))
    return words[RESULT]


@contextmanager
def held(executable, number, size=8, fault=NO_FAULT):
    """Another thread is in the middle of a call, and has the workers."""
    words = np.array([number, fault, 0, 0, 0])
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(executable, [words], (size,))
        try:
            while not words[ENTERED] and not future.done():
                time.sleep(0.001)
            yield
        finally:
            words[OPEN] = 1
        future.result()
    assert words[RESULT] == number


def test_a_call_does_not_wait_for_another(executable):
    with held(executable, 1, MIB):
        assert [call(executable, 2), call(executable, 3, MIB)] == [2, 3]


def test_a_bad_index_is_reported_to_its_own_caller(executable):
    with pytest.raises(sw.ShapewrightError, match="index 77"), held(executable, 1, fault=77):
        assert call(executable, 2) == 2
    assert call(executable, 3) == 3


def test_frames_are_reused_and_a_small_call_takes_a_small_one(executable, monkeypatch):
    with held(executable, 1, MIB):
        call(executable, 2, 64)
    monkeypatch.setattr(frames, "allocate", None)
    for _ in range(3):
        with held(executable, 3, 16):
            assert call(executable, 4, MIB - 64) == 4


def test_few_frames_are_kept(executable):
    with ExitStack() as calls:
        for number in range(frames.MAX_IDLE_FRAMES + 1):
            calls.enter_context(held(executable, number))
        assert len(executable._frames._all) == frames.MAX_IDLE_FRAMES + 1
    assert len(executable._frames._all) == frames.MAX_IDLE_FRAMES


def test_calls_take_turns_if_only_one_arena_fits(executable, monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 48 * MIB)
    choose, chosen = frames.Frames.choose, threading.Event()
    with ThreadPoolExecutor(1) as thread:
        with held(executable, 1, 32 * MIB):
            assert call(executable, 2) == 2
            monkeypatch.setattr(frames.Frames, "choose", lambda *a: (choose(*a), chosen.set())[0])
            second = thread.submit(call, executable, 3, 31 * MIB)
            assert chosen.wait(60)
            assert sum(frame.reserved for frame in executable._frames._all) < 33 * MIB
            assert not second.done()
        assert second.result() == 3


def test_calls_that_write_to_attached_arrays_take_turns():
    add = """
      %old = load volatile i64, ptr %p1
      store volatile i64 %old, ptr %p0
    """
    store = """
      %old = load volatile i64, ptr %p0
      %new = add i64 %old, 1
      store volatile i64 %new, ptr %p1
    """
    executable = Executable(handmade.image([(add, 1), ("", 2), (store, 1)], 2), {}, 2)
    total = np.zeros(1, np.int64)
    executable.attach([total])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: executable([np.zeros(1, np.int64)]), range(2000)))
    assert total[0] == 2000


def test_a_network_gives_each_thread_the_bits_that_it_gives_alone():
    source = "input(ids=int64[B, T])\nembedding(ids, 50, 64)\nattention(4)\nlstm(32)"
    model, rng = sw.compile(sw.resolve(source), seed=0, threads=2), np.random.default_rng(0)
    jobs = [rng.integers(50, size=shape) for shape in [(1, 8), (16, 40), (1, 8), (3, 17)]]
    alone = [model(ids) for ids in jobs]
    with ThreadPoolExecutor(6) as threads:
        assert all(map(np.array_equal, threads.map(model, jobs * 50), alone * 50))
