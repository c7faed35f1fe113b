"""Puts a failure into words."""

from __future__ import annotations

import re
from collections.abc import Sequence

from shapewright.diagnostics import Note, ShapewrightError, listed, ordinal
from shapewright.dims import Size, Symbol, as_symbol, bounds, congruence, substitute, symbols_of
from shapewright.operators import Shapes
from shapewright.plan.graph import Ref
from shapewright.plan.solving.explanation.attempts import Failure
from shapewright.plan.solving.explanation.chains import (
    chains_of,
    effect,
    notes_on,
    operands,
    variable_of,
)
from shapewright.plan.solving.network import Network, Statement
from shapewright.plan.solving.sites import origin_of
from shapewright.solver import Claim, Conflict


def worded(network: Network, failure: Failure) -> ShapewrightError:
    """The error, with a note on each line that had a part in it."""
    site, chains = failure.site, chains_of(network, failure)[:3]
    label = operands(network, site) if isinstance(site, Shapes) else None
    if failure.error:
        error = failure.error
        notes = [*error.notes]
        if error.code == "E_CONSTRAINT":
            noted = {note.span for note in notes if note.span}
            notes += [note for note in notes_on(network, chains, site) if note.span not in noted]
    else:
        conflict = failure.conflicts[0]
        message, notes = _message(network, conflict, chains)
        error = ShapewrightError(conflict.claim.code, message)
        if blamed := _blamed(conflict, chains):
            site, label = blamed.site, effect(network, [blamed])
        side = _demand(conflict.claim, chains)
        if side is not None and not origin_of(chains[side][0].site).span:
            del chains[side]  # The message has quoted that shape.
        notes += notes_on(network, chains, site)
    origin = origin_of(site)
    if label and not origin.span:
        notes.insert(0, Note(label))
    return error.replace(label=label, notes=tuple(notes)).at(origin.span, origin.node)


def _demand(claim: Claim, chains: Sequence[list[Claim]]) -> int | None:
    """Which side, if any, is simply what the user stated of the very tensor in question."""
    for side, claims in enumerate(chains[:2]):
        statement = claims[0].site if len(claims) == 1 else None
        if isinstance(statement, Statement) and statement.kind != "input":
            is_result = isinstance(claim.site, Shapes) and statement.ref.node == claim.site.node.id
            stated = (claim.left, claim.right)[side]
            is_plain = isinstance(stated, int) or stated is claims[0].left
            if claim.relation == "==" and is_result and is_plain:
                return side
    return None


def _blamed(conflict: Conflict, chains: Sequence[list[Claim]]) -> Claim | None:
    """The call that made a size, if the one at which it met a stated shape only passed it on."""
    claim, side = conflict.claim, _demand(conflict.claim, chains)
    if side is None:
        return None
    other, reasons = (claim.right, claim.left)[side], chains[1 - side]
    is_passed_on = as_symbol(other) or claim.concerns_rank
    return reasons[0] if is_passed_on and reasons and isinstance(reasons[0].site, Shapes) else None


def _message(
    network: Network, conflict: Conflict, chains: Sequence[list[Claim]]
) -> tuple[str, list[Note]]:
    claim = conflict.claim
    found, needed = conflict.left.value, conflict.right.value
    who, what = origin_of(claim.site).name, _in_users_names(network, claim)
    side = _demand(claim, chains)
    if side is not None:
        stated = chains[side][0]
        who, what = origin_of(stated.site).name, stated.what.partition(" of ")[0]
        found, needed = (needed, found) if side == 0 else (found, needed)
    need = f"{who} needs {what} to be {claim.demand}"
    if claim.relation == "==" and not conflict.others:
        if phrase := _excluding(network, needed, found):
            return f"{need}{phrase}, but it is {found}", []
        if phrase := _excluding(network, found, needed):
            return f"{need}{needed}, but it can only be {phrase}", []
    letters = _letters(network, found, needed)
    values = {unknown: Symbol(letter).expr for unknown, letter in letters.items()}
    message = f"{need}{substitute(needed, values)}, but it is {substitute(found, values)}"
    if not letters:
        return message, []
    names = listed(letters.values())
    others = ", given the other lines shown" if conflict.others else ""
    return message, [Note(f"that fails whatever {names} may be{others}")]


def _excluding(network: Network, unsolved: Size, value: Size) -> str | None:
    """What is known of a size that is not solved, which `value` contradicts."""
    if not isinstance(value, int) or not network.system.unknowns_in(unsolved):
        return None
    (modulus, residue), (low, high) = congruence(unsolved), bounds(unsolved)
    if value < low or value > high:
        return f"at least {low}" if value < low else f"at most {high}"
    if value % modulus != residue:
        return f"{residue} more than " * bool(residue) + f"a multiple of {modulus}"
    return None


def _letters(network: Network, *sizes: Size) -> dict[Symbol, str]:
    """Short names for the unknowns in some sizes."""
    symbols = {symbol for size in sizes for symbol in symbols_of(size)}
    unknowns = sorted(symbols & network.system.unknowns.keys(), key=lambda each: int(each.name[1:]))
    taken = {symbol.name for symbol in symbols}
    names = ["n", "m", "k", *(f"n{k}" for k in range(len(symbols)))]
    return dict(zip(unknowns, (name for name in names if name not in taken), strict=False))


def _in_users_names(network: Network, claim: Claim) -> str:
    """`axis 1 of b`, which names a port, as `axis 1 of skip`."""
    view = claim.site
    if not isinstance(view, Shapes):
        return claim.what

    def tensor(found: re.Match[str]) -> str:
        port = found[1]
        if port in view.node.inputs:
            place = ordinal(view.inputs.index(port) + 1) + " " if len(view.inputs) > 1 else ""
            return f"of {variable_of(network, view.node.inputs[port]) or f'its {place}input'}"
        result = "its result" if len(view.outputs) == 1 else port
        return f"of {network.graph.variables.get(Ref(view.node.id, port), result)}"

    return re.sub(rf"\bof ({'|'.join(view.slots)})(?=,|$)", tensor, claim.what)
