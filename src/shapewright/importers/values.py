"""The tensors of a foreign graph, which may be empty or of a dtype that the IR lacks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size
from shapewright.importers.dtypes import Dtype, carrier, integer_range, port_dtype
from shapewright.importers.sizes import EMPTY
from shapewright.importers.stages import CALLS, ENTROPY, Aspect, HostCall, Output, Probe
from shapewright.importers.tracing import tracer
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.composites.randomness import random_bits
from shapewright.ir.nodes import DType, Shape, format_shape
from shapewright.ir.tensor import Tensor, full, placeholder, scalar, stack

NO_ELEMENTS = "\0empty"
"""The name of the input that stands for any empty tensor. No result may depend on it."""

_HALVES = {"float16": DType.F16, "bfloat16": DType.BF16}


class Value:
    """`tensor` holds the elements in the dtype's `carrier`. They must be values of `dtype`.

    An empty value has 0 in its `shape`, where its tensor has a symbol. So the shape of what is
    made from it can be found in the usual way, which is enough if that is empty too.
    """

    __slots__ = ("dtype", "shape", "tensor")

    def __init__(self, tensor: Tensor, dtype: DTypeLike | None = None) -> None:
        self.dtype: Dtype = NUMPY_DTYPES[tensor.dtype] if dtype is None else np.dtype(dtype)
        self.tensor = tensor.cast(carrier(self.dtype))
        self.shape: Shape = tuple(map(tracer().sizes.simplified, tensor.shape))

    @staticmethod
    def rounded(tensor: Tensor, dtype: DTypeLike) -> Value:
        """The result of arithmetic in a wider dtype: integers wrap, and floats are rounded."""
        dtype = np.dtype(dtype)
        wide, values = carrier(dtype), integer_range(dtype)
        if values and values.stop - values.start < 1 << 8 * wide.itemsize:
            tensor = tensor.cast(wide)
            low, high = tensor.node.interval
            if not all(isinstance(end, int) and end in values for end in (low, high)):
                tensor = (tensor - values.start) % len(values) + values.start
        elif dtype.name in _HALVES:
            tensor = tensor.cast(_HALVES[dtype.name])
        elif wide is DType.F32 and dtype != np.float32:
            raise unsupported(f"rounding to {dtype.name}")
        return Value(tensor, dtype)

    @staticmethod
    def of(data: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> Value:
        """A constant. With a `name` it is a weight of that name, unless it is a single number."""
        array = np.asarray(data, dtype)
        wide = carrier(array.dtype)
        if not array.size:
            return Value.empty(array.shape, array.dtype)
        if array.size == 1:
            number = array.astype(NUMPY_DTYPES[wide]).item()
            return Value(full(array.shape, number, wide), array.dtype)
        if array.dtype == np.uint8:
            return Value(tracer().weight(array.view(np.int8), name).cast(wide) % 256, array.dtype)
        stored = array.astype(NUMPY_DTYPES[port_dtype(array.dtype)], copy=False)
        return Value(tracer().weight(stored, name), array.dtype)

    @staticmethod
    def of_sizes(sizes: Sequence[Size]) -> Value:
        """A vector of int64."""
        if not sizes:
            return Value.empty([0], np.int64)
        return Value(stack([scalar(size, DType.I64) for size in sizes]))

    @staticmethod
    def empty(shape: Sequence[Size], dtype: DTypeLike) -> Value:
        """`shape` has a 0."""
        stand_in = [EMPTY if size == 0 else size for size in shape]
        return Value(placeholder(NO_ELEMENTS, stand_in, carrier(np.dtype(dtype))), dtype)

    @staticmethod
    def full(shape: Sequence[Size], element: Value) -> Value:
        """The one `element` everywhere in `shape`, which may be empty."""
        if is_empty(shape):
            return Value.empty(list(map(tracer().sizes.simplified, shape)), element.dtype)
        return Value(element.tensor.reshape().expand(shape), element.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def __repr__(self) -> str:
        return f"{self.dtype.name}{format_shape(self.shape)}"

    def axis(self, axis: int, *, added: int = 0) -> int:
        """`axis` counted from the front, among this value's axes and `added` new ones."""
        if not -self.rank - added <= axis < self.rank + added:
            raise invalid(f"{self} has no axis {axis}")
        return axis % (self.rank + added)

    def constant(self) -> Array | None:
        """The elements, if they depend on neither data nor sizes. Asking costs no guard."""
        if self.is_empty:
            is_fixed = all(isinstance(size, int) for size in self.shape)
            return self.array() if is_fixed else None
        folded = tracer().folder.fold(self.tensor.node, symbolic=False)
        return None if folded is None else folded.astype(self.dtype, copy=False)

    def array(self) -> Array:
        """The elements. If they vary between calls, each set of them is traced and compiled."""
        trace = tracer()
        if self.is_empty:
            return np.empty(list(map(trace.sizes.fixed, self.shape)), self.dtype)
        found = trace.observe(self.tensor.node, as_sizes=False)
        if found.dtype == object:
            found = np.array([trace.sizes.fixed(each) for each in found.flat]).reshape(found.shape)
        return found.astype(self.dtype, copy=False)

    def ints(self) -> list[int]:
        """`array`, as a flat list. It is for axes, steps and the like."""
        return [int(each) for each in self.array().flat]

    def item(self) -> Any:
        """`array`, as the one Python number that it holds."""
        if (array := self.array()).size != 1:
            raise invalid(f"it needs one number, not {self}")
        return array.item()

    def sizes(self) -> list[Size]:
        """The integers, flat, as sizes. One that depends on data is a new symbol, if positive."""
        if not self.tensor.dtype.is_integer:
            raise invalid(f"sizes must be integers, not {self}")
        if self.is_empty:
            return []
        trace = tracer()
        found = trace.observe(self.tensor.node, as_sizes=True)
        return [trace.sizes.simplified(each) for each in found.ravel().tolist()]

    def settled(self) -> Value:
        """The same, in terms of the symbols that remain, and empty if it is so in this call."""
        if all(isinstance(size, int) for size in self.tensor.shape):
            return self
        if is_empty(self.shape):
            return Value.empty([0 if equal(size, 0) else size for size in self.shape], self.dtype)
        shape = tuple(map(tracer().sizes.simplified, self.shape))
        return self if shape == self.tensor.shape else Value(self.tensor.reshape(shape), self.dtype)

    def at_port(self) -> Tensor:
        """The tensor as machine code gives it out."""
        return self.tensor.cast(port_dtype(self.dtype))


Operand: TypeAlias = Value | list[Value] | None
"""A tensor, a sequence, or an optional that has no element."""


def unsupported(what: str) -> ShapewrightError:
    """The error for what is valid, but cannot be done. `what` is a noun phrase."""
    return ShapewrightError("E_UNSUPPORTED", f"{what} is not supported")


def invalid(reason: str) -> ShapewrightError:
    """The error for operands or attributes that the operator does not allow."""
    return ShapewrightError("E_CONSTRAINT", reason)


def at_most(left: Size, right: Size) -> bool:
    """Whether `left <= right`. Unless that is proved, the answer becomes a guard."""
    return tracer().sizes.at_most(left, right)


def equal(left: Size, right: Size) -> bool:
    """Whether two sizes are equal. Unless that is proved, the answer becomes a guard."""
    return tracer().sizes.equal(left, right)


def fixed(size: Size) -> int:
    """A size as a number. A last resort: a symbolic one is compiled for each value."""
    return tracer().sizes.fixed(size)


def is_empty(shape: Sequence[Size]) -> bool:
    """Whether a shape has no elements. It is guarded, and a negative size is refused."""
    if not all(at_most(0, size) for size in shape if not at_most(1, size)):
        raise invalid(f"a size would be negative in {described(shape)}")
    return not all(at_most(1, size) for size in shape)


def described(shape: Sequence[Size]) -> str:
    """A shape as it is in this call, for a message."""
    return str(list(map(tracer().sizes.example, shape)))


def conform(tensor: Tensor, shape: Sequence[Size | None]) -> Tensor:
    """`tensor`, whose shape must equal `shape`, with its sizes spelled so. None is any size.

    The IR compares sizes by their spelling, and two inputs' axes start as different symbols.
    """
    wanted = [own if n is None else n for own, n in zip(tensor.shape, shape, strict=False)]
    if len(shape) != tensor.rank or not all(map(equal, tensor.shape, wanted)):
        raise invalid(f"the shape {described(tensor.shape)} should be {described(wanted)}")
    return tensor.reshape([EMPTY if size == 0 else size for size in wanted])


def broadcast_shape(*shapes: Sequence[Size]) -> Shape:
    """The shape that all stretch to. Sizes that are equal in this call are taken to be so."""
    sizes, result = tracer().sizes, []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        free = [size for size in column if sizes.simplified(size) != 1] or [1]
        longest = next((size for size in free if sizes.example(size) != 1), free[0])
        for size in free:
            if not equal(size, 1 if sizes.example(size - longest) else longest):
                raise invalid(f"can't broadcast {' with '.join(map(described, shapes))}")
        result.append(longest)
    return tuple(map(sizes.simplified, reversed(result)))


def unstretched(own: Sequence[Size], shape: Sequence[Size]) -> list[Size]:
    """`own` as its `broadcast_shape` spells it, with 1 where it stretches.

    A size such as `H // 7` stays spelled so, even under a guard that it is 1.
    """
    pairs = zip(own, shape[len(shape) - len(own) :], strict=True)
    return [common if size != 1 and equal(size, common) else 1 for size, common in pairs]


def broadcast(*operands: Value | Tensor, but_last: int = 0) -> list[Tensor]:
    """The tensors, with sizes spelled so that the IR's own broadcasting takes them."""
    tensors = [each.tensor if isinstance(each, Value) else each for each in operands]
    leading = [x.shape[: x.rank - but_last] for x in tensors]
    shape, simplified = broadcast_shape(*leading), tracer().sizes.simplified
    return [
        conform(x, [*unstretched(list(map(simplified, own)), shape), *[None] * but_last])
        for x, own in zip(tensors, leading, strict=True)
    ]


def random_key(seed: int | None = None) -> Tensor:
    """An i64 scalar for `random_bits`, new in each call. With a `seed` the sequence repeats."""
    trace = tracer()
    trace.draws += 1
    if seed is None:
        return random_bits(trace.slot(ENTROPY, ()) + trace.draws, shape=())
    return random_bits(
        random_bits(scalar(seed, DType.I64), shape=()) + trace.slot(CALLS, ()), shape=()
    )


def as_outputs(values: Sequence[Value], *, keep_live: bool) -> list[Output]:
    """Compute the values into slots."""
    trace, values = tracer(), [each.settled() for each in values]
    taken = set(trace.slots)
    nodes = [each.at_port().node for each in values if not each.is_empty]
    slots, outputs = iter(trace.store(nodes, keep_live=keep_live)), []
    for each in values:
        if each.is_empty:
            outputs.append(Output(None, each.dtype, each.shape))
        else:
            slot = next(slots)
            outputs.append(Output(slot, each.dtype, is_shared=slot in taken and not keep_live))
            taken.add(slot)
    return outputs


def from_slot(name: str, dtype: Dtype, symbols: Sequence[str | None]) -> Value:
    """A slot whose shape is being probed. Each axis that is given a name is free."""
    trace = tracer()
    shape = trace.expect(trace.slots[name].shape, symbols)
    return Value.empty(shape, dtype) if 0 in shape else Value(trace.slot(name, shape), dtype)


def on_host(
    name: str,
    function: Callable[..., Sequence[Array]],
    operands: Sequence[Value],
    dtypes: Sequence[DTypeLike] = (),
) -> list[Value]:
    """Call Python on arrays, between two segments. Every axis of every result is a new symbol.

    Calls of one `name` on the same operands are one call. Unless `function` can be pickled, the
    model has no warm start. Without `dtypes`, results have those that they have in this call.
    """
    trace = tracer()
    key = name, *((each.tensor.node, each.dtype) for each in operands)
    if key not in trace.host_results:
        inputs = tuple(as_outputs(operands, keep_live=True))
        arrays = function(*(each.read(trace.slots, trace.sizes.examples) for each in inputs))
        if dtypes:
            arrays = [np.asarray(*pair) for pair in zip(arrays, dtypes, strict=True)]
        slots = tuple((trace.new_slot(), NUMPY_DTYPES[port_dtype(a.dtype)]) for a in arrays)
        call = HostCall(name, inputs, slots, function)
        call.keep(arrays, trace.slots)
        trace.steps.append(call)
        trace.end_stage([Probe(slot, Aspect.SHAPE) for slot, _ in slots])
        trace.host_results[key] = [
            from_slot(slot, array.dtype, trace.symbol_names(array.ndim))
            for (slot, _), array in zip(slots, arrays, strict=True)
        ]
    return [each.settled() for each in trace.host_results[key]]
