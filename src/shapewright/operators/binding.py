"""Matches the values of a call to an operator's ports and arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from shapewright.diagnostics import ShapewrightError, closest, counted, listed
from shapewright.operators.arguments import REQUIRED, Formula, is_open
from shapewright.operators.declaration import NODE_KEYWORDS, Args, Operator

Tensor = TypeVar("Tensor")

EXPLICIT = "explicit"
INFERRED = "inferred"
DEFAULT = "operator default"
POLICY = "policy-selected"


class Call(NamedTuple):
    """An operator with a value for every argument.

    `given` holds the origin of each value that is not a default, and `open` names the arguments
    that the solver must find.
    """

    operator: Operator
    args: Mapping[str, Any]
    given: Mapping[str, str]
    open: tuple[str, ...]
    policy: str | None
    outputs: tuple[str, ...]

    @property
    def returns_tuple(self) -> bool:
        return self.operator.returns_tuple(self.outputs)


def bind_inputs(
    operator: Operator, positional: Sequence[Tensor], keywords: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The tensor on each input port, in the ports' order."""
    alias = operator.alias
    if operator.variadic:
        count = len(positional) + len(keywords)
        least = operator.args[operator.input_count].integer_range[0] if operator.input_count else 1
        needed = names = [f"{operator.inputs[0].name}{k}" for k in range(max(count, least))]
    else:
        names = [port.name for port in operator.inputs]
        needed = [port.name for port in operator.inputs if not port.optional]
    if len(positional) > len(names):
        raise ShapewrightError(
            "E_BINDING", f"{alias} takes {counted(len(names), 'tensor')}, not {len(positional)}"
        )
    bound = dict(zip(names, positional, strict=False))
    for name, tensor in keywords.items():
        if name in bound:
            raise ShapewrightError("E_BINDING", f"{alias} is given its input {name} twice")
        bound[name] = tensor
    if missing := [name for name in needed if name not in bound]:
        raise ShapewrightError(
            "E_BINDING",
            f"{alias} lacks a tensor for {listed(missing, 'and')}",
            fix=f"name each input: {alias}({', '.join(needed)})",
        )
    return {name: bound[name] for name in names if name in bound} if keywords else bound


def bind_arguments(
    operator: Operator,
    positional: Sequence[Any],
    keywords: Mapping[str, Any],
    *,
    policy: Any = None,
    input_count: int = 1,
) -> Call:
    """Check the values of a call, without its tensors, and fill in the rest."""
    if operator.synonyms or operator.keyword_rest:
        keywords = _by_argument(operator, keywords)
    values = _name_positionals(operator, positional, keywords) if positional else keywords
    args = dict(operator.defaults)
    for name, value in values.items():
        if name not in operator.args:
            raise _unknown_argument(operator, name)
        args[name] = operator.args[name].accept(name, value)
    given = dict.fromkeys(values, EXPLICIT)
    if policy is not None:
        _apply_policy(operator, policy, args, given)
    if name := operator.input_count or "":
        if name in given and args[name] != input_count:
            raise ShapewrightError(
                "E_BINDING", f"{name} is {args[name]}, but there are {input_count} inputs"
            )
        args[name], given[name] = input_count, EXPLICIT
    if len(args) < len(operator.args):
        missing = [name for name in operator.required if name not in args]
        raise ShapewrightError(
            "E_ARGUMENT",
            f"{operator.alias} needs {listed(missing, 'and')}",
            fix=f"add {', '.join(f'{name}=' for name in missing)} with a value",
        )
    unsolved = tuple(
        [name for name, value in args.items() if type(value) not in _PLAIN and is_open(value)]
    )
    if isinstance(operator.outputs_from, str) and operator.outputs_from in unsolved:
        raise ShapewrightError(
            "E_ARGUMENT", f"{operator.outputs_from} sets the number of outputs, so it must be given"
        )
    if not unsolved or not any(name in given for name in unsolved):
        check_arguments(operator, args)
    return Call(operator, args, given, unsolved, policy, operator.output_names(args))


def check_arguments(operator: Operator, args: Mapping[str, Any]) -> None:
    """Apply the operator's rules on combinations of arguments."""
    if operator.check and (fault := operator.check(Args(**args))):
        raise ShapewrightError("E_ARGUMENT", fault)


_PLAIN = frozenset((int, float, bool, str))


def _by_argument(operator: Operator, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The values of a call's keywords, under the names of the arguments that take them."""
    values: dict[str, Any] = {}
    for keyword, value in keywords.items():
        name = operator.synonyms.get(keyword, keyword)
        if name in values:
            first = next(each for each in keywords if operator.synonyms.get(each, each) == name)
            message = f"{first} and {keyword} are one argument of {operator.alias}"
            raise ShapewrightError("E_ARGUMENT", message, fix="leave one of them out")
        values[name] = value
    if operator.keyword_rest and values.keys().isdisjoint(operator.keyword_rest):
        names, entries = operator.keyword_rest
        rest = {name: values.pop(name) for name in list(values) if name not in operator.args}
        entry = replace(operator.args[entries], type=int, default=REQUIRED)
        accepted = tuple(entry.accept(name, value) for name, value in rest.items())
        values |= {names: tuple(rest), entries: accepted} if rest else {}
    return values


def _name_positionals(
    operator: Operator, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    names = operator.positional_names(len(positional))
    values = dict(zip(names, positional, strict=False))
    rest = positional[len(names) :]
    if rest and operator.positional_rest:
        whole = len(rest) == 1 and type(rest[0]) in (tuple, list)
        if any(isinstance(item, Formula) for item in rest):
            raise ShapewrightError(
                "E_ARGUMENT", f"each entry of {operator.positional_rest} must be an integer"
            )
        values[operator.positional_rest] = rest[0] if whole else tuple(rest)
    elif rest:
        raise _too_many(operator, names, positional)
    for name, value in keywords.items():
        if name in values:
            message = f"{operator.alias} is given {name} twice: by position and by name"
            fix = _without_input_width(operator, positional)
            raise ShapewrightError("E_ARGUMENT", message, fix=fix)
        values[name] = value
    return values


def _without_input_width(operator: Operator, values: Sequence[Any]) -> str | None:
    """The fix for a call that begins with the input width, as those of PyTorch's layers do."""
    infers = any(name.startswith("in_") and arg.inferable for name, arg in operator.args.items())
    if not infers or len(values) < 2 or any(type(value) is not int for value in values[:2]):
        return None
    kept = values[1 : 1 + len(operator.positional_names())]
    return f"input widths are inferred: {operator.alias}({', '.join(map(repr, kept))})"


def _too_many(operator: Operator, names: Sequence[str], values: Sequence[Any]) -> ShapewrightError:
    alias = operator.alias
    others = [name for name in operator.args if name not in names]
    fix = f"give the others by name: {listed(others, 'or')}" if others else None
    fix = _without_input_width(operator, values) or fix
    takes = f"{counted(len(names), 'positional argument')} ({', '.join(names)})"
    return ShapewrightError(
        "E_ARGUMENT",
        f"{alias} takes {takes if names else 'no positional arguments'}, not {len(values)}",
        fix=fix,
    )


def _unknown_argument(operator: Operator, name: str) -> ShapewrightError:
    near = closest(name, [*operator.args, *operator.synonyms, *NODE_KEYWORDS])
    known = f"it takes {listed(operator.args, 'and')}" if operator.args else "it takes none"
    return ShapewrightError(
        "E_ARGUMENT",
        f"{operator.alias} has no argument {name}",
        fix=f"did you mean {near}?" if near else known,
    )


def _apply_policy(
    operator: Operator, policy: Any, args: dict[str, Any], given: dict[str, str]
) -> None:
    if not isinstance(policy, str) or policy not in operator.policies:
        known = listed(map(repr, operator.policies), "or") if operator.policies else ""
        raise ShapewrightError(
            "E_POLICY_CONFLICT",
            f"{operator.alias} has no policy {policy!r}",
            fix=f"use {known}" if known else "leave the policy out",
        )
    for name, value in operator.policies[policy].requires.items():
        required = operator.args[name].accept(name, value)
        if name not in given or is_open(args[name]):
            args[name], given[name] = required, POLICY
        elif args[name] != required:
            raise ShapewrightError(
                "E_POLICY_CONFLICT",
                f"the policy {policy!r} sets {name} to {value}, not {args[name]}",
                fix=f"leave out {name} or the policy",
            )
