"""Proves from the form of their offsets that parallel iterations keep apart, and that tiles fit."""

from __future__ import annotations

from collections.abc import Hashable

from shapewright.ir.accesses import Access, length_of
from shapewright.ir.build.memory import TILE
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.format.verifier.placement import Placement
from shapewright.ir.intervals import interval
from shapewright.ir.nodes import Node, Op, post_order


class _RaceError(Exception):
    """Why one access breaks its loop's rule."""


def check_races(placement: Placement) -> None:
    """Check each mma, and each access to memory that a parallel loop writes."""
    for statement, places in placement.accesses.items():
        if statement.op is Op.MMA:
            for name, place, alignment in zip("CAB", places, (8, 32, 32), strict=True):
                _check_tile(statement, name, place, alignment)
    for counter, by_storage in placement.accesses_in.items():
        axis = counter.attrs["axis"]
        if axis in ("loop", "upcast"):
            continue
        for storage, touching in by_storage.items():
            is_exempt = storage in placement.private and axis not in ("local", "warp")
            if not is_exempt and any(placement.writes(*each) for each in touching):
                _check_storage(counter, touching, placement)


def slice_size(counter: Node, place: Access) -> int | None:
    """The S for which an access obeys the slice rule, if it does."""
    try:
        return _slice_size(counter, place)
    except _RaceError:
        return None


def _check_storage(
    counter: Node, touching: list[tuple[Node, Access]], placement: Placement
) -> None:
    axis = counter.attrs["axis"]
    patterns: dict[Hashable, Node] = {}
    for statement, place in touching:
        related = {counter: f"the {axis} loop"}
        try:
            if axis in ("thread", "device"):
                pattern: Hashable = _slice_size(counter, place)
                difference = "its slices differ in size from those of another access"
            else:
                _check_digits(counter, place, placement)
                pattern = frozenset(place.terms().items()), place.length, place.stride
                difference = "its offset terms or length differ from those of another access"
            patterns.setdefault(pattern, statement)
            if len(patterns) > 1:
                related[next(iter(patterns.values()))] = "the other access"
                raise _RaceError(difference)
        except _RaceError as reason:
            message = f"two iterations may meet at this {statement.op.value}: {reason}"
            raise InvalidProgramError("E_UIR_RACE", message, statement, related=related) from None


def _positive_literal(node: Node) -> int | None:
    return node.attrs["value"] if node.op is Op.CONST and node.attrs["value"] > 0 else None


def _scaled(term: Node) -> tuple[Node, int]:
    """`term` as a node times a positive literal, which may be 1."""
    if term.op is Op.MUL:
        for base, factor in (term.operands, term.operands[::-1]):
            if coefficient := _positive_literal(factor):
                return base, coefficient
    return term, 1


def _slice_size(counter: Node, place: Access) -> int:
    terms = place.terms()
    involved = [term for term in terms if counter in term.free]
    if len(involved) != 1 or terms.pop(involved[0]) != 1:
        raise _RaceError("exactly one term of its offset must involve the range")
    base, size = _scaled(involved[0])
    if base is not counter:
        raise _RaceError("the range must appear bare, or times a positive literal")
    low, high = (sum(interval(term)[end] * terms[term] for term in terms) for end in (0, 1))
    if low < 0 or high + place.length > size:
        raise _RaceError(
            f"each owns a slice of {size}, but this touches {low} to {high + place.length - 1}"
        )
    needed = (interval(counter)[1] + 1) * size
    if counter.attrs["axis"] == "device" and needed > length_of(place.storage):
        raise _RaceError(f"the shards need {needed} elements, of {length_of(place.storage)}")
    return size


def _check_digits(counter: Node, place: Access, placement: Placement) -> None:
    def is_inside(node: Node) -> bool:
        return counter in placement.loops.get(node, ())

    digits = [(place.stride, TILE - 1), (1, TILE - 1)] if place.stride else [(1, place.length - 1)]
    forms: set[tuple[Op, int]] = set()
    for term, times in place.terms().items():
        if not any(map(is_inside, term.free)):
            continue
        base, coefficient = _scaled(term)
        source, form = base, (Op.DIV, 1)
        if base.op in (Op.DIV, Op.MOD) and (divisor := _positive_literal(base.operands[1])):
            source, form = base.operands[0], (base.op, divisor)
        if is_inside(source):
            digit = coefficient, interval(base)[1]
        elif counter in term.free:
            raise _RaceError("a term with the range must be it, or its div or mod, times a literal")
        else:
            low, high = interval(term)
            digit = 1, high - low
        digits += [digit] * min(times, 2)  # Two equal digits overlap already.
        if source is counter:
            forms.add(form)
    reach = 0
    for coefficient, largest in sorted(digits):
        if largest and coefficient <= reach:
            raise _RaceError(
                f"one digit steps by {coefficient}, but the smaller ones reach {reach}"
            )
        reach += coefficient * largest
    most = interval(counter)[1]
    is_recoverable = (Op.DIV, 1) in forms or any(
        op is Op.MOD and (divisor > most or (Op.DIV, divisor) in forms) for op, divisor in forms
    )
    if most and not is_recoverable:
        raise _RaceError("its offset does not tell which iteration it is")


def _check_tile(mma: Node, name: str, place: Access, alignment: int) -> None:
    start, size = sum(interval(offset)[1] for offset in place.offsets), length_of(place.storage)
    if start + place.length > size:
        raise InvalidProgramError(
            "E_UIR_BOUNDS",
            f"tile {name} may start at {start} and spans {place.length}, which exceeds the size"
            f" {size}",
            mma,
            unproved=place.offsets[0] if place.offsets else None,
        )
    multiples: set[Node] = set()
    arithmetic = (Op.ADD, Op.MUL)
    for node in post_order(place.offsets, lambda n: n.operands if n.op in arithmetic else ()):
        parts = [operand in multiples for operand in node.operands]
        if (
            (node.op is Op.CONST and node.attrs["value"] % alignment == 0)
            or (node.op is Op.ADD and all(parts))
            or (node.op is Op.MUL and any(parts))
        ):
            multiples.add(node)
    if not multiples.issuperset(place.offsets):
        message = f"each term of tile {name}'s offset must be a multiple of {alignment} by its form"
        raise InvalidProgramError("E_UIR_BOUNDS", message, mma)
