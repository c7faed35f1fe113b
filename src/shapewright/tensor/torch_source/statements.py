"""Arranges expressions into the statements of a function."""

from __future__ import annotations

import ast
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shapewright.dims import Size
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.tensor.torch_source.context import REFERENCE, Context, Owner
from shapewright.tensor.torch_source.expressions import expression
from shapewright.tensor.torch_source.preparation import prepare

_LONGEST_INLINED = 56


class Body(NamedTuple):
    """Statements, and the sizes that they need as parameters because no shape reveals them."""

    lines: list[str]
    size_parameters: Mapping[Size, str]


def function_body(
    owner: Owner,
    parameters: Mapping[Node, str],
    results: Sequence[Node],
    ending: str,
    *,
    as_data: bool = True,
) -> Body:
    """Compute `results`, and finish with the statement `ending`, which has a `{}` for each."""
    roots = prepare(results)
    context = Context(owner, parameters, roots)
    last = ending.format(*map(context.as_data if as_data else context.tensor, roots))
    texts: dict[Node, list[str]] = {}

    def operands(node: Node) -> list[Node]:
        texts[node] = _texts(context, node)
        return _mentioned(context, texts[node])

    order = post_order(_mentioned(context, [last]), operands)
    users: Counter[Node] = Counter(_mentioned(context, [last]))
    for node in order:
        loop = _loop_of(node.operands[0] if node.op is Op.SCAN else node)
        for operand in _mentioned(context, texts[node]):
            users[operand] += 1 if _loop_of(operand) is loop else 2  # Not again in each step.
    inlined: dict[Node, str] = {}

    def resolve(text: str) -> str:
        return REFERENCE.sub(
            lambda found: inlined.get(context.nodes[int(found[1])], found[0]), text
        )

    blocks: dict[Node | None, list[str]] = defaultdict(list)
    for node in order:
        resolved, target = [resolve(text) for text in texts[node]], context.tensor(node)
        if node.op is Op.SCAN:
            blocks[None] += _loop(target, resolved, blocks.pop(node.operands[0], []))
        elif node.op is not Op.CARRY:
            if users[node] == 1 and len(resolved[0]) <= _LONGEST_INLINED:
                inlined[node] = f"({resolved[0]})"
            else:
                blocks[_loop_of(node)].append(f"{target} = {resolved[0]}")
    source = "\n".join(_name_variables([*blocks[None], resolve(last)]))
    # A round trip drops the brackets that inlining added for safety.
    return Body(ast.unparse(ast.parse(source)).splitlines(), context.size_parameters)


def _mentioned(context: Context, texts: Sequence[str]) -> list[Node]:
    return [context.nodes[int(number)] for text in texts for number in REFERENCE.findall(text)]


def _loop_of(node: Node) -> Node | None:
    return next(iter(node.free), None)


def _texts(context: Context, node: Node) -> list[str]:
    """A node's expression; for a scan, its length, emitted value, and each carry's three parts."""
    if node.op is Op.CARRY:
        return []
    if node.op is not Op.SCAN:
        return [expression(context, node)]
    step, emitted, *pairs = node.operands
    texts = [context.literal(step.attrs["length"], node), context.tensor(emitted)]
    for carry, following in zip(pairs[::2], pairs[1::2], strict=True):
        texts += context.tensor(carry), *map(context.as_data, (carry.operands[0], following))
    return texts


def _loop(target: str, texts: Sequence[str], body: Sequence[str]) -> list[str]:
    length, emitted, *rest = texts
    carries, initial, following = (", ".join(rest[part::3]) for part in range(3))
    steps = [*body, f"{target}.append({emitted})"]
    return [
        *([f"{carries} = {initial}"] if rest else []),
        f"{target} = []",
        f"for step in range({length}):",
        *(f"    {line}" for line in steps + ([f"{carries} = {following}"] if rest else [])),
        f"{target} = torch.stack({target})",
    ]


def _name_variables(lines: Sequence[str]) -> list[str]:
    """Give each reference a variable. Reusing those of dead values frees their memory early."""
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    loop_start = loop_end = -1
    for position, line in enumerate(lines):
        if line.startswith("for "):
            steps = itertools.takewhile(lambda each: each.startswith(" "), lines[position + 1 :])
            loop_start, loop_end = position, position + len(list(steps)) + 1
        for number in REFERENCE.findall(line):
            is_from_outside = first.setdefault(number, position) < loop_start
            last[number] = max(position, loop_end) if is_from_outside else position
    dying: dict[int, list[str]] = defaultdict(list)
    for number, position in last.items():
        dying[position].append(number)
    variables: dict[str, int] = {}
    spare: list[int] = []
    fresh = itertools.count()
    named = []
    for position, line in enumerate(lines):
        for number in dying[position]:
            heapq.heappush(spare, variables[number])
        for number in REFERENCE.findall(line):
            if number not in variables:
                variables[number] = heapq.heappop(spare) if spare else next(fresh)
        named.append(REFERENCE.sub(lambda found: f"v{variables[found[1]]}", line))
    return named
