"""Whatever `ulimit` allows, work succeeds or gives a coded error, and the process lives."""

import ctypes
import sys

import pytest
from support.extent import EVERYTHING
from support.processes import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limits")

LIMITED = """
import os, resource, signal, traceback
import numpy as np
import shapewright as sw

def outcome(work, limit, mebibytes):
    '''Of doing it in a child that may grow by so much.'''
    if (child := os.fork()) == 0:
        signal.alarm(100)
        field = {"RLIMIT_AS": "VmSize:", "RLIMIT_DATA": "VmData:"}[limit]
        words = open("/proc/self/status").read().split()
        size = 1024 * int(words[words.index(field) + 1]) + mebibytes * 2**20
        resource.setrlimit(getattr(resource, limit), (size, resource.RLIM_INFINITY))
        try:
            work()
            os._exit(0)
        except BaseException as error:
            if getattr(error, "code", None) == "E_RESOURCE":
                os._exit(77)
            resource.setrlimit(getattr(resource, limit), (resource.RLIM_INFINITY,) * 2)
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 77), (work.__name__, limit, mebibytes, status)
    return "refused" if status else "done"
"""
LIMITS = ["RLIMIT_AS", "RLIMIT_DATA"]
ROOMS = [*range(2, 150, 12), 2000] if EVERYTHING else [2, 30, 2000]


@pytest.mark.parametrize("limit", LIMITS)
def test_every_kind_of_work(limit, tmp_path):
    code = f"""
    path = {str(tmp_path / "net.safetensors")!r}
    plan = sw.resolve("linear(1024)\\nrelu()\\nlinear(1024)\\n" * 3, input_shape=("B", 1024))
    model, x = sw.compile(plan, seed=0, threads=2), np.ones((3000, 1024), np.float32)
    trainer, few = sw.Trainer(plan, loss="mse", threads=2), x[:4]
    model.save(path), sw.load(path), trainer.step(few, few)
    weights = model.state_dict()
    small = sw.resolve("gelu()", input_shape=(8, 8))

    def draw(): sw.compile(plan, seed=0, threads=2)
    def copy(): sw.compile(plan, weights, threads=2)
    def compile_anew():
        os.environ["SHAPEWRIGHT_CACHE"] = "off"
        sw.compile(small)
    def load(): sw.load(path)
    def call(): [model(few) for _ in range(3)], [model(x[:1500]) for _ in range(3)]
    def keep_state(): model.state_dict()
    def start_training(): sw.Trainer(plan, loss="mse")
    def take_gradients(): trainer.gradients(few, few)
    def take_snapshot(): trainer.snapshot()
    def export(): sw.export(plan, path + ".safetensors", seed=0)

    for work in (draw, copy, compile_anew, load, call, keep_state, start_training, take_gradients,
                 take_snapshot, export):
        outcomes = [outcome(work, {limit!r}, room) for room in {ROOMS}]
        print(work.__name__, outcomes[0], outcomes[-1])
    """
    # Otherwise glibc keeps freed arrays and each thread's heap, which are room beyond the limit.
    lines = run(code, LIMITED, MALLOC_MMAP_THRESHOLD_="131072", MALLOC_ARENA_MAX="1").splitlines()
    assert [line for line in lines if not line.endswith("refused done")] == []


@pytest.mark.parametrize("limit", LIMITS)
def test_no_room_for_llvm_itself(limit):
    code = f"""
    plan = sw.resolve("relu()", input_shape=(1, 4))
    def work(): sw.compile(plan)
    print(outcome(work, {limit!r}, 24))
    """
    assert run(code, LIMITED) == "refused"


def test_no_worker_starts_with_barely_room_for_its_stack():
    code = """
    import threading
    plan, x = sw.resolve("linear(256)", input_shape=(64, 256)), np.ones((64, 256), np.float32)
    model = sw.compile(plan, threads=2)
    expected = model(x)
    def work(): assert np.array_equal(model(x), expected) and threading.active_count() == 1
    print(outcome(work, "RLIMIT_DATA", 10))
    """
    assert run(code, LIMITED) == "done"


def test_no_executable_memory():
    set_mdwe, get_mdwe = 65, 66  # What systemd's MemoryDenyWriteExecute uses, from Linux 6.3 on.
    if ctypes.CDLL(None).prctl(get_mdwe, 0, 0, 0, 0) < 0:
        pytest.skip("this kernel cannot forbid executable memory")
    code = f"""
    import ctypes
    assert ctypes.CDLL(None).prctl({set_mdwe}, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    try:
        sw.compile(plan)
    except sw.ShapewrightError as error:
        print(error)
    """
    assert run(code).startswith("E_RESOURCE: this system does not let the process run code")
