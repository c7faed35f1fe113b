"""The kernel verifier notices each kind of fault that a pass could leave."""

from dataclasses import replace

import pytest

from shapewright.compiler.kernels.formulas import Buffer, Constant, Element, Role, Total
from shapewright.compiler.kernels.kernel import (
    Band,
    Kernel,
    KernelProgram,
    Nest,
    Scan,
    Strips,
    axis,
)
from shapewright.compiler.kernels.verifier import MalformedKernelError, verify
from shapewright.compiler.layout.strides import arrange
from shapewright.dims import Symbol
from shapewright.ir.nodes import DType

N, M = axis("n", 4), axis("m", 4)
X, Y, SCRATCH, CONSTANT = (
    Element(Buffer(role, DType.F32, (4,)), (N.expr,))
    for role in (Role.INPUT, Role.OUTPUT, Role.SCRATCH, Role.CONSTANT)
)
COPY = Kernel((N,), Y, X)
B = Symbol("B", typical=1)
PROGRAM = KernelProgram((COPY,), (B,), (), (X.buffer,), (Y.buffer,), ())

FAULTS = {
    "nothing binds m": replace(COPY, value=replace(X, index=(M.expr,))),
    "bound twice": Scan(N, (COPY,)),
    "unrolled axis": replace(COPY, unrolled=(M,)),
    "another dtype": replace(COPY, value=Constant(0, DType.I32)),
    "writes to what it is given": replace(COPY, target=X),
    "no columns": replace(COPY, strips=Strips(1, True)),
    "a total": replace(COPY, value=Total(DType.F32)),
    "nothing has written": replace(COPY, value=SCRATCH),
    "runs at load": replace(COPY, target=CONSTANT),
    "it has no size": Kernel(
        (axis("b", B.expr),), replace(CONSTANT, index=(0,)), Constant(0, DType.F32)
    ),
    "only some indices": replace(COPY, value=replace(X, is_flat=True)),
    "wrong rank": replace(COPY, value=replace(X, index=(N.expr, 0))),
    "not the program's": replace(COPY, value=replace(X, buffer=replace(X.buffer))),
    "holds cases": Band((M,), (COPY,)),
    "inside a routine": Nest(M, Constant(4, DType.I64), None, (Band((axis("t", 2),), ()),)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_item_is_refused(fault):
    verify(PROGRAM)
    with pytest.raises(MalformedKernelError, match=fault):
        verify(replace(PROGRAM, items=(FAULTS[fault],)))


def test_once_one_buffer_has_a_layout_all_have():
    with pytest.raises(MalformedKernelError, match="no layout"):
        verify(replace(PROGRAM, layouts={X.buffer: arrange(X.buffer)}))
