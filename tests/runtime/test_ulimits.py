"""Whatever `ulimit` allows, work succeeds or gives a coded error, and the process lives."""

import ctypes
import sys

import pytest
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


@pytest.mark.parametrize("limit", LIMITS)
def test_no_room_for_llvm_itself(limit):
    code = f"""
    plan = sw.resolve("relu()", input_shape=(1, 4))
    def work(): sw.compile(plan)
    print(outcome(work, {limit!r}, 24))
    """
    assert run(code, LIMITED) == "refused"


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
