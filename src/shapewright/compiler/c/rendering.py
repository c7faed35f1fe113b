"""The format's `render`: a whole program as one C function of plain, scalar loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from shapewright import dims
from shapewright.compiler.c.blocks import Body
from shapewright.compiler.c.plain import plain_kernels, plain_loops
from shapewright.compiler.c.prelude import SCALAR_TYPES, Prelude
from shapewright.compiler.kernels.formulas import Buffer, Constant, Element, Role
from shapewright.compiler.kernels.kernel import Item, Kernel, Nest, Scan, buffers_in, extent
from shapewright.compiler.loops.statements import Array
from shapewright.ir.nodes import ELEMENTWISE, MEMORY, Op, post_order
from shapewright.ir.passes import inline_calls
from shapewright.ir.program import Program

_PARALLEL_FOR = "void uir_parallel_for(int32_t n, void (*body)(int32_t, void *), void *ctx);"
_MOST_UNROLLED = 32
_STACK_BYTES = 64 * 1024


def render_program(program: Program) -> str:
    """C11 that defines `kernel`. Its pointers are the buffers, then inputs, weights and outputs."""
    return _Renderer(inline_calls(replace(program, asserts={}))).text


class _Renderer:
    def __init__(self, program: Program) -> None:
        kernels = plain_kernels(program)
        self._layouts = kernels.layouts
        if _is_straight_line(program):
            kernels = kernels.map(lambda kernel: [replace(kernel, unrolled=kernel.axes)])
        outputs, slots = (
            kernels.outputs[: len(program.outputs)],
            kernels.outputs[len(program.outputs) :],
        )
        self._ports = {
            buffer: f"b{number}"
            for number, buffer in enumerate((*slots, *kernels.inputs, *kernels.weights, *outputs))
        }
        self._prelude = Prelude()
        self._arrays: dict[Buffer, Array] = {}
        self._users: dict[Buffer, set[Body]] = defaultdict(set)
        self._tasks: list[tuple[Body, list[str]]] = []
        self._main = Body(self._prelude)
        self._items(kernels.items, self._main)
        self.text = self._prelude.file(self._definitions())

    def _items(self, items: Iterable[Item], body: Body) -> None:
        for item in items:
            if isinstance(item, Kernel):
                self._kernel(item, body)
                continue
            assert isinstance(item, Nest | Scan), "plain code has no bands"
            count = self._count(item, body) if isinstance(item, Nest) else str(extent(item.counter))
            # A device loop, which may hold a global one, leaves the threads to that.
            if isinstance(item, Nest) and item.parallel and not _has_parallel(item.body):
                self._in_parallel(item, count, body)
            else:
                with body.loop(item.counter, "0", count):
                    self._items(item.body, body)

    def _kernel(self, kernel: Kernel, body: Body) -> None:
        arrays = {buffer: self._array(buffer, body) for buffer in kernel.buffers}
        body.add(plain_loops(kernel, arrays, body))

    def _count(self, nest: Nest, body: Body) -> str:
        if isinstance(nest.count, Constant):
            return str(max(int(nest.count.value), 0))
        assert isinstance(nest.count, Element), "plain code has no scatter"
        return f"{self._array(nest.count.buffer, body).name}[0]"

    def _in_parallel(self, nest: Nest, count: str, outer: Body) -> None:
        """The loop's body becomes a function, which finds what it needs in an array of pointers."""
        task, number = Body(self._prelude), len(self._tasks)
        task.symbols[nest.counter] = "i"
        task.counters = [*outer.counters, nest.counter]
        shared = {
            self._ports[buffer]: f"{SCALAR_TYPES[buffer.dtype]} *restrict {self._ports[buffer]} = "
            for buffer in buffers_in(nest)
            if buffer in self._ports
        }
        for symbol in outer.counters:
            task.symbols[symbol] = name = f"outer_{outer.symbols[symbol]}"
            shared[f"&{outer.symbols[symbol]}"] = f"int64_t {name} = *(int64_t *)"
        unpacking = [f"{text}((void **)ctx)[{n}];" for n, text in enumerate(shared.values())]
        self._tasks.append((task, ["int64_t i = task;", *unpacking]))
        self._items(nest.body, task)
        self._prelude.declare(_PARALLEL_FOR)
        context = f"(void *[]){{{', '.join(shared) or 0}}}"
        call = f"uir_parallel_for({count}, body{number}, {context});"
        outer.line(call if isinstance(nest.count, Constant) else f"if ({count} > 0) {call}")

    def _array(self, buffer: Buffer, user: Body) -> Array:
        self._users[buffer].add(user)
        if buffer not in self._arrays:
            name = self._ports.get(buffer) or f"t{len(self._arrays)}"
            size = self._layouts[buffer].size
            self._arrays[buffer] = Array(name, buffer.dtype, size, buffer.data)
        return self._arrays[buffer]

    def _definitions(self) -> Iterator[str]:
        """Scratch is on a function's stack while it fits there and belongs to that call alone."""
        statics: list[str] = []
        automatic: dict[Body, list[str]] = defaultdict(list)
        stack_bytes: dict[Body, int] = defaultdict(int)
        for buffer, array in self._arrays.items():
            if buffer in self._ports:
                continue
            user, *others = self._users[buffer]
            size = dims.typical(array.size) * array.dtype.itemsize
            declaration = f"{SCALAR_TYPES[array.dtype]} {array.name}[{array.size}]"
            is_per_task = not others and user is not self._main and buffer.role is Role.LOCAL
            fits = stack_bytes[user] + size <= _STACK_BYTES
            if array.data:
                statics.append(self._prelude.literal_array(array.name, array))
            elif fits and (is_per_task or (user is self._main and not others)):
                stack_bytes[user] += size
                automatic[user].append(f"{declaration}{'' if is_per_task else ' = {0}'};")
            else:
                statics.append(f"static {'_Thread_local ' * is_per_task}{declaration};")
        yield "\n".join(statics)
        for number, (task, unpacking) in enumerate(self._tasks):
            signature = f"static void body{number}(int32_t task, void *ctx)"
            yield task.function(signature, unpacking + automatic[task])
        pointers = (f"{SCALAR_TYPES[b.dtype]} *restrict {name}" for b, name in self._ports.items())
        signature = f"void kernel({', '.join(pointers) or 'void'})"
        yield self._main.function(signature, automatic[self._main])


def _has_parallel(items: Iterable[Item]) -> bool:
    return any(isinstance(i, Nest) and (i.parallel or _has_parallel(i.body)) for i in items)


def _is_straight_line(program: Program) -> bool:
    """Whether this is a program that the format wants without any loop."""
    for node in post_order(program.roots):
        elements = 1 if node.op in MEMORY else dims.typical(dims.product(node.shape))
        is_loop = node.op in (Op.RANGE, Op.REDUCE, Op.MMA, Op.SCAN)
        if is_loop or elements > (1 if node.op in ELEMENTWISE else _MOST_UNROLLED):
            return False
    return True
