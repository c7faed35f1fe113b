"""An operator's declaration as a Python signature, for `help`, type stubs and editors."""

from __future__ import annotations

from inspect import Parameter, Signature
from typing import Any

from shapewright.operators.arguments import REQUIRED, Arg
from shapewright.operators.declaration import Operator

_TYPES = {
    "int": "Integer",
    "pair": "Integer | Sequence[Integer]",
    "triple": "Integer | Sequence[Integer]",
    "ints": "Sequence[Integer]",
    "strs": "Sequence[str]",
}
_OPTIONS = {
    "name": "str",
    "policy": "str | None",
    "init": "Mapping[str, Any]",
    "trainable": "Mapping[str, bool] | bool",
    "tie": "Mapping[str, str]",
}


class _Text(str):
    """Source text, which a signature prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


OMITTED = _Text("...")


def signature_of(operator: Operator, *, on_current: bool = False) -> Signature:
    """Ports, positional arguments, then those given by name. `on_current` leaves out the ports."""
    by_position = list(operator.positional_names())
    parameters = []
    for port in () if on_current else operator.inputs:
        if port.variadic:
            parameters.append(_parameter(port.name, Parameter.VAR_POSITIONAL, "Symbol"))
        elif not port.optional:
            default = OMITTED if operator.uses_current else REQUIRED
            parameters.append(_parameter(port.name, _EITHER, "Symbol", default))
    for name in [] if operator.variadic else by_position:
        # It may follow a tensor that is left out, so Python wants a default for it.
        needs_default = any(each.default is not Parameter.empty for each in parameters)
        needs_default |= bool(operator.args[name].synonyms)
        parameters.append(_argument(name, operator.args[name], _EITHER, needs_default))
    if operator.positional_rest and not operator.variadic:
        kind = "Integer | Sequence[Integer]"
        parameters.append(_parameter("values", Parameter.VAR_POSITIONAL, kind))
    named = {each.name for each in parameters}
    parameters += [
        _argument(name, arg, _BY_NAME, name == operator.positional_rest)
        for name, arg in operator.args.items()
        if name not in named and name not in (operator.keyword_rest or ())
    ]
    parameters += [
        _argument(other, operator.args[name], _BY_NAME, needs_default=True)
        for other, name in operator.synonyms.items()
    ]
    optional = [port.name for port in operator.inputs if port.optional]
    parameters += [_parameter(name, _BY_NAME, "Symbol | None", None) for name in optional]
    parameters += [_parameter(name, _BY_NAME, kind, OMITTED) for name, kind in _OPTIONS.items()]
    if operator.keyword_rest:
        parameters.append(_parameter(operator.keyword_rest[1], Parameter.VAR_KEYWORD, "Integer"))
    return Signature(parameters, return_annotation=_Text(_result(operator)))


_EITHER, _BY_NAME = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY


def _result(operator: Operator) -> str:
    if callable(operator.outputs_from):
        return "Any"
    if operator.outputs[0].variadic:
        return "tuple[Symbol, ...]"
    count = len(operator.outputs)
    return "Symbol" if count == 1 else f"tuple[{', '.join(['Symbol'] * count)}]"


def _argument(name: str, arg: Arg, kind: Any, needs_default: bool) -> Parameter:
    words = arg.words or (arg.choices if arg.kind == "str" else None)
    types = [] if arg.kind == "str" and words else [_TYPES.get(arg.kind, arg.kind)]
    types += [_TYPES["int"]] if arg.one_or_more else []
    types += [f"Literal[{', '.join(map(repr, words))}]"] if words else []
    is_omissible = arg.default is REQUIRED and (arg.inferable or needs_default)
    return _parameter(name, kind, " | ".join(types), OMITTED if is_omissible else arg.default)


def _parameter(name: str, kind: Any, annotation: str, default: Any = REQUIRED) -> Parameter:
    default = Parameter.empty if default is REQUIRED else default
    return Parameter(name, kind, default=default, annotation=_Text(annotation))
