"""Chooses the failures to report, so that each mistake is told once, with its fix."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from shapewright.diagnostics import Note, ShapewrightError
from shapewright.plan.solving.explanation.ambiguity import ambiguities
from shapewright.plan.solving.explanation.attempts import Attempt, Variants, place_of
from shapewright.plan.solving.explanation.chains import suspects
from shapewright.plan.solving.explanation.conflicts import worded
from shapewright.plan.solving.explanation.dtypes import wrong_dtypes
from shapewright.plan.solving.explanation.repairs import Repairer, batch_left_out

MOST_REPORTED = 50
_SHAPE_CODES = ("E_CONSTRAINT", "E_RESHAPE")


def explain(variants: Variants, *, only_conflicts: bool) -> list[ShapewrightError]:
    """The faults of arguments, then of dtypes, then of shapes.

    A size that is left open may be due to any other fault, so it is reported only on its own.
    """
    original = variants.original
    failures = list(_failures(variants))
    errors = [error for error in failures if error.code not in _SHAPE_CODES]
    errors += [*original.network.faults, *wrong_dtypes(variants)]
    errors += [error for error in failures if error.code in _SHAPE_CODES]
    if errors or only_conflicts:
        return errors
    errors = list(ambiguities(variants))
    repair = batch_left_out(variants, original, None, errors[0].line) if errors else None
    if repair and not repair.after.is_ambiguous:
        return [errors[0].replace(fix=repair.fix, edits=tuple(repair.edits))]
    return errors or [
        ShapewrightError("E_INTERNAL", "the network has no plan, but no reason was found")
    ]


def _failures(variants: Variants) -> Iterator[ShapewrightError]:
    """Each repair is kept for the next failure, so what follows from one mistake goes with it."""
    original = current = variants.original
    unrepaired: set[Hashable] = set()
    reported = 0
    for place, failure in original.failures.items():
        if place not in current.failures or reported == MOST_REPORTED:
            continue
        if failure.code not in _SHAPE_CODES:
            reported += 1
            yield worded(original.network, failure)
            continue
        claims, shared = suspects(original.network, failure)
        causes = {place_of(claim.site) for claim in claims if place_of(claim.site) not in shared}
        causes = {each for each in causes if each in original.network.views} | {place}
        if causes.isdisjoint(unrepaired):
            error, after = _repaired(worded(original.network, failure), variants, current, place)
            current = after or current
            unrepaired |= set() if after else causes
            reported += 1
            yield error


def _repaired(
    error: ShapewrightError, variants: Variants, attempt: Attempt, place: Hashable
) -> tuple[ShapewrightError, Attempt | None]:
    repair = Repairer(variants, attempt, place, error.line).best()
    if repair is None:
        return error, None
    notes = error.notes
    failure = attempt.failures[place]
    if error.fix and not (failure.conflicts or failure.concerns_symbols or repair.edits):
        notes = (*notes, Note(error.fix))
    return error.replace(fix=repair.fix, edits=tuple(repair.edits), notes=notes), repair.after
