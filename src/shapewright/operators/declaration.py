"""The one declaration from which everything about an operator follows."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from inspect import signature
from pkgutil import resolve_name
from textwrap import dedent
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from shapewright.diagnostics import ShapewrightError, closest
from shapewright.operators.arguments import Arg, Policy
from shapewright.operators.ports import Port, parse_ports

if TYPE_CHECKING:
    from shapewright.operators.shapes import Shapes

NAME = re.compile(r"[a-z][a-z0-9_]*")
NODE_KEYWORDS = ("name", "policy", "init", "trainable", "tie")
DECLARATION = "__shapewright_operator__"  # The attribute in which a class keeps its operator.


class Args(SimpleNamespace):
    """A node's argument values, as attributes."""


@dataclass(frozen=True, slots=True)
class Example:
    """A small config that shows an operator. `network` marks one that needs a download."""

    source: str
    input_shape: Any
    output_shape: Any = None
    note: str = ""
    input_dtype: Any = None
    network: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """An operator. `docs/extending.md` explains each field."""

    alias: str
    _: KW_ONLY
    shape: str
    summary: str
    doc: str = ""
    category: str = "custom"
    identity: str = ""
    version: int = 1
    args: Mapping[str, Arg] = field(default_factory=dict)
    positional: Sequence[str] | Callable[[int], Sequence[str]] = ()
    positional_rest: str | None = None
    keyword_rest: tuple[str, str] | None = None
    policies: Mapping[str, Policy] = field(default_factory=dict)
    examples: Sequence[Example] = ()
    check: Callable[[Args], str | None] | None = None
    relation: Callable[[Shapes], None] | None = None
    shape_text: str = ""
    broadcasts: bool = False
    input_count: str | None = None
    outputs_from: str | Callable[[Args], Sequence[str]] | None = None
    output_dtype: Callable[[Args], str] | None = None
    forward: Callable[..., Any] | None = None
    module: Any = None
    declared_on: type | None = None
    trainable: bool = True
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    active_share: Callable[[Args, str], Any] | None = None
    cache_elements: Callable[[Args, Mapping[str, tuple[int, ...]]], int] | None = None
    methods: Mapping[str, Callable[[Args], Any]] = field(default_factory=dict)
    inputs: tuple[Port, ...] = field(init=False)
    outputs: tuple[Port, ...] = field(init=False)

    def __post_init__(self) -> None:
        inputs, outputs = parse_ports(self.shape)
        vars(self).update(inputs=inputs, outputs=outputs, identity=self.identity or self.alias)
        if self.reference is None and _is_ours(self.forward):
            vars(self)["reference"] = _interpreted
        if fault := self._fault():
            raise ShapewrightError("E_REGISTRY", f"cannot declare {self.alias!r}: {fault}")

    def __repr__(self) -> str:
        return f"<operator {self.alias}: {self.shape}>"

    def __deepcopy__(self, memo: object) -> Operator:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.declared_on is not None:
            return getattr, (self.declared_on, DECLARATION)
        # `declare` puts the operator where pickle would look for its `forward`.
        if self.forward is not None and hasattr(self.forward, "__qualname__"):
            place = f"{self.forward.__module__}:{self.forward.__qualname__}"
            with suppress(ImportError, AttributeError, ValueError):
                if resolve_name(place) is self:
                    return resolve_name, (place,)
        return super().__reduce_ex__(protocol)

    @cached_property
    def key(self) -> str:
        """What a saved plan calls it, such as `conv2d@1`."""
        return f"{self.identity}@{self.version}"

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The value of each argument that may be omitted; `...` where it is solved for."""
        return {name: arg.omitted for name, arg in self.args.items() if not arg.required}

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name, arg in self.args.items() if arg.required)

    @cached_property
    def synonyms(self) -> dict[str, str]:
        """The argument that each other name stands for, as `axis` does for `dim`."""
        return {other: name for name, arg in self.args.items() for other in arg.synonyms}

    @cached_property
    def dims(self) -> tuple[tuple[str, str], ...]:
        """Each argument that equals a size of the pattern, with the name of that size."""
        return tuple((name, arg.dim) for name, arg in self.args.items() if arg.dim)

    @cached_property
    def variadic(self) -> bool:
        """Whether it takes any number of inputs."""
        return self.inputs[0].variadic

    @cached_property
    def uses_current(self) -> bool:
        """Whether it has one required input, which may be left to the current tensor."""
        return not self.variadic and sum(not port.optional for port in self.inputs) == 1

    @cached_property
    def keeps_any_shape(self) -> bool:
        """Whether all that it says of shapes is that its one result is like its one input."""
        ports = (*self.inputs, *self.outputs)
        is_plain = not (self.relation or self.dims or self.variadic or self.outputs_from)
        return is_plain and [str(port.pattern) for port in ports] == ["[B, ...]"] * 2

    def positional_names(self, count: int | None = None) -> Sequence[str]:
        """The arguments that `count` positional values fill; by default, as many as can be."""
        if callable(self.positional):
            return self.positional(len(self.args) if count is None else count)
        return self.positional

    def input_port(self, name: str) -> Port | None:
        """The port that a keyword such as `x`, or `x1` of a variadic one, refers to."""
        if self.variadic:
            port = self.inputs[0]
            return port if re.fullmatch(rf"{port.name}(0|[1-9][0-9]*)", name) else None
        return self._ports[name] if name in self._input_names else None

    def port(self, name: str) -> Port:
        """The declaration of a port that some node has."""
        return self._ports.get(name) or self._ports[name.rstrip("0123456789")]

    def output_names(self, args: Mapping[str, Any]) -> tuple[str, ...]:
        """The output ports of a node with these arguments."""
        if self.outputs_from is None:
            return self._output_names
        if callable(self.outputs_from):
            return tuple(self.outputs_from(Args(**args)))
        count = args[self.outputs_from]
        stem = self.outputs[0].name
        numbers = range(count if isinstance(count, int) else len(count))
        return tuple(f"{stem}{number}" for number in numbers) or (stem,)

    def returns_tuple(self, outputs: Sequence[str]) -> bool:
        """Whether a call gives a tuple, which `chunk` does even for one part."""
        return len(outputs) > 1 or outputs[0] != self.outputs[0].name

    @cached_property
    def _ports(self) -> dict[str, Port]:
        return {port.name: port for port in (*self.inputs, *self.outputs)}

    @cached_property
    def _input_names(self) -> frozenset[str]:
        return frozenset(port.name for port in self.inputs)

    @cached_property
    def _output_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.outputs)

    def _fault(self) -> str | None:
        alias = self.alias
        if not isinstance(alias, str) or not NAME.fullmatch(alias) or keyword.iskeyword(alias):
            return "a name is lower-case letters, digits and underscores, and is not a keyword"
        if not isinstance(self.identity, str) or not re.fullmatch(r"[^@\s]+", self.identity):
            return "an identity is a word without @"
        if type(self.version) is not int or self.version < 1:
            return "a version is a positive integer"
        if not isinstance(self.summary, str) or not self.summary.strip():
            return "it needs a summary"
        patterns = [port.pattern for port in (*self.inputs, *self.outputs) if port.pattern]
        sizes = {axis.name for head, tail in patterns for axis in (*head, *(tail or ()))}
        for name, arg in self.args.items():
            if not isinstance(arg, Arg):
                return f"the argument {name} is not an Arg"
            if not name.isidentifier() or name in NODE_KEYWORDS or self.input_port(name):
                return f"an argument cannot be called {name!r}"
            if arg.dim is not None and (arg.dim not in sizes or arg.kind != "int"):
                return f"{name} must be an integer, and {arg.dim} a size in the shape pattern"
        mentioned = [*self.positional_names(), self.positional_rest, self.input_count]
        mentioned += self.keyword_rest or ()
        mentioned += [name for policy in self.policies.values() for name in policy.requires]
        mentioned += [self.outputs_from] if isinstance(self.outputs_from, str) else []
        if missing := [name for name in mentioned if name and name not in self.args]:
            return f"{missing[0]} is not one of its arguments"
        if self.outputs[0].variadic and self.outputs_from is None:
            return "a variadic output needs outputs_from"
        return None


def _is_ours(forward: object) -> bool:
    return str(getattr(forward, "__module__", "")).startswith(f"{__package__}.")


def _interpreted(module: Any) -> Any:
    # The back ends lie above this package, so they are reached only when asked for.
    return resolve_name("shapewright.torch.references:interpreted")(module)


def declare(alias: str, **fields: Any) -> Callable[[Callable[..., Any]], Operator]:
    """Turn a `forward` function into an `Operator` with these fields.

    The docstring's first paragraph is the summary and the rest is the description.
    """
    known = [name for name in signature(Operator).parameters if name not in ("alias", "forward")]
    if unknown := [name for name in fields if name not in known]:
        near = closest(unknown[0], known)
        message = f"cannot declare {alias!r}: declare takes no {unknown[0]}"
        raise ShapewrightError("E_REGISTRY", message, fix=f"did you mean {near}?" if near else None)
    if "shape" not in fields:
        raise ShapewrightError("E_REGISTRY", f"cannot declare {alias!r}: it needs a shape")

    def decorate(forward: Callable[..., Any]) -> Operator:
        summary, _, doc = (forward.__doc__ or "").strip().partition("\n\n")
        text: dict[str, Any] = {
            "summary": " ".join(summary.split()) or alias,
            "doc": dedent(doc).strip(),
        }
        return Operator(alias, forward=forward, **(text | fields))

    return decorate
