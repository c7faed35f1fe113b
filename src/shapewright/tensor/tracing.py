"""Runs a `forward` on symbolic tensors, and records the state and modules that it declares."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import MAX_SIZE, Size
from shapewright.ir import build
from shapewright.ir.nodes import DType, Node, Type
from shapewright.ir.tensor import Tensor, placeholder
from shapewright.tensor.init import Init

Result = TypeVar("Result", bound=Tensor | Sequence[Tensor])

# Composites of these names occur only in traces that keep their modules.
CALL = "module.call"  # operands; path
AGAIN = "module.again"  # x. The same value, as another node

_PATH = re.compile(r"\w+(\.\w+)*", re.ASCII)


@dataclass(frozen=True, slots=True)
class State:
    """A parameter or a buffer."""

    path: str
    shape: tuple[int, ...]
    init: Init
    dtype: DType = DType.F32
    is_parameter: bool = True

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclass(frozen=True, slots=True)
class StockModule:
    """A module that exists outside the trace, such as `nn.Linear`, and the state that it makes."""

    path: str
    class_name: str
    arguments: str = ""
    provides: frozenset[State] = frozenset()
    source: str = ""
    """What defines the class, if PyTorch does not."""


@dataclass(frozen=True, slots=True)
class TracedModule:
    """A module whose `forward` is a part of the trace."""

    path: str
    name: str
    inputs: Mapping[str, Node]
    outputs: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Trace:
    """What a `forward` computes in eval mode, and its state in order of creation."""

    outputs: tuple[Node, ...]
    state: tuple[State, ...]
    members: tuple[State | StockModule | TracedModule, ...] = ()
    """If modules were kept: those and the state, in order of creation."""


@dataclass(slots=True)
class Recorder:
    """The trace in progress."""

    state_key: Callable[[str], str]
    keeps_modules: bool
    prefix: str = ""
    members: dict[tuple[type, str], State | StockModule | TracedModule] = field(
        default_factory=dict
    )
    drawn: set[Node] = field(default_factory=set)

    def locate(self, path: str) -> str:
        """`path`, from the root of the trace."""
        if path and not _PATH.fullmatch(path):
            raise ShapewrightError("E_REGISTRY", f"{path!r} is not a path of names joined by dots")
        return join_path(self.prefix, path)

    def add(self, member: State | StockModule | TracedModule) -> None:
        """Record a member. One that replaces another keeps that one's place in the order."""
        self.members[type(member), member.path] = member


_recorder: ContextVar[Recorder] = ContextVar("recorder")


def drawn_anew(draw: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`draw(x)`. In PyTorch it has no key, so an equal draw would be the same node."""
    current, result = _recorder.get(None), draw(x)
    if current is None or not current.keeps_modules:
        return result
    while result.node in current.drawn:
        x = Tensor(build.composite(AGAIN, [x.node], {}, x.dtype, x.shape))
        result = draw(x)
    current.drawn.add(result.node)
    return result


def is_in_forward() -> bool:
    return _recorder.get(None) is not None


def recorder() -> Recorder:
    """The innermost trace in progress."""
    try:
        return _recorder.get()
    except LookupError:
        message = "state and layers can only be declared while a forward is traced"
        raise ShapewrightError("E_CAPTURE", message) from None


def trace(
    function: Callable[[], Tensor | Sequence[Tensor]],
    *,
    state_key: Callable[[str], str] = lambda path: path,
    keep_modules: bool = False,
) -> Trace:
    """Run `function`. Its state becomes weights, named by `state_key` of their paths.

    With `keep_modules`, layers and submodules stay opaque calls, for translation to PyTorch.
    """
    current = Recorder(state_key, keep_modules)
    token = _recorder.set(current)
    try:
        outputs = _nodes(function())
    finally:
        _recorder.reset(token)
    members = tuple(current.members.values())
    state = tuple(member for member in members if isinstance(member, State))
    return Trace(outputs, state, members if keep_modules else ())


def join_path(*parts: str) -> str:
    """Join the parts that are not empty with dots."""
    return ".".join(filter(None, parts))


@contextmanager
def scope(path: str) -> Iterator[None]:
    """Put `path` before the paths that are declared inside."""
    with rooted_at(recorder().locate(path)):
        yield


@contextmanager
def rooted_at(prefix: str) -> Iterator[None]:
    """Make paths relative to `prefix`, which starts at the root of the trace."""
    current = recorder()
    outer, current.prefix = current.prefix, prefix
    try:
        yield
    finally:
        current.prefix = outer


def parameter(path: str, shape: Sequence[Size], init: Init) -> Tensor:
    """Declare a value that training adjusts."""
    return _declare(path, shape, init, DType.F32, is_parameter=True)


def buffer(path: str, shape: Sequence[Size], init: Init, dtype: DType = DType.F32) -> Tensor:
    """Declare a value that is saved with the parameters, but gets no gradient."""
    return _declare(path, shape, init, dtype, is_parameter=False)


def computed_buffer(path: str, value: Tensor) -> Tensor:
    """Declare a buffer that starts as `value`, which may use neither inputs nor state."""
    return buffer(path, value.shape, Init("computed", (("node", value.node),)), value.dtype)


def fixed_size(size: Size, path: str) -> int:
    """`size`, which the state at `path` needs as a plain number."""
    if not isinstance(size, int):
        raise ShapewrightError(
            "E_CONSTRAINT",
            f"the shape of {path or 'the layer'} would depend on {size}, which varies",
            fix="give that axis a fixed size, or pool it away first",
        )
    if size > MAX_SIZE:
        message = f"an extent of {path or 'the layer'} does not fit in 63 bits"
        raise ShapewrightError("E_RESOURCE", message)
    return size


def _declare(
    path: str, shape: Sequence[Size], init: Init, dtype: DType, *, is_parameter: bool
) -> Tensor:
    current = recorder()
    located = current.locate(path)
    if not path or (State, located) in current.members:
        raise ShapewrightError("E_REGISTRY", f"the state path {located!r} is not new")
    extents = tuple(fixed_size(size, path) for size in shape)
    current.add(State(located, extents, init, dtype, is_parameter))
    return Tensor(build.weight(current.state_key(located), dtype, extents))


def submodule(path: str, function: Callable[..., Result], *inputs: Any, **options: Any) -> Result:
    """Call `function` in the scope `path`. In PyTorch it is a child module with its own forward.

    Every tensor that it reads must be among its arguments.
    """
    current = recorder()
    located = current.locate(path)
    with scope(path):
        if not (path and current.keeps_modules) or (TracedModule, located) in current.members:
            return function(*inputs, **options)
        names = [f"x{position or ''}" for position in range(len(inputs))]
        given = {**dict(zip(names, inputs, strict=True)), **options}
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}

        def run(stand_ins: Mapping[str, Tensor]) -> Result:
            values = {**given, **stand_ins}
            positional = [values.pop(name) for name in names]
            return function(*positional, **values)

        inner = trace_module(getattr(function, "__name__", "module"), run, tensors)
    types = [(node.dtype, node.shape) for node in _nodes(inner)]
    results = call_module(located, list(tensors.values()), types)
    return cast(Result, results[0] if isinstance(inner, Tensor) else tuple(results))


def trace_module(
    name: str, function: Callable[[Mapping[str, Tensor]], Result], inputs: Mapping[str, Tensor]
) -> Result:
    """Record `function`, run on stand-ins for `inputs`, as the module of the current scope."""
    current = recorder()
    path = current.prefix
    stand_ins = {
        key: placeholder(f"{path}:{key}", tensor.shape, tensor.dtype)
        for key, tensor in inputs.items()
    }
    current.add(TracedModule(path, name, {}, ()))  # Takes its place before its members.
    result = function(stand_ins)
    nodes = {key: tensor.node for key, tensor in stand_ins.items()}
    current.add(TracedModule(path, name, nodes, _nodes(result)))
    return result


def call_module(path: str, inputs: Sequence[Tensor], types: Sequence[Type]) -> list[Tensor]:
    """The results, of the given types, of calling the module at `path`."""
    operands, attrs = [each.node for each in inputs], {"path": path}
    if len(types) == 1:
        return [Tensor(build.composite(CALL, operands, attrs, *types[0]))]
    call = build.composite_with_results(CALL, operands, attrs, types)
    return list(map(Tensor, build.results(call)))


def _nodes(result: object) -> tuple[Node, ...]:
    tensors = result if isinstance(result, Sequence) else (result,)
    nodes = tuple(tensor.node for tensor in tensors if isinstance(tensor, Tensor))
    if not nodes or len(nodes) != len(tensors):
        raise ShapewrightError("E_REGISTRY", f"a forward must return tensors, not {result!r:.80}")
    return nodes
