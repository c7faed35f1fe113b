"""Builds a graph by running a Python function once, on symbols instead of tensors."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn, cast

from shapewright.diagnostics import ShapewrightError, Source, Span, listed
from shapewright.language.building.builder import GraphBuilder, numbered
from shapewright.language.building.contract import Contract
from shapewright.language.building.values import Tensor
from shapewright.language.resolving import Dtypes, Overrides, Shapes
from shapewright.operators import Operator, Registry
from shapewright.operators.authoring import ACTIVE, OperatorTable, Ops
from shapewright.plan import Limits, Output, Plan, check_port_name, solve

if TYPE_CHECKING:
    from shapewright.language.builtin_ops import BuiltinOps


class Symbol:
    """Stands for a tensor while a function is captured. Only `ops` can use it."""

    __slots__ = ("_capture", "_tensor")

    def __init__(self, capture: FunctionCapture, tensor: Tensor) -> None:
        self._capture = capture
        self._tensor = tensor

    @property
    def ref(self) -> str:
        """The tensor's name in a plan, such as `node:n0/out`."""
        return str(self._tensor.ref)

    def __repr__(self) -> str:
        return f"Symbol({self.ref!r})"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ShapewrightError(
            "E_CAPTURE",
            "a symbol has no value: it only stands for a tensor",
            span=self._capture.span_of(sys._getframe(1)),
            fix="pass it to an operator, as in ops.add(a, b)",
        )

    __bool__ = __int__ = __float__ = __index__ = __len__ = __iter__ = __getitem__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __pos__ = __abs__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = __mod__ = _refuse
    __array__ = _refuse

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        message = f"PyTorch's {function.__name__} cannot take a symbol"
        raise ShapewrightError("E_CAPTURE", message, fix="use the operators of ops")


@dataclass(eq=False)
class FunctionCapture:
    """One run of a function that describes a network."""

    registry: Registry
    builder: GraphBuilder
    _sources: dict[str, Source] = field(default_factory=dict)
    _spans: dict[tuple[CodeType, int], Span | None] = field(default_factory=dict)

    def call(
        self,
        operator: Operator,
        positional: tuple[Any, ...],
        keywords: dict[str, Any],
        caller: FrameType,
    ) -> Symbol | tuple[Symbol, ...]:
        """Add the node that the code in `caller` asks for."""
        span = self.span_of(caller)
        if operator.variadic and positional and type(positional[0]) is list:
            positional = (*positional[0], *positional[1:])
        try:
            values = {name: self.unwrap(value) for name, value in keywords.items()}
            result = self.builder.call(operator, tuple(map(self.unwrap, positional)), values, span)
        except ShapewrightError as fault:
            raise fault.at(span) from None
        if isinstance(result, Tensor):
            return Symbol(self, result)
        return tuple(Symbol(self, tensor) for tensor in result)

    def scope(self, name: str) -> AbstractContextManager[None]:
        return self.builder.scope(numbered(name))

    def unwrap(self, value: Any) -> Any:
        """The tensor that a symbol stands for; any other value as it is."""
        if not isinstance(value, Symbol):
            return value
        if value._capture is not self:
            raise ShapewrightError("E_CAPTURE", f"{value!r} belongs to another network")
        return value._tensor

    def span_of(self, frame: FrameType) -> Span | None:
        """The expression that `frame` is evaluating."""
        key = frame.f_code, frame.f_lasti
        if key not in self._spans:
            self._spans[key] = self._locate(frame)
        return self._spans[key]

    def _locate(self, frame: FrameType) -> Span | None:
        name = frame.f_code.co_filename
        if name not in self._sources:
            self._sources[name] = Source(name, "".join(linecache.getlines(name, frame.f_globals)))
        source = self._sources[name]
        line, last, start, end = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        if line is None or last is None:
            return None
        # Python counts columns in UTF-8 bytes.
        start = len(source.line(line).encode()[: start or 0].decode(errors="ignore"))
        end = len(source.line(last).encode()[:end].decode(errors="ignore"))
        return Span(source, line, start + 1, last, end + 1)


def _current_registry() -> OperatorTable:
    capture = ACTIVE.get()
    return Registry.builtins() if capture is None else capture.registry


ops = cast("BuiltinOps", Ops(_current_registry))


def resolve_callable(
    fn: Callable[..., Any],
    *,
    input_shape: Shapes,
    output_shape: Shapes | None = None,
    dtype: str | None = None,
    input_dtype: Dtypes | None = None,
    registry: Registry | None = None,
    limits: Overrides | None = None,
) -> Plan:
    """Solve the network that `fn` builds with `ops`. The keywords are those of `resolve`.

    `fn` runs once. It receives one symbol, or named inputs as keywords, and returns a symbol, None
    for the current tensor, or a mapping of named outputs.
    """
    if not callable(fn):
        message = f"resolve_callable takes a function, not {type(fn).__name__}"
        raise ShapewrightError("E_CAPTURE", message, fix="pass a config's text to resolve")
    contract = Contract(input_shape, output_shape, input_dtype)
    builder = GraphBuilder(Limits.of(limits))
    capture = FunctionCapture(Registry.of(registry), builder)
    inputs = builder.declare(contract.inputs())
    shapes = contract.output_shapes()
    symbols = {name: Symbol(capture, tensor) for name, tensor in inputs.items()}
    token = ACTIVE.set(capture)
    try:
        result = fn(**symbols) if isinstance(input_shape, Mapping) else fn(symbols["x"])
    finally:
        ACTIVE.reset(token)

    if output_shape is None and isinstance(result, Mapping) and result:
        results = {check_port_name(name): value for name, value in result.items()}
    elif isinstance(output_shape, Mapping):
        results = _named_results(result, list(shapes))
    else:
        current = result is None
        results = {
            "output": Symbol(capture, builder.require_current("the output")) if current else result
        }
    outputs = {}
    for name, value in results.items():
        if not isinstance(value, Symbol):
            message = f"the {name} must be one symbol, not {type(value).__name__}"
            raise ShapewrightError("E_OUTPUT", message)
        outputs[name] = Output(capture.unwrap(value).ref, shapes.get(name))
    graph = builder.graph(outputs, "float32" if dtype is None else dtype, "python_callable@1")
    return solve(graph, registry=capture.registry, limits=builder.limits)


def _named_results(result: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(result, Mapping) or set(result) != set(names):
        found = listed(result, "and") if isinstance(result, Mapping) else type(result).__name__
        message = f"the function must return a mapping of {listed(names, 'and')}, not {found}"
        raise ShapewrightError("E_OUTPUT", message)
    return {name: result[name] for name in names}
