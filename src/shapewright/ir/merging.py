"""Merges scans that run the same recurrence, and drops what nothing uses of each.

A gradient scans the forward recurrence again, for the values that its backward scan reads. Steps
and carries equal nothing else, so interning alone does not make that one loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from shapewright.ir import build
from shapewright.ir.build.interning import attribute_key
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.scans import Scan, dependencies
from shapewright.ir.tensor import Tensor


def merge_scans(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map the values that `roots` need to equal ones, among which each step has just one scan."""
    return _Level(roots, None).replaced


class _Level:
    """Rewrites the body of the scan that `step` counts, or else what lies outside all scans."""

    def __init__(self, roots: Sequence[Node], step: Node | None) -> None:
        self._step = step
        self._wanted: dict[Node, set[int]] = defaultdict(set)
        self._needed: dict[Node, list[Node]] = {}
        order = post_order(roots, self._dependencies)
        self._find_what_is_used(roots, order)
        groups = self._groups(order)

        def needs(node: Node) -> Sequence[Node]:
            if node not in groups:
                return self._dependencies(node)
            return [each for member in groups[node] for each in self._inputs(member)]

        self._inside: dict[Node, Node] = {}
        self._copies: dict[Node, Node] = {}
        for node in post_order(roots, needs):
            if node in self._copies:
                continue
            if node in groups:
                self._merge(groups[node])
            elif operands := self._dependencies(node):
                self._copies[node] = build.rebuild(node, [self._copies[x] for x in operands])
            else:
                self._copies[node] = node
        self.replaced = self._inside | self._copies

    def _dependencies(self, node: Node) -> Sequence[Node]:
        return dependencies(node) if self._step is None or self._step in node.free else ()

    def _inputs(self, scan: Node) -> list[Node]:
        return [each for each in self._needed[scan] if scan.operands[0] not in each.free]

    def _find_what_is_used(self, roots: Sequence[Node], order: Sequence[Node]) -> None:
        used = set(roots)
        for node in filter(used.__contains__, reversed(order)):
            if node.op is Op.SCAN:
                self._needed[node] = Scan.of(node).needed_for(sorted(self._wanted[node]))
                used.update(self._inputs(node))
            elif operands := self._dependencies(node):
                used.update(operands)
                if node.op is Op.RESULT:
                    self._wanted[operands[0]].add(node.attrs["index"])

    def _groups(self, order: Sequence[Node]) -> dict[Node, list[Node]]:
        """For each scan that is used, all that have its recurrence."""
        # Of two scans that come after equally many others, neither can need the other's result.
        ranks: dict[Node, int] = {}
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        forms: dict[Hashable, int] = {}
        for node in order:
            before = max((ranks[each] for each in self._dependencies(node)), default=0)
            ranks[node] = before + (node.op is Op.SCAN)
            if node in self._needed:
                alike[before, _recurrence(Scan.of(node), forms)].append(node)
        return {scan: group for group in alike.values() for scan in group}

    def _merge(self, group: Sequence[Node]) -> None:
        step = build.step(Scan.of(group[0]).length)
        carries: dict[int, Node] = {}
        updates: dict[Node, Node] = {}
        emitted: dict[Node, Node] = {}
        lasts: dict[Node, Node] = {}
        renamings: dict[tuple[Node, ...], dict[Node, Node]] = {}
        for member in group:
            scan, needed = Scan.of(member), set(self._needed[member])
            renamed = renamings.setdefault((scan.step, *scan.updates), {scan.step: step})
            renamed |= {each: self._copies[each] for each in self._inputs(member)}
            kept = {place: old for place, old in enumerate(scan.updates) if old in needed}
            for place, old in kept.items():
                fresh = build.carry(renamed[old.operands[0]], step)
                renamed[old] = carries.setdefault(place, fresh)
            for old in kept.values():
                updates.setdefault(renamed[old], build.substitute(scan.updates[old], renamed))
            for index in sorted(self._wanted[member]):
                kind = emitted if index < len(scan.emitted) else lasts
                kind[build.result(member, index)] = build.substitute(scan.sources[index], renamed)

        values = list(dict.fromkeys(emitted.values()))
        body = _Level([*values, *updates.values()], step).replaced
        pairs = [(carry, body[following]) for carry, following in updates.items()]
        merged = build.scan(step, [body[each] for each in values], pairs)
        results = build.results(merged)
        stacks = dict(zip(values, results, strict=False))
        ends = dict(zip(updates, results[len(values) :], strict=True))
        self._copies |= dict.fromkeys(group, merged)
        self._copies |= {old: stacks[value] for old, value in emitted.items()}
        self._copies |= {old: ends[carry] for old, carry in lasts.items()}
        for renamed in renamings.values():
            self._inside |= {old: body.get(new, new) for old, new in renamed.items()}


def _recurrence(scan: Scan, forms: dict[Hashable, int]) -> Hashable:
    """Equal for scans whose carries take the same values at every step."""
    if not scan.updates:
        return scan.step  # Merging unrelated loops would only crowd the cache.
    numbers = _numbered(scan, {each: _folded(each) for each in scan.inputs}, 0, forms)
    return tuple((numbers[carry], numbers[following]) for carry, following in scan.updates.items())


def _numbered(
    scan: Scan, outside: Mapping[Node, Hashable], depth: int, forms: dict[Hashable, int]
) -> dict[Node, Hashable]:
    """Value numbering of a body, in which a step or a carry is known by its place alone."""
    numbers = {each: outside[each] for each in scan.inputs}
    places = {carry: place for place, carry in enumerate(scan.updates)}
    for node in scan.body:
        known = numbers
        if node.op is Op.SCAN:
            known = _numbered(Scan.of(node), numbers, depth + 1, forms)
        form = (
            (node.op, node.dtype, node.shape, attribute_key(node.attrs)),
            tuple(known[operand] for operand in node.operands),
            depth if node is scan.step else places.get(node),
        )
        numbers[node] = forms.setdefault(form, len(forms))
    return numbers


def _folded(node: Node) -> Node:
    """A decomposition may or may not have merged its first move with its operand's last."""
    if node.op is Op.PERMUTE:
        return Tensor(node.operands[0]).permute(node.attrs["order"]).node
    return Tensor(node.operands[0]).reshape(node.shape).node if node.op is Op.RESHAPE else node
