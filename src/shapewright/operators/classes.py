"""Declares a PyTorch module class as an operator, as HNDL does. Only PyTorch can run these."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from shapewright.diagnostics import ShapewrightError
from shapewright.operators.arguments import Arg, is_open
from shapewright.operators.declaration import DECLARATION, Args, Operator
from shapewright.operators.shapes import Shapes
from shapewright.operators.view import NodeView
from shapewright.solver import BlockedError

Class = TypeVar("Class", bound=type)


def operator(
    alias: str,
    *,
    args: Mapping[str, Arg] | None = None,
    relation: Callable[[NodeView], None] | None = None,
    validate: Callable[[dict[str, Any]], object] | None = None,
    finalize: Callable[..., Mapping[str, Any] | None] | None = None,
    batch: str = "shared",
    **fields: Any,
) -> Callable[[Class], Class]:
    """Make an `nn.Module` class an operator, which `Registry.add` then accepts.

    The constructor receives every argument, and whichever sizes of the shape pattern,
    `input_shapes` and `output_shapes` it names. The other fields are those of `Operator`.
    """
    if batch not in ("shared", "relation"):
        raise ShapewrightError("E_REGISTRY", 'batch must be "shared" or "relation"')

    def decorate(cls: Class) -> Class:
        if not isinstance(cls, type):
            message = f"operator decorates an nn.Module class, not {cls!r:.60}"
            raise ShapewrightError("E_REGISTRY", message, fix="for a function, use declare")
        adapter = _Adapter(cls, relation, validate, finalize, batch == "shared")
        positional = [
            name
            for name, arg in (args or {}).items()
            if getattr(arg, "positional", False) and name != fields.get("positional_rest")
        ]
        try:
            declared = Operator(
                alias,
                args=args or {},
                positional=positional,
                check=adapter.check,
                relation=adapter.relate,
                module=adapter.build,
                declared_on=cls,
                **{"doc": inspect.cleandoc(cls.__doc__ or ""), **fields},
            )
        except TypeError as error:
            raise ShapewrightError("E_REGISTRY", f"cannot declare {alias!r}: {error}") from None
        setattr(cls, DECLARATION, declared)
        return cls

    return decorate


@dataclass(frozen=True)
class _Adapter:
    cls: type
    relation: Callable[[NodeView], None] | None
    validate: Callable[[dict[str, Any]], object] | None
    finalize: Callable[..., Mapping[str, Any] | None] | None
    shares_batch: bool

    def check(self, args: Args) -> str | None:
        try:
            if self.validate:
                self.validate({k: value for k, value in vars(args).items() if not is_open(value)})
        except ShapewrightError:
            raise
        except ValueError as error:
            return str(error)
        return None

    def relate(self, s: Shapes) -> None:
        view = NodeView(s)
        if self.relation:
            try:
                self.relation(view)
            except TypeError:
                extents = (size for port in s.slots for size in (view.shape(port) or ())[1:])
                if all(size is None or isinstance(size, int) for size in extents):
                    raise
                s.fail("E_CONSTRAINT", f"{s.call.operator.alias} needs sizes that do not vary")
        if self.shares_batch:
            view.share_batch(*s.slots)
        shapes = {port: view.shape(port) for port in s.slots}
        if self.finalize and all(shape and None not in shape for shape in shapes.values()):
            sides = ({port: shapes[port] for port in side} for side in (s.inputs, s.outputs))
            known = dict(view.args)
            for name, value in (self.finalize(dict(known), *sides) or {}).items():
                if value != known.get(name):
                    s.record(name, value)
        for name in self._parameters() & s.sizes.keys() - s.call.args.keys() - {"B"}:
            s.fixed(s[name], name)
        if view.is_stale:
            self.relate(s)
        elif view.awaited:
            raise BlockedError(*view.awaited)

    def build(self, node: Any, registry: object) -> Any:
        available = {
            **_pattern_sizes(node),
            "input_shapes": dict(node.input_shapes),
            "output_shapes": dict(node.output_shapes),
        }
        named = {name: available[name] for name in self._parameters() & available.keys()}
        return self.cls(**{**named, **node.arguments})

    def _parameters(self) -> set[str]:
        return set(inspect.signature(self.cls).parameters)


def _pattern_sizes(node: Any) -> dict[str, Any]:
    sizes = {}
    for port, shape in {**node.input_shapes, **node.output_shapes}.items():
        if pattern := node.operator.port(port).pattern:
            tail = zip(reversed(pattern.tail or ()), reversed(shape), strict=False)
            for axis, extent in (*zip(pattern.head, shape, strict=False), *tail):
                if axis.name and (axis.factor == 1 or isinstance(extent, int)):
                    sizes[axis.name] = extent if axis.factor == 1 else extent // axis.factor
    return sizes
