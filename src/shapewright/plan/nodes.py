"""The parts of a solved network: its nodes, inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Any, TypeAlias

from shapewright.diagnostics import Span
from shapewright.dims import Expr, Size, evaluate
from shapewright.operators import Call, Operator
from shapewright.operators.binding import DEFAULT, INFERRED
from shapewright.operators.registry import is_builtin, is_presumed_builtin
from shapewright.plan.graph import Ref
from shapewright.plan.overrides import Overrides

Sizes: TypeAlias = tuple[Size, ...]
Shape: TypeAlias = tuple[int | str, ...]


def spelled(value: Any) -> Any:
    """A size, a shape or an argument with each symbolic size as its text."""
    if isinstance(value, tuple):
        return tuple(map(spelled, value))
    return str(value) if isinstance(value, Expr) else value


def evaluated(value: Any, values: Mapping[str, Size]) -> Any:
    """A size, a shape or an argument with the symbols that `values` names replaced."""
    if isinstance(value, tuple):
        return tuple(evaluated(item, values) for item in value)
    return evaluate(value, values) if isinstance(value, Expr) else value


def format_shape(shape: Sequence[object]) -> str:
    """Such as `[B, 3, ?]`, where None is an extent that is not known."""
    return f"[{', '.join('?' if extent is None else str(extent) for extent in shape)}]"


@dataclass(frozen=True, slots=True, eq=False)
class PlanPort(Mapping[str, Any]):
    """An input or output of a plan. It also reads as a mapping, with keys as in plan JSON."""

    ref: Ref
    sizes: Sizes
    dtype: str

    @property
    def shape(self) -> Shape:
        shape: Shape = spelled(self.sizes)
        return shape

    def __getitem__(self, key: str) -> Any:
        return {"ref": str(self.ref), "shape": self.shape, "dtype": self.dtype}[key]

    def __iter__(self) -> Iterator[str]:
        return iter(("ref", "shape", "dtype"))

    def __len__(self) -> int:
        return 3


@dataclass(frozen=True, slots=True, repr=False)
class PlanNode:
    """One solved call of an operator.

    `arguments`, `input_sizes` and `output_sizes` hold symbolic sizes. `args`, `input_shapes` and
    `output_shapes` show the same with integers and strings. `binding` is the first variable that
    was bound to a result, and `scope` lists the enclosing macro calls. A node that was loaded has
    no `span`; `position` holds the line and column that the file gave.
    """

    id: str
    call: Call
    refs: Mapping[str, Ref]
    arguments: Mapping[str, Any]
    input_sizes: Mapping[str, Sizes]
    output_sizes: Mapping[str, Sizes]
    dtypes: Mapping[str, str]
    overrides: Overrides
    span: Span | None = None
    scope: tuple[str, ...] = ()
    binding: str | None = None
    position: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        shapes = ", ".join(map(format_shape, self.output_sizes.values()))
        return f"<node {self.id}: {self.operator.alias} -> {shapes}>"

    def __setstate__(self, state: Sequence[Any]) -> None:
        """A pickle names its operator, which may since have gained arguments."""
        values = dict(zip((each.name for each in fields(self)), state, strict=True))
        call = values["call"]
        if added := {k: v for k, v in call.operator.defaults.items() if k not in call.args}:
            values["call"] = call._replace(args={**call.args, **added})
            values["arguments"] = {**values["arguments"], **added}
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def operator(self) -> Operator:
        return self.call.operator

    @property
    def op(self) -> str:
        """The operator's identity and version, such as `conv2d@1`."""
        return self.operator.key

    @property
    def args(self) -> Mapping[str, Any]:
        """Every argument, but for those added in a later release that have their default."""
        declared = self.operator.args
        return _shown(
            {
                name: value
                for name, value in self.arguments.items()
                if declared[name].since is None or value != declared[name].default
            }
        )

    @property
    def inputs(self) -> Mapping[str, str]:
        return MappingProxyType({port: str(ref) for port, ref in self.refs.items()})

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.call.outputs

    @property
    def input_shapes(self) -> Mapping[str, Shape]:
        return _shown(self.input_sizes)

    @property
    def output_shapes(self) -> Mapping[str, Shape]:
        return _shown(self.output_sizes)

    @property
    def input_dtypes(self) -> Mapping[str, str]:
        return {port: self.dtypes[port] for port in self.refs}

    @property
    def output_dtypes(self) -> Mapping[str, str]:
        return {port: self.dtypes[port] for port in self.outputs}

    @property
    def provenance(self) -> Mapping[str, str]:
        """Whether each argument is explicit, inferred, a default or selected by a policy."""
        call = self.call

        def origin(name: str) -> str:
            written = call.args[name]
            solved = written is ... or (isinstance(written, tuple) and ... in written)
            solved = solved or (name not in call.given and written != self.arguments[name])
            return INFERRED if solved else call.given.get(name, DEFAULT)

        return MappingProxyType({name: origin(name) for name in self.args})

    @property
    def initialization(self) -> Mapping[str, Any]:
        overrides = {path: init.to_json() for path, init in self.overrides.init.items()}
        version = 2 if any(isinstance(value, Mapping) for value in overrides.values()) else 1
        return MappingProxyType({"kind": f"torch_default@{version}", "overrides": overrides})

    @property
    def trainability(self) -> Mapping[str, Any]:
        default, overrides = self.overrides.trainable_default, dict(self.overrides.trainable)
        return MappingProxyType({"default": default, "overrides": overrides})

    @property
    def source(self) -> Mapping[str, Any]:
        """Where and how the call was written. `builtin` is there if `op` alone would mislead."""
        origins = {name: kind for name, kind in self.provenance.items() if kind != INFERRED}
        policy, span = self.call.policy, self.span
        optional = {
            "line": span and span.line,
            "column": span and span.column,
            "iterations": span and span.iterations,
            **(self.position or {}),
            "binding": self.binding,
            "scope": self.scope,
            "policy": policy and self.operator.policies[policy].identity,
            "tie": {path: str(target) for path, target in self.overrides.ties.items()},
        }
        present = {key: value for key, value in optional.items() if value}
        if (builtin := is_builtin(self.operator)) != is_presumed_builtin(self.op):
            present["builtin"] = builtin
        return MappingProxyType({"argument_origins": origins, **present})

    def arguments_at(self, values: Mapping[str, Size]) -> dict[str, Any]:
        """The arguments when symbols have these values."""
        return {name: evaluated(value, values) for name, value in self.arguments.items()}

    def bind(self, values: Mapping[str, Size]) -> PlanNode:
        """This node when symbols have these values."""
        return replace(
            self,
            arguments=self.arguments_at(values),
            input_sizes={port: evaluated(s, values) for port, s in self.input_sizes.items()},
            output_sizes={port: evaluated(s, values) for port, s in self.output_sizes.items()},
        )


def _shown(values: Mapping[str, Any]) -> Mapping[str, Any]:
    return MappingProxyType({name: spelled(value) for name, value in values.items()})
