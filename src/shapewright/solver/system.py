"""A worklist that binds unknowns as claims about them arrive."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from shapewright.dims import MAX_SIZE, Expr, Size, Symbol, bounds, substitute, symbols_of
from shapewright.solver.complexity import check_complexity
from shapewright.solver.equations import isolate, reduce_equation
from shapewright.solver.facts import Claim, Condition, Conflict, Fact, Side, Unknown


class BlockedError(Exception):
    """Raised by a task that needs to know more. It runs again when one of `args` changes."""


class UnexplainedError(Exception):
    """There is a conflict, but this system kept no reasons: solve again with `explain`."""


@dataclass(eq=False, slots=True)
class Task:
    """Work that waits for something to be learnt: a function to call, or a condition to check."""

    work: Condition | tuple[Callable[..., None], tuple[Any, ...]]
    waiting: bool = True


class System:
    """Unknown sizes, and the claims that are not yet decided.

    Symbols that are not unknowns are parameters: they stay variable, and conditions on them alone
    are collected in `assumptions`. With `explain`, each binding keeps its reasons and conflicts
    are collected. Without it the work is much quicker, and the first conflict ends it.
    """

    def __init__(self, *, explain: bool = False) -> None:
        self.explain = explain
        self.unknowns: dict[Symbol, Unknown] = {}
        self.assumptions: list[Condition] = []
        self.conflicts: list[Conflict] = []
        self.changed: list[Task] = []  # Undecided conditions that `deduce` has not yet seen.
        self.bindings = 0
        self.waits = 0
        self._ready: deque[Task] = deque()

    def unknown(self, label: str, low: int = 1, high: int = MAX_SIZE) -> Unknown:
        """A new unknown. `label` is what messages call it."""
        unknown = Unknown(len(self.unknowns), label, low, high)
        self.unknowns[unknown.symbol] = unknown
        return unknown

    def resolve(self, size: Size) -> Size:
        """`size` in terms of parameters and unbound unknowns."""
        if type(size) is int:
            return size
        if type(size) is Unknown:
            if size.value is None:
                return size
            if not self.is_solved(size.value):
                self._refresh(size)
            return size.value
        bound = self._bound_in(size)
        for unknown in bound:
            if type(unknown.value) is not int:
                self._refresh(unknown)
        return _substitute(size, bound) if bound else size

    def is_solved(self, size: Size) -> bool:
        """Whether `size`, as it is written, mentions no unknown."""
        if type(size) is Unknown:
            return False
        return type(size) is int or self.unknowns.keys().isdisjoint(symbols_of(size))

    def unknowns_in(self, size: Size) -> list[Unknown]:
        """The unknowns that `size` mentions, the oldest first."""
        if type(size) is int:
            return []
        if type(size) is Unknown:
            return [size]
        found = [self.unknowns[symbol] for symbol in symbols_of(size) if symbol in self.unknowns]
        return sorted(found, key=lambda unknown: unknown.index) if len(found) > 1 else found

    def require(self, claim: Claim) -> None:
        """Make the claim hold, now or when enough is known."""
        left, right = self.resolve(claim.left), self.resolve(claim.right)
        claims = (claim,)
        if claim.relation == ">=":
            self.check(Condition(left - right, 0, math.inf, claims))
        elif claim.relation == "<=":
            self.check(Condition(right - left, 0, math.inf, claims))
        elif claim.relation == "multiple of":
            if isinstance(right, int):
                self.check(Condition(left % right if right else left, 0, 0, claims))
            else:
                self.check(Condition(left - right * self.unknown(claim.what), 0, 0, claims))
        elif type(left) is Unknown and self.is_solved(right):
            self.bind(left, right, claims)
        elif type(right) is Unknown and self.is_solved(left):
            self.bind(right, left, claims)
        else:
            self.check(Condition(left - right, 0, 0, claims))

    def check(self, condition: Condition, *, keep: bool = True) -> None:
        """Decide a condition, use it to bind an unknown, or else `keep` it for later."""
        size, low, high, claims = condition
        size = self.resolve(size)
        least, most = bounds(size)
        if low <= least and most <= high:
            return
        if most < low or least > high or isinstance(size, int):
            self.refute(claims)
            return
        unknowns = self.unknowns_in(size)
        if low == high:
            reduced = reduce_equation(size)
            if reduced is None:
                self.refute(claims)
                return
            if self._solve(size := reduced, unknowns, claims):
                return
        if not keep:
            return
        condition = Condition(size, low, high, claims)
        if unknowns:
            self.changed.append(self._wait(Task(condition), unknowns))
        else:
            self.assumptions.append(condition)

    def bind(self, unknown: Unknown, value: Size, claims: Sequence[Claim]) -> None:
        """Record that `claims` give an unbound unknown this resolved value."""
        check_complexity(value)
        if self.explain:
            unknown.fact = self.fact(claims)
        unknown.value = value
        low, high = unknown.symbol.low, unknown.symbol.high
        least, most = (value, value) if type(value) is int else bounds(value)
        conflicts = len(self.conflicts)
        if least < low:
            self.require(Claim(claims[0].site, unknown.label, unknown, ">=", low, claims[0].code))
        if least > high or (most > high and high < MAX_SIZE):
            code = claims[0].code if high < MAX_SIZE else "E_RESOURCE"
            self.require(Claim(claims[0].site, unknown.label, unknown, "<=", high, code))
        if len(self.conflicts) > conflicts:
            unknown.value = None  # Rules may rely on the range, even while errors are collected.
            return
        self.bindings += 1
        if unknown.watchers:
            self.wake(unknown)

    def run(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function now, and again from its start whenever it was blocked and may not be."""
        try:
            function(*arguments)
        except BlockedError as blocked:
            self._wait(Task((function, arguments)), blocked.args)

    def wake(self, watched: Any) -> None:
        """Schedule the tasks in the list `watched.watchers`."""
        for task in watched.watchers:
            if task.waiting:
                task.waiting = False
                self._ready.append(task)
        watched.watchers = []

    def propagate(self) -> None:
        """Work until every task is done or waiting."""
        while self._ready:
            work = self._ready.popleft().work
            if isinstance(work, Condition):
                self.check(work)
            else:
                self.run(work[0], *work[1])

    def refute(self, claims: Sequence[Claim]) -> None:
        """Record that the first claim cannot hold, given the others."""
        claim, *others = claims
        facts = (self.fact(others),) if others and self.explain else ()
        self.report(Conflict(claim, self.side(claim.left), self.side(claim.right), facts))

    def report(self, conflict: Conflict) -> None:
        if not self.explain:
            raise UnexplainedError
        self.conflicts.append(conflict)

    def side(self, size: Size) -> Side:
        """The value of `size` so far, with the reasons for it."""
        value = self.resolve(size)
        return Side(value, tuple(each.fact for each in self._bound_in(size) if each.fact))

    def fact(self, claims: Sequence[Claim]) -> Fact:
        """The fact that `claims` hold, resting on what is known of their sides."""
        facts = [
            Fact(claim, self.side(claim.left).facts + self.side(claim.right).facts)
            for claim in claims
        ]
        return facts[0] if len(facts) == 1 else Fact(None, tuple(facts))

    def _wait(self, task: Task, watched: Iterable[Any]) -> Task:
        self.waits += 1
        for each in watched:
            each.watchers.append(task)
        return task

    def _solve(self, size: Expr, unknowns: list[Unknown], claims: tuple[Claim, ...]) -> bool:
        # Binding the newest unknown keeps everything in terms of the few oldest.
        for unknown in reversed(unknowns):
            solution = isolate(size, unknown.symbol)
            if solution is None or (solution[1] != 0 and len(unknowns) > 1):
                continue
            value, remainder = solution
            if remainder != 0:
                self.check(Condition(remainder, 0, 0, claims))
            self.bind(unknown, value, claims)
            return True
        return False

    def _bound_in(self, size: Size | None) -> list[Unknown]:
        if size is None or type(size) is int:
            return []
        bound = []
        for symbol in symbols_of(size):
            if (unknown := self.unknowns.get(symbol)) is not None and unknown.value is not None:
                bound.append(unknown)
        return sorted(bound, key=lambda unknown: unknown.index) if len(bound) > 1 else bound

    def _refresh(self, unknown: Unknown) -> None:
        """Rewrite a value so that it mentions no bound unknown. Chains can be very long."""
        stack = [unknown]
        while stack:
            top = stack[-1]
            inner = self._bound_in(top.value)
            if stale := [each for each in inner if self._bound_in(each.value)]:
                stack += stale
                continue
            stack.pop()
            if inner and top.value is not None:
                top.value = _substitute(top.value, inner)
                if self.explain:
                    top.fact = Fact(None, tuple(each.fact for each in (top, *inner) if each.fact))


def _substitute(size: Size, bound: list[Unknown]) -> Size:
    values = {each.symbol: each.value for each in bound if each.value is not None}
    return values[size.symbol] if type(size) is Unknown else substitute(size, values)
