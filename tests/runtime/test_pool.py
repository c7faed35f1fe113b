"""Worker threads."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import handmade
from support.processes import run

import shapewright as sw
from shapewright.compiler.llvm import assembler
from shapewright.runtime import Executable

PLAN = sw.resolve("conv(16, kernel_size=3, padding=1)\n" * 2, input_shape=("B", 16, "H", 24))
X = np.random.default_rng(0).standard_normal((3, 16, 24, 24), np.float32)


@pytest.fixture(scope="module")
def expected():
    return sw.compile(PLAN, seed=0, threads=1)(X)


def test_threads_call_models_at_different_sizes():
    models = [sw.compile(PLAN, seed=seed, threads=2) for seed in range(2)]
    jobs = [(model, X[:b, :, :h]) for model in models for b, h in [(1, 24), (3, 5), (2, 17)]]
    alone = [model(x) for model, x in jobs]
    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(lambda job: job[0](job[1]), jobs * 100))
    assert all(map(np.array_equal, together, alone * 100))


def test_a_profile_is_safe_beside_calls(monkeypatch, expected):
    model, call = sw.compile(PLAN, seed=0, threads=2), Executable.__call__
    out = np.empty_like(expected[:1])

    def call_and_be_overtaken(executable, arrays, sizes):
        call(executable, arrays, sizes)
        monkeypatch.undo()
        model(X[:1], out=out)
        out[...] = 0

    monkeypatch.setattr(Executable, "__call__", call_and_be_overtaken)
    assert model.profile(X, repeats=1)
    assert not out.any()


@pytest.mark.parametrize("threads", [16, 64])
def test_many_threads_give_the_same_bits(expected, threads):
    model = sw.compile(PLAN, seed=0, threads=threads)
    assert all(np.array_equal(model(X), expected) for _ in range(10))


@pytest.mark.parametrize("threads", [2, 3, 16, 64])
def test_every_task_runs_once_whatever_the_size_of_the_team(threads):
    count = """
      %at = getelementptr i64, ptr %p0, i64 %task
      atomicrmw add ptr %at, i64 1 monotonic
    """
    sizes = [1, 2, 3, 9, 15, 17, 63, 64, 65, 1000]
    executable = Executable(handmade.image([(count, size) for size in sizes], 1), {}, threads)
    counts = np.zeros(1000, np.int64)
    for _ in range(20):
        executable([counts])
    assert counts.tolist() == [20 * sum(task < size for size in sizes) for task in range(1000)]


def test_a_worker_that_tires_while_python_runs_joins_the_next_call():
    meet = """
      atomicrmw add ptr %p0, i64 1 monotonic
      br label %start
    start:
      br label %wait
    wait:
      %spins = phi i64 [ 0, %start ], [ %more, %wait ]
      %more = add i64 %spins, 1
      %arrived = load atomic i64, ptr %p0 monotonic, align 8
      %alone = icmp eq i64 %arrived, 1
      %patient = icmp ult i64 %spins, 5000000000
      %waits = and i1 %alone, %patient
      br i1 %waits, label %wait, label %leave
    leave:
      %at = getelementptr i64, ptr %p0, i64 1
      atomicrmw add ptr %at, i64 %arrived monotonic
    """
    executable, interval = (
        Executable(handmade.image([(meet, 2)], 1), {}, 2),
        sys.getswitchinterval(),
    )
    executable([np.zeros(2, np.int64)])
    counts = np.zeros(2, np.int64)
    sys.setswitchinterval(10)  # The worker cannot take the interpreter's lock before the call.
    try:
        end = time.perf_counter() + 0.1
        while time.perf_counter() < end:
            pass
        executable([counts])
    finally:
        sys.setswitchinterval(interval)
    assert counts.tolist() == [2, 4]  # Each of the two tasks saw the other begin.


def test_a_system_with_no_thread_to_give(expected, monkeypatch):
    refused = []

    def refuse(thread):
        refused.append(thread.name)
        raise RuntimeError("can't start new thread")

    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    monkeypatch.setattr(assembler, "_BATCH_CHARACTERS", 1)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    model = sw.compile(PLAN, seed=0, threads=23)  # No other test has started a pool of this size.
    assert np.array_equal(model(X), expected)
    assert {"shapewright-1", "shapewright-llvm_0"} <= set(refused)


def test_idle_workers_use_no_cpu():
    code = """
    sw.compile(plan, threads=3)(x)
    assert threading.active_count() == 3
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.002:
            print("asleep")
            break
    """
    assert run(code) == "asleep"
