"""What a composite is, and how one is declared, applied and decomposed."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from shapewright.dims import Expr, Size
from shapewright.ir import build
from shapewright.ir.errors import InvalidProgramError, type_error
from shapewright.ir.nodes import RESULT_TYPES, Node, Op, Type, composite_name
from shapewright.ir.tensor import Tensor, placeholder
from shapewright.ir.tensor.staging import unstaged

P = ParamSpec("P")
Result = TypeVar("Result", bound=Tensor | tuple[Tensor, ...])

TorchSpelling = str | Callable[..., str | Tensor | tuple[Tensor, ...] | None] | None
GradientRule = Callable[..., Sequence[Tensor | None] | None]
Reassociated = Callable[..., Tensor | tuple[Tensor, ...] | None]
_RESERVED = ("name", "omitted", RESULT_TYPES)


class Spelling(NamedTuple):
    """How PyTorch spells a composite: the `torch` and `torch_helper` of `composite`."""

    call: TorchSpelling
    helper: str | None = None


@dataclass(frozen=True)
class Composite:
    """A named op. Its decomposition is its meaning, and gives its results' dtypes and shapes.

    The decomposition's positional parameters are the operands, and its keyword-only ones are the
    attributes. It returns a tensor, or a tuple of them.
    """

    name: str
    decomposition: Callable[..., Tensor | tuple[Tensor, ...]]
    torch: Spelling
    multiply_adds: Callable[..., Size] | None
    gradient: GradientRule | None
    reassociated: Reassociated | None = None

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.decomposition)

    @functools.cached_property
    def attribute_types(self) -> dict[str, Any]:
        hints = typing.get_type_hints(self.decomposition)
        parameters = self.signature.parameters.values()
        return {
            each.name: hints[each.name] for each in parameters if each.kind is each.KEYWORD_ONLY
        }

    def bind(self, *operands: Any, **attributes: Any) -> inspect.BoundArguments:
        """Match arguments to parameters, with the defaults filled in."""
        try:
            bound = self.signature.bind(*operands, **attributes)
        except TypeError as error:
            raise type_error(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return bound


COMPOSITES: dict[str, Composite] = {}


def composite(
    *,
    torch: TorchSpelling = None,
    torch_helper: str | None = None,
    multiply_adds: Callable[..., Size] | None = None,
    gradient: GradientRule | None = None,
    reassociated: Reassociated | None = None,
) -> Callable[[Callable[P, Result]], Callable[P, Result]]:
    """Declare a composite by its decomposition. Calling the result adds one named node.

    `torch` is how PyTorch spells it: a template whose fields are the parameters, or a function of
    the same parameters that gives a template, a tensor to translate instead, or None for the
    decomposition. `torch_helper` is the source of one function that the template calls.
    `multiply_adds` replaces the count that would be read off the decomposition.

    `gradient(g, result, *operands, **attributes)` is the VJP: it gives each operand's cotangent, or
    None for zero, from `g`, the result's. With several results, `g` and `result` are tuples. If
    there is no rule, or it declines by giving None, the decomposition is differentiated.

    `reassociated` is a second decomposition, which differs from the first only in rounding and in
    skipping products with zero. Native code takes it unless it is exact, or this gives None.
    """

    def declare(decomposition: Callable[P, Result]) -> Callable[P, Result]:
        name = decomposition.__name__
        if name in COMPOSITES:
            raise InvalidProgramError("E_REGISTRY", f"there already is a composite named {name}")
        declared = Composite(
            name,
            decomposition,
            Spelling(torch, torch_helper),
            multiply_adds,
            gradient,
            reassociated,
        )
        COMPOSITES[name] = declared

        @functools.wraps(decomposition)
        def call(*operands: P.args, **attributes: P.kwargs) -> Result:
            node = _node(declared, declared.bind(*operands, **attributes))
            return cast(Result, _as_returned(node, build.results(node)))

        return call

    return declare


def require(condition: object, message: str) -> None:
    """Refuse a composite's arguments unless `condition` holds."""
    if not condition:
        raise type_error(message)


def apply(name: str, operands: Sequence[Node], attrs: Mapping[str, Any]) -> Node:
    """The checked node for the composite `name`. `attrs` are as such a node holds them."""
    if name not in COMPOSITES:
        raise type_error(f"there is no composite named {name}")
    tensors, attributes = _decode(operands, attrs)
    return _node(COMPOSITES[name], COMPOSITES[name].bind(*tensors, **attributes))


def arguments(node: Node) -> tuple[list[Tensor | None], dict[str, Any]]:
    """The operands and attributes that a composite node was made from."""
    return _decode(node.operands, node.attrs)


def final_composite(node: Node) -> str | None:
    """The name of the composite whose values `node` holds, however they are arranged."""
    while node.op in (Op.RESHAPE, Op.PERMUTE):
        node = node.operands[0]
    return composite_name(node)


@unstaged()
def decompose(node: Node, reassociates: bool = False) -> Node:
    """What a composite node stands for, which may hold other composites. Several are a tuple."""
    tensors, attributes = arguments(node)
    declared, result = COMPOSITES[node.attrs["name"]], None
    if reassociates and declared.reassociated:
        bound = declared.bind(*tensors, **attributes)
        result = declared.reassociated(*bound.args, **bound.kwargs)
    if result is None:
        result = declared.decomposition(*tensors, **attributes)
    if isinstance(result, Tensor):
        return result.reshape(node.shape).node
    pairs = zip(result, node.results, strict=True)
    return build.tuple_of([each.reshape(shape).node for each, (_, shape) in pairs])


def decompose_over_operands(node: Node) -> Node:
    """As `decompose`, but reaching what lies under the operands only through them.

    `decompose` may merge a reshape with one that made an operand, which skips that operand. A walk
    that stops at the operands, as for a gradient or a cost, needs this form.
    """
    stand_ins = [
        placeholder(f"operand{position}", operand.shape, operand.dtype).node
        for position, operand in enumerate(node.operands)
    ]
    root = decompose(build.rebuild(node, stand_ins))
    return build.substitute(root, dict(zip(stand_ins, node.operands, strict=True)))


@unstaged()
def ruled_cotangents(node: Node, gs: Sequence[Node]) -> list[tuple[Node, Node]] | None:
    """Each operand with its cotangent, from those of the results, if the composite has a rule."""
    declared = COMPOSITES[node.attrs["name"]]
    if declared.gradient is None:
        return None
    tensors, attributes = arguments(node)
    bound = declared.bind(*tensors, **attributes)
    g, result = _as_returned(node, gs), _as_returned(node, build.results(node))
    cotangents = declared.gradient(g, result, *bound.args, **bound.kwargs)
    if cotangents is None:
        return None
    return [
        (operand.node, cotangent.reshape(operand.shape).node)
        for operand, cotangent in zip(bound.args, cotangents, strict=True)
        if operand is not None and cotangent is not None
    ]


def _as_returned(node: Node, values: Sequence[Node]) -> Tensor | tuple[Tensor, ...]:
    """A value for each result, in the form that the decomposition returns."""
    return tuple(map(Tensor, values)) if node.results else Tensor(values[0])


def _decode(
    operands: Sequence[Node], attrs: Mapping[str, Any]
) -> tuple[list[Tensor | None], dict[str, Any]]:
    tensors: list[Tensor | None] = [Tensor(operand) for operand in operands]
    for position in _checked("omitted", attrs.get("omitted", ()), tuple[int, ...]):
        require(0 <= position < len(tensors), f"operand {position} can't be omitted")
        tensors.insert(position, None)
    return tensors, {key: value for key, value in attrs.items() if key not in _RESERVED}


def _node(declared: Composite, bound: inspect.BoundArguments) -> Node:
    tensors = list(bound.args)
    while tensors and tensors[-1] is None:
        tensors.pop()
    try:
        _check_operands(bound)
        attributes = {
            key: _checked(key, bound.arguments[key], kind)
            for key, kind in declared.attribute_types.items()
        }
        operand_types = tuple(
            None if each is None else (each.dtype, each.shape) for each in tensors
        )
        result_type = _result_type(declared, operand_types, tuple(attributes.items()))
    except InvalidProgramError as error:
        raise error.replace(message=f"{declared.name}: {error.message}") from None
    attrs = {key: value for key, value in attributes.items() if value is not None}
    if omitted := tuple(position for position, each in enumerate(tensors) if each is None):
        attrs["omitted"] = omitted
    operands = [each.node for each in tensors if each is not None]
    if isinstance(result_type, list):
        return build.composite_with_results(declared.name, operands, attrs, result_type)
    return build.composite(declared.name, operands, attrs, *result_type)


def _check_operands(bound: inspect.BoundArguments) -> None:
    for name, parameter in bound.signature.parameters.items():
        value = bound.arguments[name]
        if parameter.kind is parameter.KEYWORD_ONLY or (value is None is parameter.default):
            continue
        for each in value if parameter.kind is parameter.VAR_POSITIONAL else (value,):
            require(isinstance(each, Tensor), f"{name} must be a tensor, not {each!r}")


@functools.lru_cache(maxsize=4096)
@unstaged()  # A composite means the same inside a traced function as outside.
def _result_type(
    declared: Composite,
    operand_types: tuple[Type | None, ...],
    attributes: tuple[tuple[str, Any], ...],
) -> Type | list[Type]:
    tensors = [
        None if each is None else placeholder(f"operand{position}", each[1], each[0])
        for position, each in enumerate(operand_types)
    ]
    result = declared.decomposition(*tensors, **dict(attributes))
    if isinstance(result, Tensor):
        return result.dtype, result.shape
    are_tensors = isinstance(result, tuple) and all(isinstance(each, Tensor) for each in result)
    require(are_tensors and result, f"must return a tensor or a tuple of them, not {result!r:.80}")
    return [(each.dtype, each.shape) for each in result]


def _checked(name: str, value: Any, kind: Any) -> Any:
    """`value` in the one form that an attribute of type `kind` has."""
    if typing.get_origin(kind) is tuple and isinstance(value, Sequence):
        return tuple(_checked(name, each, typing.get_args(kind)[0]) for each in value)
    options = typing.get_args(kind) if isinstance(kind, types.UnionType) else (kind,)
    if type(value) in options and (not isinstance(value, str) or value.isidentifier()):
        return value
    if float in options and isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    for option in options:
        if typing.get_origin(option) is tuple and isinstance(value, Sequence):
            return _checked(name, value, option)
    expected = "a size" if Expr in options else getattr(kind, "__name__", kind)
    raise type_error(f"{name} must be {expected}, not {value!r}")
