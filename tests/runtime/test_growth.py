"""A process that serves for a long time stays the same size."""

from pathlib import Path

import pytest
from support.processes import PRELUDE, run

pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs /proc")

MEASURING = """
def growth(work, warm_up, count):
    '''In mapped memory regions, threads, open files and resident bytes.'''
    def sizes():
        pages = int(open("/proc/self/statm").read().split()[1])
        counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
        return np.array([len(open("/proc/self/maps").readlines()), *counts, pages * 4096])
    for number in range(warm_up):
        work(number)
    before = sizes()
    for number in range(count):
        work(number)
    print(*sizes() - before)
"""


def growth_in(code):
    regions, threads, files, resident = map(int, run(code, PRELUDE + MEASURING).split())
    assert regions < 20 and threads == files == 0
    return resident


def test_100_000_calls():
    code = """
    model = sw.compile(sw.resolve("linear(8)", input_shape=("B", 256)), threads=2)
    growth(lambda number: model(x[: 1 if number % 100 else 64]), 2000, 100_000)
    """
    assert growth_in(code) < 2**19


def test_200_models_are_freed_without_the_cycle_collector():
    code = """
    import gc
    gc.disable()
    growth(lambda number: sw.compile(plan, threads=2)(x), 20, 200)
    """
    assert growth_in(code) < 8 * 2**20  # Their weights alone come to 100 MiB.


def test_200_compilations():
    code = """
    os.environ["SHAPEWRIGHT_CACHE"] = "off"
    def work(number):
        sw.compile(sw.resolve(f"scale({number}.5)", input_shape=(1, 256)))(x[:1])
    growth(work, 30, 200)
    """
    assert growth_in(code) < 4 * 2**20
