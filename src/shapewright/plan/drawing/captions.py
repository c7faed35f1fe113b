"""The words and numbers in a picture."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from shapewright.diagnostics import Span, counted, listed
from shapewright.dims import symbols_of
from shapewright.operators.binding import DEFAULT
from shapewright.plan.graph import Ref
from shapewright.plan.nodes import PlanNode, evaluated, format_shape, spelled
from shapewright.plan.plan import Plan

# `H // 16` still reads well in a column of shapes; `(H - 1) // 2 + 1` does not.
MAX_SYMBOLIC_CHARACTERS = 8


class Cost(NamedTuple):
    parameters: int
    flops: int


class Captions:
    """Describes the parts of a plan, with costs taken at one value of each symbol."""

    def __init__(self, plan: Plan, sizes: Mapping[str, int]) -> None:
        self._plan = plan
        self._bindings = Counter(node.binding for node in plan.nodes)
        self._profile = profile = plan.profile(1, None, **sizes)
        self._sizes = {Ref(None, name): port.sizes for name, port in plan.inputs.items()}
        for node in plan.nodes:
            self._sizes |= {Ref(node.id, port): each for port, each in node.output_sizes.items()}
        self._parameters = [0, *accumulate(each.total_parameters for each in profile.nodes)]
        self._flops = [0, *accumulate(each.forward_flops for each in profile.nodes)]
        extents = {size for each in self._sizes.values() for size in each[1:]}
        self._substituted = dict(sizes)
        if any(symbols_of(size) and len(str(size)) > MAX_SYMBOLIC_CHARACTERS for size in extents):
            varying = {symbol.name for size in extents for symbol in symbols_of(size)}
            self._substituted |= {name: profile.sizes[name] for name in varying}

    def cost(self, nodes: range) -> Cost:
        """What consecutive nodes cost together."""
        return Cost(
            *(sums[nodes.stop] - sums[nodes.start] for sums in (self._parameters, self._flops))
        )

    def shape(self, ref: Ref) -> str:
        return format_shape(evaluated(self._sizes[ref], self._substituted))

    def summary(self) -> str:
        """The size of the whole network, and the values at which it was measured."""
        plan = self._plan
        total = self.cost(range(len(plan.nodes)))
        where = ", ".join(f"{name} = {value}" for name, value in self._profile.sizes.items())
        parts = [
            counted(len(plan.nodes), "node"),
            counted(total.parameters, "parameter"),
            f"{abbreviated(total.flops)} FLOPs" + (f" at {where}" if where else ""),
            plan.dtype,
        ]
        if self._profile.uncounted:
            parts.append(f"FLOPs not counted for {listed(self._profile.uncounted)}")
        if plan.requirements:
            parts.append(f"needs {listed(plan.requirements)}")
        return " · ".join(parts)

    def name(self, node: PlanNode) -> str:
        """The name that the user gave a node, or else its result."""
        name = node.id.removeprefix("".join(f"{scope}_" for scope in node.scope))
        return self.variable(node) if re.fullmatch(r"n\d+", name) else name

    def variable(self, node: PlanNode) -> str:
        """The variable that holds a node's one result, unless it holds others as well."""
        is_telling = self._bindings[node.binding] == 1 and len(node.outputs) == 1
        return node.binding if node.binding and is_telling else ""

    def arguments(self, node: PlanNode) -> str:
        """The solved values of the arguments that were written, and of the main one."""
        operator, origins = node.operator, node.provenance
        main = next(iter(operator.positional_names()), operator.positional_rest)
        names = [main] if main and origins.get(main, DEFAULT) != DEFAULT else []
        names += [name for name in node.call.given if name not in (main, operator.input_count)]
        words = []
        for name in names:
            value = evaluated(node.arguments[name], self._substituted)
            text = _literal(value, may_collapse=operator.args[name].kind in ("pair", "triple"))
            if name == main == operator.positional_rest:
                text = text.strip("()")
            words.append(text if name == main else f"{name}={text}")
        owners = [node.overrides.shares, *(target.node for target in node.overrides.ties.values())]
        words += [f"tied to {owner}" for owner in dict.fromkeys(owners) if owner]
        return ", ".join(words)

    def details(self, node: PlanNode, index: int) -> list[str]:
        """Everything about a node, as lines."""
        arguments = ", ".join(f"{name}={_literal(value)}" for name, value in node.args.items())
        return [
            f"{node.id} = {node.operator.alias}({arguments})",
            *(
                f"{port}: {format_shape(node.input_sizes[port])} from {ref.node or ref.port}"
                for port, ref in node.refs.items()
            ),
            *(f"{port}: {format_shape(sizes)}" for port, sizes in node.output_sizes.items()),
            self.exact_cost(range(index, index + 1)),
            *source_line(node.span),
        ]

    def exact_cost(self, nodes: range) -> str:
        cost = self.cost(nodes)
        return f"{counted(cost.parameters, 'parameter')}, {counted(cost.flops, 'FLOP')}"


def source_line(span: Span | None) -> list[str]:
    """The line at which `span` starts, with its number and any comment."""
    text = span.source.line(span.line).strip() if span else ""
    return [f"line {span.line}: {text[:200]}"] if span and text else []


def abbreviated(count: int) -> str:
    """Three significant digits: `999`, `1.28 k`, `11.7 M`."""
    if count < 1000:
        return str(count)
    digits, exponent = f"{min(count, 10**300):.2e}".split("e")
    group, shift = divmod(int(exponent), 3)
    if group > len("kMGTPE"):
        return f"{digits}e{int(exponent)}"
    return f"{float(digits) * 10**shift:.{2 - shift}f} {'kMGTPE'[group - 1]}"


def _literal(value: Any, *, may_collapse: bool = False) -> str:
    if not isinstance(value, tuple):
        return f'"{value}"' if isinstance(value, str) else str(spelled(value))
    if may_collapse and len(value) > 1 and len(set(value)) == 1:
        return _literal(value[0])
    return f"({', '.join(map(_literal, value))})"
