"""Forks, signals and exits."""

import os
import textwrap

import pytest
from support.processes import run

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")

WITH_MODEL = """
def keep_doing(work):
    def loop():
        while True:
            work()
    threading.Thread(target=loop, daemon=True).start()

model = sw.compile(plan, seed=0, threads=2)
expected = model(x)
"""


def run_with_model(code):
    return run(WITH_MODEL + textwrap.dedent(code))


def test_a_forked_child_has_workers_of_its_own():
    code = """
    def work():
        return np.array_equal(model(x), expected) and threading.active_count() == 2
    print(in_child(work), in_child(lambda: in_child(work) == 0), np.array_equal(model(x), expected))
    """
    assert run_with_model(code) == "0 0 True"


def test_fork_while_another_thread_is_in_a_call():
    code = """
    keep_doing(lambda: [model(x[:rows]) for rows in (64, 33)])
    for _ in range(20):
        time.sleep(0.002)
        assert in_child(lambda: np.array_equal(model(x), expected)) == 0
    """
    run_with_model(code)


def test_fork_while_another_thread_is_in_llvm():
    code = """
    from shapewright.runtime.library import Library
    from shapewright.runtime.machine import assemble
    text = "define i64 @f() { ret i64 1 }"
    keep_doing(lambda: Library([assemble(text)], ["f"]))
    for _ in range(10):
        time.sleep(0.002)
        assert in_child(lambda: Library([assemble(text)], ["f"]).address("f")) == 0
    """
    run_with_model(code)


def test_a_model_travels_to_a_pool_of_processes():
    code = """
    import multiprocessing
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(np.array_equal(pool.apply(model, [x]), expected))
    """
    assert run_with_model(code) == "True\nTrue"


def test_ctrl_c_leaves_a_model_and_the_compiler_usable():
    code = """
    os.environ["SHAPEWRIGHT_CACHE"] = "off"
    signal.signal(signal.SIGALRM, signal.default_int_handler)

    def interrupt(work, seconds):
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # A finaliser may swallow the first.
            while True:
                work()
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)

    for step in range(1, 100):
        interrupt(lambda: [model(x[:rows]) for rows in (64, 33, 1)], step * 2e-5)
        assert np.array_equal(model(x), expected)
    for step in range(1, 12):
        interrupt(lambda: sw.compile(plan, seed=0, threads=2), step**2 * 1e-3)
    results = []
    other = threading.Thread(target=lambda: results.append(sw.compile(plan, seed=0)(x)))
    other.start()
    other.join()
    print(np.array_equal(results[0], expected))
    """
    assert run_with_model(code) == "True"


def test_python_exits_cleanly_in_the_middle_of_a_call():
    code = """
    keep_doing(lambda: model(x))
    time.sleep(0.05)
    """
    run_with_model(code)


def test_threads_that_compile_their_first_models_at_once_share_one_driver():
    code = """
    from concurrent.futures import ThreadPoolExecutor
    from shapewright.runtime.pool import driver
    with ThreadPoolExecutor(4) as threads:
        print(len({id(each) for each in [*threads.map(lambda _: driver(), range(4))]}))
    """
    assert run(code) == "1"
