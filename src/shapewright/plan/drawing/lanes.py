"""Which tensor runs down which lane, from the top of a row to its bottom."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from shapewright.plan.graph import Ref
from shapewright.plan.plan import Plan

Live = tuple[Ref, ...]


@dataclass(frozen=True, slots=True)
class Wiring:
    """The lanes, at the top of a row, of the tensors that pass its box and that enter it.

    Those that pass close up to the left. The box stands in the next lane, and `made` leave it.
    `tints` has the colour of each lane: 0 for a tensor that only the next node reads.
    """

    tints: tuple[int, ...]
    passing: tuple[int, ...]
    entering: tuple[int, ...] = ()
    made: int = 0

    @property
    def box_lane(self) -> int:
        return len(self.passing)

    @property
    def ports(self) -> int:
        """How many lanes the box must span."""
        return max(len(self.entering), self.made, 1)

    @property
    def wires(self) -> list[tuple[int, int]]:
        """The top and bottom lane of each wire: first those that pass, then those that enter."""
        return [(top, bottom) for bottom, top in enumerate((*self.passing, *self.entering))]

    @property
    def has_crossing(self) -> bool:
        return bool(self.passing and self.entering) and self.entering[0] < self.passing[-1]


class Lanes:
    """The lifetimes of a plan's tensors. Steps are its nodes, and then its outputs."""

    def __init__(self, plan: Plan) -> None:
        self._nodes = plan.nodes
        reads = [list(node.refs.values()) for node in plan.nodes]
        reads += [[port.ref] for port in plan.outputs.values()]
        self._reads = reads
        self._last_read = {ref: step for step, refs in enumerate(reads) for ref in refs}
        self._tints: dict[Ref, int] = {}
        holders: dict[int, int] = {}  # The last step that needs each tint.
        births = [(-1, port.ref) for port in plan.inputs.values()]
        births += [(k, Ref(n.id, port)) for k, n in enumerate(plan.nodes) for port in n.outputs]
        for step, ref in births:
            if (end := self._last_read.get(ref, -1)) > step + 1:
                tint = next(each for each in count(1) if holders.get(each, step) <= step)
                self._tints[ref], holders[tint] = tint, end

    def straight(self, live: Live) -> Wiring:
        """The wiring of a row without a box."""
        return Wiring(tuple(self._tints.get(ref, 0) for ref in live), tuple(range(len(live))))

    def reads(self, steps: range) -> list[Ref]:
        """The tensors that these steps read. One step may read a tensor twice."""
        refs = [ref for step in steps for ref in self._reads[step]]
        return refs if len(steps) == 1 else list(dict.fromkeys(refs))

    def results(self, steps: range) -> list[Ref]:
        """The tensors that these steps make for later ones."""
        nodes = self._nodes[steps.start : steps.stop]
        return self._needed([Ref(node.id, port) for node in nodes for port in node.outputs], steps)

    def through(self, steps: range, live: Live) -> tuple[Wiring, Live]:
        """The wiring of one box that stands for these steps, and the tensors live after it."""
        lane = {ref: index for index, ref in enumerate(live)}
        passing, made = self._needed(live, steps), self.results(steps)
        entering = sorted(lane[ref] for ref in self.reads(steps) if ref in lane)
        tints = self.straight(live).tints
        wiring = Wiring(tints, tuple(lane[ref] for ref in passing), tuple(entering), len(made))
        return wiring, (*passing, *made)

    def _needed(self, refs: Sequence[Ref], after: range) -> list[Ref]:
        return [ref for ref in refs if self._last_read.get(ref, -1) >= after.stop]
