"""Scans inside scans, from kernels that are put together by hand."""

from dataclasses import replace

import numpy as np
import pytest
from support import handmade
from support.c_programs import needs_gcc, run_c

from shapewright.compiler import Options
from shapewright.compiler.c.modules import CALLS, emit_module, pool_source
from shapewright.compiler.c.prelude import Prelude
from shapewright.compiler.kernels.formulas import Apply, Buffer, Constant, Element, Index, Role
from shapewright.compiler.kernels.kernel import Kernel, KernelProgram, Scan, axis
from shapewright.compiler.layout import flatten
from shapewright.compiler.layout.strides import arrange
from shapewright.compiler.linking import link
from shapewright.compiler.pipeline import to_llvm
from shapewright.dims import Symbol
from shapewright.ir.nodes import DType, Op
from shapewright.ir.numerics import Numerics
from shapewright.runtime import TARGETS, Executable
from shapewright.runtime.executable import measure_at
from shapewright.runtime.image import Scan as ImageScan
from shapewright.runtime.machine import assemble

WIDTH, T = 100_000, Symbol("T", 0, 1000, typical=4)


def nested_module(threads):
    """Each kernel folds the counters that it sees into a state, so their order shows."""
    state, n = Buffer(Role.OUTPUT, DType.I64, (WIDTH,), "state"), axis("n", WIDTH)
    i, j, k, m = axis("i", 3), axis("j", T.expr), axis("k", 2), axis("m", 2)

    def fold(number):
        own = Element(state, (n.expr,))
        tripled = Apply(Op.MUL, (own, Constant(3, DType.I64)), DType.I64)
        value = Apply(Op.ADD, (tripled, Index(number + n.expr, DType.I64)), DType.I64)
        return Kernel((n,), own, value)

    body = (
        Scan(j, (Scan(k, (fold(100 * i.expr + 10 * j.expr + k.expr),)), fold(j.expr))),
        fold(i.expr),
        Scan(m, (fold(5 * i.expr + m.expr),)),
        Scan(m, (fold(m.expr),)),
    )
    program = KernelProgram((fold(7), Scan(i, body), fold(9)), (T,), (), (), (state,), ())
    options = Options(TARGETS["avx2"], Numerics.EXACT, threads)
    laid_out = replace(program, layouts={state: arrange(state)})
    return link(flatten(laid_out, options), options)


def expected_state(length):
    numbers = [7]
    for i in range(3):
        for j in range(length):
            numbers += [100 * i + 10 * j, 100 * i + 10 * j + 1, j]
        numbers += [i, 5 * i, 5 * i + 1, 0, 1]
    state = np.zeros(WIDTH, np.int64)
    for number in [*numbers, 9]:
        state = 3 * state + number + np.arange(WIDTH)
    return state


def loaded(threads):
    module = nested_module(threads)
    return Executable(replace(module.image, code=(assemble(to_llvm(module)),)), {}, threads)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_routine_sees_the_counters_of_all_the_scans_around_it(threads):
    executable = loaded(threads)
    for length in 4, 1, 0, 2:
        executable([state := np.zeros(WIDTH, np.int64)], (length,))
        assert np.array_equal(state, expected_state(length))


@pytest.mark.parametrize("depth", [4, 5, 10])
def test_scans_nest_to_any_depth(depth):
    """The counters, as binary digits, say which element a task counts itself in."""
    digits = "".join(
        f"%at{n} = getelementptr i64, ptr %counters, i64 {n}\n%digit{n} = load i64, ptr %at{n}\n"
        f"%twice{n} = shl i64 %sum{n}, 1\n%sum{n + 1} = add i64 %twice{n}, %digit{n}\n"
        for n in range(depth)
    )
    count = f"%at = getelementptr i64, ptr %p0, i64 %sum{depth}\n"
    count += "atomicrmw add ptr %at, i64 1 monotonic"
    image = handmade.image([(f"%sum0 = add i64 0, 0\n{digits}{count}", 3)], 1)
    step = image.run[0]._replace(scans=(ImageScan(0, 2),) * depth)
    Executable(replace(image, run=(step,)), {}, 2)([counts := np.zeros(2**depth, np.int64)])
    assert (counts == 3).all()


def test_a_profile_takes_an_outermost_scan_as_one():
    executable = loaded(2)
    timings = executable.profile([np.zeros(WIDTH, np.int64)], (4,), repeats=1)
    measure = measure_at(executable.image, (4,))
    runs = [[measure(step.runs) for step in timing.steps] for timing in timings]
    assert runs == [[1], [24, 12, 3, 6, 6], [1]]
    executable([state := np.zeros(WIDTH, np.int64)], (4,))
    assert np.array_equal(state, expected_state(4))


@needs_gcc
def test_c_nests_scans_alike_on_its_own_pool(tmp_path):
    prelude = Prelude()
    prelude.include("stdlib.h"), prelude.include("string.h")
    source = prelude.file([CALLS, pool_source(), *emit_module(nested_module(16), prelude)])
    statement = """
    struct call c = {0, (int64_t[]){2}, (char **)arrays, (int64_t[9]){0}};
    start_pool(&c.pool, usable_threads(16)), set_running(c.pool, true);
    prepare(&c), run(&c), stop_pool(c.pool);
    """
    job = source, statement, [np.zeros(WIDTH, np.int64)]
    ((state,),) = run_c([job], tmp_path, "-D_POSIX_C_SOURCE=200809L", "-pthread")
    assert np.array_equal(state, expected_state(2))
