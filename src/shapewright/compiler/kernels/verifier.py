"""What must hold of a kernel program after every pass. Tests and fuzzers check it; users don't."""

from __future__ import annotations

from collections.abc import Iterable, Set

from shapewright import dims
from shapewright.compiler.kernels.formulas import (
    Buffer,
    Choice,
    Element,
    Formula,
    Index,
    Lookup,
    Role,
    Total,
    operands_of,
    parts,
)
from shapewright.compiler.kernels.kernel import (
    Band,
    Case,
    Item,
    Kernel,
    KernelProgram,
    Scan,
    extent,
    fills_constant,
    kernels_in,
)
from shapewright.compiler.kernels.text import format_item
from shapewright.compiler.passes import PassRecord
from shapewright.dims import Symbol

_GIVEN = (Role.INPUT, Role.WEIGHT, Role.LITERAL)
_READ_ONLY_ONCE_WRITTEN = (Role.CONSTANT, Role.SCRATCH, Role.SLICE)


class MalformedKernelError(AssertionError):
    """A pass has a fault."""


def verify_pass(record: PassRecord) -> None:
    """An observer that verifies every kernel program."""
    if isinstance(record.result, KernelProgram):
        try:
            verify(record.result)
        except MalformedKernelError as error:
            error.add_note(f"after {record.name}")
            raise


def verify(program: KernelProgram) -> None:
    _Verifier(program).block(program.items, {*program.sizes}, None)


class _Verifier:
    def __init__(self, program: KernelProgram) -> None:
        self._layouts = program.layouts
        self._ports = {*program.weights, *program.inputs, *program.outputs}
        self._written: set[Buffer] = set()
        self._is_flat = any(kernel.target.is_flat for kernel in kernels_in(program.items))

    def block(self, items: Iterable[Item], bound: Set[Symbol], parent: Item | None) -> None:
        for item in items:
            _require(item, isinstance(item, Case) == isinstance(parent, Band), "a band holds cases")
            _require(item, not (parent and fills_constant(item)), "it fills a constant in a loop")
            if isinstance(item, Kernel):
                self._kernel(item, bound)
                continue
            is_placed = parent is None or isinstance(parent, Scan)
            _require(item, is_placed or not isinstance(item, Band), "it is inside a routine")
            counters = item.counters if isinstance(item, Band) else (item.counter,)
            self.block(item.body, {*bound, *counters}, item)

    def _kernel(self, kernel: Kernel, outer: Set[Symbol]) -> None:
        every, target = kernel.axes + kernel.reduction_axes, kernel.target
        _require(kernel, len({*every} - outer) == len(every), "an axis is bound twice")
        _require(kernel, all(each.last is not None for each in every), "an axis has no end")
        _require(kernel, {*kernel.unrolled} <= {*kernel.axes}, "an unrolled axis is not its own")
        _require(kernel, kernel.value.dtype is target.dtype, "the value has another dtype")
        _require(kernel, target.buffer.role not in _GIVEN, "it writes to what it is given")
        if kernel.strips:
            _require(kernel, kernel.factors and kernel.lanes in kernel.axes, "it has no columns")
        if kernel.dot and self._layouts:
            _require(kernel, kernel.strips and kernel.strips.packed, "its words are not packed")
        if self._is_flat:
            _require(kernel, kernel.lanes in (None, *every), "the vector axis is not its own")
            _require(kernel, not kernel.strips or kernel.strips.rows, "its tile has no height")

        bound = {*outer, *kernel.axes}
        for symbol, position in kernel.bindings:
            _require_bound(kernel, position, bound)
            bound.add(symbol)
        _require_bound(kernel, target, bound)
        _require_bound(kernel, kernel.value, bound)
        for root in kernel.reduction.roots if kernel.reduction else ():
            _require_bound(kernel, root, {*bound, *kernel.reduction_axes})
        without_total = [kernel.reduction.term if kernel.reduction else kernel.value]
        has_total = any(isinstance(each, Total) for each in parts(without_total))
        _require(kernel, not has_total, "it uses a total that it does not have")

        for element in (target, *kernel.reads):
            self._element(kernel, element)
        for buffer in (read.buffer for read in kernel.reads):
            is_ready = buffer.role not in _READ_ONLY_ONCE_WRITTEN or buffer in self._written
            _require(kernel, is_ready, "it reads a buffer that nothing has written")
            is_known = buffer.role.is_constant or not target.buffer.role.is_constant
            _require(kernel, is_known, "it runs at load, and reads what only a call has")
        is_sized = all(isinstance(extent(each), int) for each in every)
        _require(kernel, is_sized or not target.buffer.role.is_constant, "at load it has no size")
        self._written.add(target.buffer)

    def _element(self, kernel: Kernel, element: Element) -> None:
        buffer = element.buffer
        rank = 1 if self._is_flat else len(buffer.shape)
        _require(kernel, element.is_flat == self._is_flat, "only some indices are offsets")
        _require(kernel, len(element.index) == rank, "an index has the wrong rank")
        _require(kernel, not self._layouts or buffer in self._layouts, "a buffer has no layout")
        is_port = buffer.role in (Role.INPUT, Role.WEIGHT, Role.OUTPUT)
        _require(kernel, is_port == (buffer in self._ports), "a port is not the program's")


def _require_bound(kernel: Kernel, root: Formula, bound: Set[Symbol]) -> None:
    free: dict[Formula, frozenset[Symbol]] = {}

    def free_in(formula: Formula) -> frozenset[Symbol]:
        if formula not in free:
            found = frozenset[Symbol]().union(*map(free_in, operands_of(formula)))
            match formula:
                case Element():
                    found = formula.symbols
                case Index(size) | Choice(size):
                    found |= dims.symbols_of(size)
                case Lookup(symbol):
                    found -= {symbol}
            free[formula] = found
        return free[formula]

    unbound = sorted(symbol.name for symbol in free_in(root) - bound)
    _require(kernel, not unbound, f"nothing binds {', '.join(unbound)}")


def _require(item: Item, condition: object, fault: str) -> None:
    if not condition:
        raise MalformedKernelError(f"{fault}:\n{format_item(item, lambda each: each.role.value)}")
