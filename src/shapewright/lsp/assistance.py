"""Hover text, completions and signatures, from the operators' declarations and the file."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from shapewright.diagnostics import Span
from shapewright.lsp.cursor import Cursor, OpenCall
from shapewright.lsp.definitions import Definition, find, visible
from shapewright.lsp.shapes import call_shapes, shape_text, solved_arguments
from shapewright.lsp.snapshot import Snapshot
from shapewright.operators import NODE_KEYWORDS, REQUIRED, Arg, Operator
from shapewright.operators.signatures import signature_of
from shapewright.plan import Ref
from shapewright.tensor.init import SCHEMES

_BUILT_IN = {
    "input": "Declares the inputs: `input([B, 3, H, W])`, or `input(ids=int64[B, T])`.",
    "output": "States the outputs' shapes: `output([B, 10])`, or `output(logits=[B, 10])`.",
    "arguments": "`arguments(layers=12)` names values that a caller may set, with defaults.",
    "shared": "`encoder = shared(block)` makes a macro whose calls all use the same parameters.",
}
_NODE_KEYWORDS = {
    "name": "The node's id, and so the start of its state keys.",
    "policy": "A named set of argument values.",
    "init": 'Initial values by parameter, as in `{"weight": normal(std=0.02), "bias": 0}`.',
    "trainable": "False freezes the node's parameters; a dict freezes some of them.",
    "tie": 'Shares a parameter with another node, as in `{"weight": "tok.weight"}`.',
}


class Suggestion(NamedTuple):
    """Something that could be typed at the cursor."""

    text: str
    kind: Literal["Function", "Property", "Value", "Variable"]
    detail: str = ""


class Signature(NamedTuple):
    """How to call something. `parameters` maps each name to its part of `label`."""

    label: str
    parameters: dict[str, str]
    summary: str


def definition_at(snapshot: Snapshot, cursor: Cursor) -> Definition | None:
    """Where the name at the cursor is bound."""
    if cursor.in_comment or cursor.in_string or cursor.is_keyword:
        return None
    return _find(snapshot, cursor, cursor.word, callable_only=cursor.is_callee)


def hover(snapshot: Snapshot, cursor: Cursor) -> str | None:
    """Markdown about what is at the cursor."""
    if cursor.in_comment or cursor.in_string:
        return None
    if cursor.call and (cursor.is_keyword or cursor.is_ellipsis):
        return _about_argument(snapshot, cursor, cursor.call)
    if not cursor.word:
        return None
    definition = definition_at(snapshot, cursor)
    if definition and not definition.macro:
        return _variable_text(snapshot, definition)
    signature = signature_for(snapshot, cursor, cursor.word)
    if signature is None:
        return _BUILT_IN.get(cursor.word) if cursor.is_callee else None
    shapes = call_shapes(snapshot, cursor.line, cursor.column)
    sections = [_code(signature.label + (f" -> {shapes}" if shapes else "")), signature.summary]
    if operator := _operator(snapshot, cursor, cursor.word):
        arguments = [f"- {_argument_text(name, arg)}" for name, arg in operator.args.items()]
        solved = solved_arguments(snapshot, cursor.line, cursor.column, operator.alias)
        sections += [
            _solved_text(solved),
            f"`{operator.shape}`",
            "\n".join(arguments),
            operator.doc,
        ]
    return "\n\n".join(filter(None, sections))


def _about_argument(snapshot: Snapshot, cursor: Cursor, call: OpenCall) -> str | None:
    """About a keyword or a `...`, with the value that was found for it."""
    if (operator := _operator(snapshot, cursor, call.callee)) is None:
        return None
    solved = solved_arguments(snapshot, cursor.line, cursor.column, operator.alias)
    name = cursor.word or call.keyword
    if name is None:
        return _solved_text(solved) or None
    name = operator.synonyms.get(name, name)
    if name not in operator.args:
        return _NODE_KEYWORDS.get(name)
    found = _solved_text({name: solved[name]} if name in solved else {})
    return "\n\n".join(filter(None, [found, _argument_text(name, operator.args[name])]))


def _solved_text(values: Mapping[str, str]) -> str:
    settings = ", ".join(f"`{name}={value}`" for name, value in values.items())
    return settings and f"Solved: {settings}"


def signature_for(snapshot: Snapshot, cursor: Cursor, name: str) -> Signature | None:
    """The signature of the macro or operator `name`."""
    definition = _find(snapshot, cursor, name, callable_only=True)
    if definition and (macro := definition.macro):
        defaults = [f"={ast.unparse(value)}" for value in macro.args.defaults]
        defaults = [""] * (len(macro.args.args) - len(defaults)) + defaults
        pairs = zip(macro.args.args, defaults, strict=True)
        parameters = {each.arg: each.arg + default for each, default in pairs}
        summary = _literal(ast.get_docstring(macro) or "")
    elif operator := _operator(snapshot, cursor, name):
        parameters = {
            each.name: str(each.replace(annotation=each.empty))
            for each in signature_of(operator).parameters.values()
            if each.name not in NODE_KEYWORDS
        }
        summary = operator.summary
    else:
        return None
    return Signature(f"{name}({', '.join(parameters.values())})", parameters, summary)


def suggestions(snapshot: Snapshot, cursor: Cursor) -> Iterator[Suggestion]:
    """What fits at the cursor, the most specific first."""
    if cursor.in_comment:
        return
    if cursor.call is not None:
        yield from _in_call(snapshot, cursor, cursor.call)
    if cursor.in_string:
        return
    names = {each.name: each for each in visible(snapshot.definitions, cursor.line)}
    for name, each in names.items():
        yield Suggestion(name, "Function" if each.macro else "Variable")
    for operator in snapshot.registry.operators:
        if operator.alias not in names or not names[operator.alias].macro:
            yield Suggestion(operator.alias, "Function", operator.summary)
    if cursor.call is None:
        yield from (Suggestion(name, "Function", text) for name, text in _BUILT_IN.items())


def _in_call(snapshot: Snapshot, cursor: Cursor, call: OpenCall) -> Iterator[Suggestion]:
    operator = _operator(snapshot, cursor, call.callee)
    if call.keyword is None:
        signature = None if cursor.in_string else signature_for(snapshot, cursor, call.callee)
        if signature is None:
            return
        plain = [name for name, text in signature.parameters.items() if not text.startswith("*")]
        details = dict.fromkeys(plain, "")
        if operator is not None:
            details |= {name: arg.help for name, arg in operator.args.items()} | _NODE_KEYWORDS
            details |= {other: details[name] for other, name in operator.synonyms.items()}
        for name in details:
            if name not in call.keywords:
                yield Suggestion(f"{name}=", "Property", details[name])
    elif call.keyword == "init" and not cursor.in_string:
        for name, scheme in SCHEMES.items():
            yield Suggestion(name, "Function", scheme.__doc__ or "")
    elif operator is not None:
        for value in _values(operator, call.keyword):
            if isinstance(value, str):
                yield Suggestion(value if cursor.in_string else f'"{value}"', "Value")
            elif not cursor.in_string:
                yield Suggestion(repr(value), "Value")


def _values(operator: Operator, keyword: str) -> list[object]:
    if keyword == "policy":
        return list(operator.policies)
    if (arg := operator.args.get(keyword)) is None:
        return []
    return [True, False] if arg.kind == "bool" else [*(arg.choices or ()), *arg.words]


def _find(
    snapshot: Snapshot, cursor: Cursor, name: str, *, callable_only: bool
) -> Definition | None:
    at = Span(snapshot.source, cursor.line, cursor.column, cursor.line, cursor.column)
    return find(snapshot.definitions, name, at, callable_only=callable_only)


def _operator(snapshot: Snapshot, cursor: Cursor, name: str) -> Operator | None:
    shadowed = _find(snapshot, cursor, name, callable_only=True)
    return snapshot.registry.get(name) if name in snapshot.registry and not shadowed else None


def _argument_text(name: str, arg: Arg) -> str:
    default = "solved if left out" if arg.inferable else "required"
    if arg.default is not REQUIRED:
        default = f"default `{arg.default!r}`"
    return f"`{name}` ({', '.join(filter(None, [arg.kind, default, arg.constraints]))}): {arg.help}"


def _variable_text(snapshot: Snapshot, definition: Definition) -> str | None:
    name, span = definition.name, definition.span
    if definition.value is not None:
        source_line = span.source.line(span.line)
        column = len(source_line.encode()[: definition.value.col_offset].decode(errors="ignore"))
        is_here = span.source == snapshot.source
        if is_here and (shapes := call_shapes(snapshot, span.line, column + 1)):
            return _code(f"{name}: {shapes}")
        return _code(f"{name} = {ast.unparse(definition.value)}")
    shape = None if definition.within else snapshot.shapes.get(Ref(None, name))
    return _code(f"{name}: {shape_text(shape)}") if shape else None


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}python\n{text}\n{fence}"


def _literal(text: str) -> str:
    """A user's text, which Markdown then shows as it is."""
    return re.sub(r"([\\`*_\[\]<>!#|&])", r"\\\1", text)
