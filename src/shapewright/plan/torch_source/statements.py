"""Arranges expressions into the statements of a function."""

from __future__ import annotations

import ast
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shapewright.dims import Size
from shapewright.ir import build
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.scans import Scan, is_scan_result
from shapewright.plan.torch_source.context import REFERENCE, Context, Owner
from shapewright.plan.torch_source.expressions import expression
from shapewright.plan.torch_source.preparation import prepare

_LONGEST_INLINED = 56
_INDENT = "    "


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
    loop_of = context.nesting.innermost
    for node in order:
        loop = loop_of(node.operands[0] if node.op is Op.SCAN else node)
        for operand in _mentioned(context, texts[node]):
            users[operand] += 1 if loop_of(operand) is loop else 2  # Not again in each step.
    inlined: dict[Node, str] = {}

    def resolve(text: str) -> str:
        return REFERENCE.sub(
            lambda found: inlined.get(context.nodes[int(found[1])], found[0]), text
        )

    blocks: dict[Node | None, list[str]] = defaultdict(list)
    for node in order:
        resolved, target = [resolve(text) for text in texts[node]], context.tensor(node)
        if node.op is Op.SCAN:
            targets = [context.tensor(x) if x in texts else None for x in build.results(node)]
            step = node.operands[0]
            counter, body = context.value(step, node), blocks.pop(step, [])
            blocks[loop_of(node)] += _loop(counter, node.attrs["emits"], targets, resolved, body)
        elif node.op is not Op.CARRY and not is_scan_result(node):
            if users[node] == 1 and len(resolved[0]) <= _LONGEST_INLINED:
                inlined[node] = f"({resolved[0]})"
            else:
                blocks[loop_of(node)].append(f"{target} = {resolved[0]}")
    source = "\n".join(_name_variables([*blocks[None], resolve(last)]))
    # A round trip drops the brackets that inlining added for safety.
    return Body(ast.unparse(ast.parse(source)).splitlines(), context.size_parameters)


def _mentioned(context: Context, texts: Sequence[str]) -> list[Node]:
    return [context.nodes[int(number)] for text in texts for number in REFERENCE.findall(text)]


def _texts(context: Context, node: Node) -> list[str]:
    """A node's expression; for a scan, its length, emitted values, and each carry's three parts."""
    if node.op is Op.CARRY:
        return []
    if is_scan_result(node):
        return [context.tensor(node.operands[0])]  # The loop assigns it.
    if node.op is not Op.SCAN:
        return [expression(context, node)]
    scan = Scan.of(node)
    texts = [context.literal(scan.length, node), *map(context.tensor, scan.emitted)]
    for carry, following in scan.updates.items():
        texts += context.tensor(carry), *map(context.as_data, (carry.operands[0], following))
    return texts


def _loop(
    counter: str,
    emits: int,
    targets: Sequence[str | None],
    texts: Sequence[str],
    body: Sequence[str],
) -> list[str]:
    """`targets` has the variable for each result that is used."""
    length, emitted, rest = texts[0], texts[1 : 1 + emits], texts[1 + emits :]
    stacks, lasts = targets[:emits], zip(targets[emits:], rest[::3], strict=True)
    carries, initial, following = (", ".join(rest[part::3]) for part in range(3))
    steps = [*body, *(f"{stack}.append({x})" for stack, x in zip(stacks, emitted, strict=True))]
    return [
        *([f"{carries} = {initial}"] if rest else []),
        *(f"{stack} = []" for stack in stacks),
        f"for {counter} in range({length}):",
        *(_INDENT + line for line in steps + ([f"{carries} = {following}"] if rest else [])),
        *(f"{stack} = torch.stack({stack})" for stack in stacks),
        *(f"{last} = {carry}" for last, carry in lasts if last),
    ]


def _name_variables(lines: Sequence[str]) -> list[str]:
    """Give each reference a variable. Reusing those of dead values frees their memory early."""
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    loops: list[range] = []  # Those around the line, outermost first.
    for position, line in enumerate(lines):
        loops = [loop for loop in loops if position in loop]
        for number in REFERENCE.findall(line):
            born = first.setdefault(number, position)
            repeated_until = next((loop.stop for loop in loops if born < loop.start), position)
            last[number] = max(last.get(number, 0), repeated_until)
        if line.lstrip().startswith("for "):
            inside = line[: line.index("for ")] + _INDENT
            ends = (n for n in range(position + 1, len(lines)) if not lines[n].startswith(inside))
            loops.append(range(position, next(ends)))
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
