"""The `#map` comments with which a definition states how a checkpoint names its tensors.

    #map h.{i}.c_attn.* -> block{i}.q.*, block{i}.k.*, block{i}.v.* (transpose)

They are comments so that the file stays valid HNDL, and its digest that of the network alone.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from shapewright.diagnostics import ShapewrightError, Source, Span, combine, listed
from shapewright.dims import evaluate, parse_size, symbols_of
from shapewright.plan import Plan

DISCARD = "_"
STEPS = ("transpose", "reshape", "optional", "fallback")

# The time to match a name grows as a power of the number of wildcards and optional parts.
MAX_PATTERN_PARTS = 6
MAX_RULE_LENGTH = 1000

_DIRECTIVE = re.compile(r"[ \t]*#map[ \t]++(?=[^#]*->)(?P<rule>[^#]*[^# \t])")
_NAME = r"(?:[^\s,(){}\[\]>]|\{[A-Za-z]\w*\}|\[[\w.]+\])+"
_FORMULA = r"\{[\w +*/%()-]+\}"
_TARGET = rf"(?:[^\s,(){{}}\[\]>]|{_FORMULA}|\[[\w.]+\])+"
_RULE = re.compile(
    rf"(?P<stored>{_NAME})\s*->\s*(?P<targets>{_TARGET}(?:\s*,\s*{_TARGET})*)"
    r"\s*(?:\((?P<steps>.*)\))?"
)
_WILDCARD = re.compile(r"\*|\{\w+\}")
_PLACE = re.compile(rf"\*|{_FORMULA}")
_INDEX = "[0-9]{1,18}"
_PIECE = re.compile(rf"({_WILDCARD.pattern}|\[[\w.]+\])")


@dataclass(frozen=True, slots=True)
class Rule:
    """Sends the stored tensors that match `pattern` to one target, or splits them among several."""

    pattern: re.Pattern[str]
    wildcards: tuple[str, ...]
    targets: tuple[str, ...]
    steps: tuple[str, ...]

    def rename(self, stored: str) -> list[str] | None:
        """The targets of the tensor with this name; None if the rule is not about it."""
        if (match := self.pattern.fullmatch(stored)) is None:
            return None
        values = dict(zip(self.wildcards, match.groups(), strict=True))
        indices = {name[1:-1]: int(text) for name, text in values.items() if _is_index(text)}

        def filled(place: re.Match[str]) -> str:
            return values.get(place[0]) or str(evaluate(parse_size(place[0][1:-1]), indices))

        return [_PLACE.sub(filled, each) for each in self.targets]


def rules_of(plan: Plan) -> list[Rule]:
    """The rules in the text that the plan was resolved from."""
    return parse_rules(source) if (source := source_of(plan)) else []


def source_of(plan: Plan) -> Source | None:
    """The text that the plan was resolved from. A plan that was loaded has none."""
    span = next((node.span for node in plan.nodes if node.span), None)
    while span and span.expansion:
        span = span.expansion.call
    return span.source if span else None


def parse_rules(source: Source) -> list[Rule]:
    """Every rule in a text, in order. Raises the faults of all of them."""
    rules, faults = [], []
    for number, line in enumerate(source.text.split("\n"), 1):
        if found := _DIRECTIVE.match(line):
            span = Span(source, number, found.start("rule") + 1, number, found.end("rule") + 1)
            try:
                rules.append(_parse(found["rule"]))
            except ShapewrightError as error:
                faults.append(error.at(span))
    if faults:
        raise combine(faults)
    return rules


def _parse(text: str) -> Rule:
    if len(text) > MAX_RULE_LENGTH:
        raise ShapewrightError("E_RESOURCE", f"a rule has at most {MAX_RULE_LENGTH:,} characters")
    if (parts := _RULE.fullmatch(text)) is None:
        fix = "write #map STORED -> TARGET, or #map STORED -> FIRST, SECOND (transpose)"
        raise ShapewrightError("E_SYNTAX", "this is not a mapping rule", fix=fix)
    steps = tuple((parts["steps"] or "").replace(",", " ").split())
    if unknown := [step for step in steps if step not in STEPS]:
        raise ShapewrightError("E_SYNTAX", f"a rule takes {listed(STEPS, 'or')}, not {unknown[0]}")
    if len(_PIECE.findall(parts["stored"])) > MAX_PATTERN_PARTS:
        message = f"a rule has at most {MAX_PATTERN_PARTS} wildcards and optional parts on its left"
        raise ShapewrightError("E_RESOURCE", message)
    wildcards = tuple(_WILDCARD.findall(parts["stored"]))
    if len(set(wildcards)) < len(wildcards):
        raise ShapewrightError("E_SYNTAX", "a wildcard may appear once on the left of a rule")
    places = _PLACE.findall(parts["targets"])
    indices = {name for each in places if not _WILDCARD.fullmatch(each) for name in _indices(each)}
    used = [*filter(_WILDCARD.fullmatch, places), *sorted(indices)]
    if unbound := [w for w in used if w not in wildcards]:
        raise ShapewrightError("E_SYNTAX", f"{unbound[0]} is not on the left of this rule")
    targets = tuple(target.strip() for target in parts["targets"].split(","))
    if DISCARD in targets[:-1]:
        raise ShapewrightError("E_SYNTAX", f"only the last target may be {DISCARD}")
    pieces = _PIECE.split(parts["stored"])
    pattern = re.compile("".join(f"({_INDEX})" if p in indices else _expression(p) for p in pieces))
    return Rule(pattern, wildcards, targets, steps)


def _indices(formula: str) -> list[str]:
    """The wildcards that a formula such as `{2*i + 1}` computes with."""
    try:
        return [f"{{{symbol.name}}}" for symbol in symbols_of(parse_size(formula[1:-1]))]
    except ShapewrightError:
        fix = "compute with whole numbers and + - * // %, as in {2*i + 1}"
        raise ShapewrightError("E_SYNTAX", f"{formula} is not an index", fix=fix) from None


def _is_index(text: str) -> bool:
    return re.fullmatch(_INDEX, text) is not None


def _expression(piece: str) -> str:
    if _WILDCARD.fullmatch(piece):
        return "(.+)" if piece == "*" else "([^.]+)"
    return f"(?:{re.escape(piece[1:-1])})?" if piece.startswith("[") else re.escape(piece)
