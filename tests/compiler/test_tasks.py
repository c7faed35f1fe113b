"""Scans without carries run as tasks, and a step that a scalar switches off is skipped."""

import pytest
from support.native import agree, kernels_of, tensors

from shapewright import tensor as st
from shapewright.compiler.kernels.kernel import Band, Kernel, Nest, Scan, kernels_in
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import full, scan, scan_with_carries, where


def kinds(items):
    """The loops among the items and within them, in order."""
    loops = (item for item in items if not isinstance(item, Kernel))
    return [kind for item in loops for kind in (type(item), *kinds(item.body))]


def each(x, body):
    return scan(lambda _, items, __: ([], body(items[0])), [], [x])


def nested(x, w):
    return each(x, lambda rows: each(rows, lambda row: st.relu(row @ w) @ row.transpose(0, 1)))


def switched(x, w):
    return each(x.flatten(0, 1), lambda row: where(row[0, 0] > 0, row @ w, row * 2))


def switched_twice(x, w):
    def step(row):
        first = where(row[0, 0] > 0, row @ w, 1)
        return where(row[0, 1] > 0, first @ w, first)

    return each(x.flatten(0, 1), step)


def summed_where_positive(x, w):
    def add(sums, items, _):
        return [where(items[0][0, 0] > 0, sums[0] + items[0] @ w, sums[0])], []

    return each(x, lambda rows: scan_with_carries(add, [full((9, 20), 0, x.dtype)], [rows])[0][0])


def carried(x, w):
    return scan(lambda sums, items, _: ([(sums[0] + items[0]) @ w], sums[0]), [x[0]], [x])


def _updating(x, w, entry):
    """Each of 8 tasks carries three matrices, which an inner scan makes anew."""

    def of_task(rows):
        def step(held, items, _):
            return [scan(lambda _, __, n: ([], entry(held[0], n, items[0] @ w)), [], length=3)], []

        return scan_with_carries(step, [rows], [rows])[0][0]

    return each(x, of_task)


def updated_in_place(x, w):
    return _updating(x, w, lambda held, n, term: held[n] + term)


def updated_from_other_entries(x, w):
    return _updating(x, w, lambda held, n, term: held[2 - n] + term)


def picked_by_data(x, w):
    """What the outer step emits is one entry of the inner stack, and no copy of it."""
    return each(x, lambda rows: each(rows, lambda row: row @ w)[rows[0, 0, 0].cast(DType.I64) % 3])


def checked(x, w):
    """Every step may report a fault to the same place."""
    return each(x, lambda rows: rows[0].gather((abs(rows[1, 0]) / 9).cast(DType.I64)) @ w)


PROGRAMS = {
    nested: {Band},
    switched: {Band, Nest},
    switched_twice: {Band, Nest},
    summed_where_positive: {Band, Scan, Nest},
    updated_in_place: {Band, Scan},
    updated_from_other_entries: {Band, Scan},
    picked_by_data: {Band, Scan},
    carried: {Scan},
    checked: {Scan},
}


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_independent_steps_are_tasks(function):
    program, arrays = tensors(function, [(8, 3, 9, 20)], [(20, 20)])
    assert {*kinds(kernels_of(program))} & {Band, Scan, Nest} == PROGRAMS[function]
    agree(program, arrays)


def test_a_carry_that_is_updated_by_element_is_not_copied():
    def count(function):
        program, _ = tensors(function, [(8, 3, 9, 20)], [(20, 20)])
        return len(list(kernels_in(kernels_of(program))))

    assert count(updated_in_place) == count(updated_from_other_entries) - 1
