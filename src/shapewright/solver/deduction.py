"""Draws conclusions from undecided conditions taken together. It proves; it never guesses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from shapewright.dims import Expr, Size, Symbol, bounds, substitute, symbols_of
from shapewright.solver.equations import eliminate, implied
from shapewright.solver.facts import Claim, Condition, Unknown
from shapewright.solver.ranges import tighten
from shapewright.solver.requirements import UnsatisfiableError, analyse
from shapewright.solver.search import Solutions, search
from shapewright.solver.system import System, Task

# With few enough solutions to list, what they agree on is known even though the rest is not.
LISTED_SOLUTIONS = 8


def deduce(system: System) -> None:
    """Bind every unknown that has only one possible value, and refute what has none."""
    system.propagate()
    while system.changed:
        tasks, system.changed = system.changed, []
        seen: set[Task] = set()
        for task in tasks:
            if task.waiting and task not in seen and isinstance(task.work, Condition):
                group = _connected(system, system.unknowns_in(task.work.size))
                seen.update(group)
                _decide(system, group)
                system.propagate()


def next_value(system: System, size: Size, start: int, direction: int) -> int | None:
    """The first constant that `size` could be, going up (1) or down (-1) from `start`.

    None if there is none, or if the search for one gave up.
    """
    size = system.resolve(size)
    if _has_parameters(system, size):
        return None
    conditions = _instances(system, _conditions(_connected(system, system.unknowns_in(size))))
    distance = (size - start) * direction

    def within(most: float) -> int | None:
        for found in search([*conditions, Condition(distance, 0, most)], 1).found:
            return bounds(substitute(distance, found))[0]
        return None

    least, best = 0, within(math.inf)
    while best is not None and least < best:
        middle = (least + best) // 2
        nearer = within(middle)
        least, best = (middle + 1, best) if nearer is None else (least, nearer)
    return None if best is None else start + best * direction


def _connected(system: System, unknowns: list[Unknown]) -> list[Task]:
    """The undecided conditions that share unknowns with these, directly or not."""
    tasks: dict[Task, None] = {}
    reached = {unknown.index for unknown in unknowns}
    for unknown in unknowns:
        for task in unknown.watchers:
            if task.waiting and task not in tasks and isinstance(task.work, Condition):
                tasks[task] = None
                fresh = [u for u in system.unknowns_in(task.work.size) if u.index not in reached]
                reached.update(each.index for each in fresh)
                unknowns += fresh
    return list(tasks)


def _conditions(tasks: Iterable[Task]) -> list[Condition]:
    distinct = {task.work[:3]: task.work for task in tasks if isinstance(task.work, Condition)}
    return list(distinct.values())


def _decide(system: System, group: list[Task]) -> None:
    conditions = _conditions(group)
    before = system.bindings, len(system.conflicts)
    for derived in eliminate([each for each in conditions if each.is_equation]):
        system.check(derived, keep=False)
        if (system.bindings, len(system.conflicts)) != before:
            break
    else:
        instances = _instances(system, conditions)
        solutions = search(instances, LISTED_SOLUTIONS)
        if solutions.complete and not solutions.found:
            _refute(system, conditions)
        else:
            for symbol, value in _forced(instances, solutions).items():
                system.bind(system.unknowns[symbol], value, _claims(conditions))
    if len(system.conflicts) > before[1]:
        for task in group:
            task.waiting = False


def _forced(conditions: Sequence[Condition], solutions: Solutions) -> dict[Symbol, int]:
    if solutions.complete:
        first, *others = solutions.found
        return {s: value for s, value in first.items() if all(o[s] == value for o in others)}
    ranges = tighten([*conditions, *implied(conditions)], {}) or {}
    return {symbol: low for symbol, (low, high) in ranges.items() if low == high}


def _refute(system: System, conditions: list[Condition]) -> None:
    # Where parameters are involved, only solutions that are constants have been ruled out.
    culprits = [each for each in conditions if not _has_parameters(system, each.size)]
    if search(culprits, 1) == ([], True):
        if system.explain and len(culprits) <= 16:
            for each in list(culprits):
                fewer = [other for other in culprits if other is not each]
                culprits = fewer if search(fewer, 1) == ([], True) else culprits
        system.refute(_claims(culprits))


def _claims(conditions: Sequence[Condition]) -> list[Claim]:
    """The claims behind some conditions, those of equations first."""
    ordered = sorted(conditions, key=lambda each: not each.is_equation)
    return [claim for each in ordered for claim in each.claims]


def _has_parameters(system: System, size: Size) -> bool:
    return not symbols_of(size) <= system.unknowns.keys()


def _binds_at_any_size(system: System, condition: Condition) -> bool:
    """Whether a condition with parameters restricts the unknowns, rather than the parameters.

    An equation does, and so does a ratio such as `stride*H >= 2*H`. `kernel <= H` does not.
    """
    size = condition.size
    if isinstance(size, int) or not _has_parameters(system, size):
        return False
    terms = (Expr({monomial: 1}, 0) for monomial in size.terms)
    solved = {system.is_solved(term) for term in terms if _has_parameters(system, term)}
    return condition.is_equation or len(solved) == 2


def _instances(system: System, conditions: Sequence[Condition]) -> list[Condition]:
    """Conditions on unknowns alone: those with parameters are taken at a few values of them."""
    plain = [each for each in conditions if not _has_parameters(system, each.size)]
    mixed = [each for each in conditions if _binds_at_any_size(system, each)]
    if not mixed:
        return plain
    parameters = {symbol for each in mixed for symbol in symbols_of(each.size)}
    try:
        points = analyse(system.assumptions, sorted(parameters - system.unknowns.keys())).samples
    except UnsatisfiableError:
        return plain
    return plain + [
        each._replace(size=substitute(each.size, point)) for point in points for each in mixed
    ]
