"""Traces a failure back to the lines that caused it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

from shapewright.diagnostics import Note, counted, listed
from shapewright.operators import Shapes
from shapewright.plan.graph import Ref
from shapewright.plan.nodes import format_shape
from shapewright.plan.solving.explanation.attempts import Failure, place_of
from shapewright.plan.solving.network import Network, Statement
from shapewright.plan.solving.sites import Site, origin_of
from shapewright.solver import Claim, Fact, history

LINKS_SHOWN = 4  # For each side of a conflict.
OPERANDS_SHOWN = 6


def chain(network: Network, facts: Iterable[Fact]) -> list[Claim]:
    """The claims that made a size what it is, the nearest first, less those that passed it on."""
    stated = [(fact.claim, fact.premises) for fact in history(facts) if fact.claim]
    values = [network.system.resolve(claim.left) for claim, _ in stated]
    return [
        claim
        for k, (claim, premises) in enumerate(stated)
        if not (
            premises and isinstance(claim.site, Shapes) and values[k + 1 : k + 2] == [values[k]]
        )
    ]


def chains_of(network: Network, failure: Failure) -> list[list[Claim]]:
    """A chain for each side of the first conflict, then those of whatever else is involved."""
    if failure.error:
        return [chain(network, failure.facts)]
    groups = ((each.left.facts, each.right.facts, each.others) for each in failure.conflicts)
    return [chain(network, facts) for group in groups for facts in group]


def suspects(network: Network, failure: Failure) -> tuple[list[Claim], set[Hashable]]:
    """The claims behind a failure, and the places that both its sides rest on.

    Those places are the least likely to be to blame, so their claims come last.
    """
    chains = chains_of(network, failure)
    places = [{place_of(claim.site) for claim in each} for each in chains[:2]]
    shared = places[0] & places[1] if len(places) > 1 else set()
    claims = [claim for each in chains for claim in each]
    return sorted(claims, key=lambda claim: place_of(claim.site) in shared), shared


def notes_on(network: Network, chains: Sequence[list[Claim]], shown: Site) -> Iterator[Note]:
    """What each line in the chains did, but for the line that is `shown` already."""
    seen = {_line_of(shown)}
    for claims in chains:
        lines: dict[object, list[Claim]] = {}
        for claim in claims:
            if (line := _line_of(claim.site)) not in seen:
                lines.setdefault(line, []).append(claim)
        seen.update(lines)
        links = list(lines.values())
        if len(links) > LINKS_SHOWN + 1:
            yield Note(f"{counted(len(links) - LINKS_SHOWN, 'more line')} led to this")
            links = [*links[: LINKS_SHOWN - 1], links[-1]]
        yield from (_note(network, link) for link in links)


def variable_of(network: Network, ref: Ref) -> str | None:
    return network.graph.variables.get(ref, None if ref.node else ref.port)


def operands(network: Network, view: Shapes) -> str:
    """Such as `h is [B, 8] and skip is [B, 6]`."""
    refs = list(view.node.inputs.values())[:OPERANDS_SHOWN]
    names, shapes = [variable_of(network, ref) for ref in refs], _shapes(network, refs)
    if None in names:
        return f"is given {listed(shapes)}"
    return listed(dict.fromkeys(map("{} is {}".format, names, shapes)))


def effect(network: Network, claims: Sequence[Claim]) -> str:
    """What a call did to the sizes that its claims are about."""
    view, what = claims[0].site, claims[0].what
    if what in view.call.given and all(claim.what == what for claim in claims):
        return f"{what} is {network.system.resolve(claims[0].right)}"
    sides = (view.node.inputs.values(), [Ref(view.node.id, port) for port in view.outputs])
    return " -> ".join(", ".join(_shapes(network, side)) for side in sides)


def _shapes(network: Network, refs: Iterable[Ref]) -> list[str]:
    return [format_shape(network.stated(ref) or ["..."]) for ref in refs]


def _note(network: Network, claims: Sequence[Claim]) -> Note:
    site, (name, _, span) = claims[0].site, origin_of(claims[0].site)
    if isinstance(site, Shapes):
        return Note(("" if span else f"{name}: ") + effect(network, claims), span)
    if isinstance(site, Statement):
        return Note(name if span else f"this follows from {name}", span)
    return Note(f"{name} is {network.system.resolve(claims[0].left)}", span)


def _line_of(site: Site) -> object:
    span = origin_of(site).span
    return (span.source.name, span.start, span.end) if span else id(site)
