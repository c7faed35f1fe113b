"""Checks that the versions of each storage form one chain."""

from __future__ import annotations

from collections.abc import Sequence

from shapewright.ir import build
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.format.verifier.placement import Placement
from shapewright.ir.nodes import Node, Op, post_order


def check_versions(nodes: Sequence[Node], placement: Placement) -> list[Node]:
    """Check the chains, and return the stores that make each buffer end as its last version.

    Such a store is needed only if a loop writes a buffer that no `after` outside it extends.
    """
    afters = [node for node in nodes if node.op is Op.AFTER]
    successors: dict[Node, Node] = {}
    for after in sorted(afters, key=lambda node: len(placement.path(node))):
        version, effect = after.operands
        if effect.op is Op.END:
            _check_after_loop(after, placement)
        elif placement.writers.get(version) is not effect:
            written = placement.accesses[effect][0].version
            message = "after must name the version that its store writes"
            raise _refusal(message, after, {written: "the store writes this version"})
        first = after if after.free else successors.setdefault(version, after)
        if first is not after and not placement.path(after):
            message = "two afters extend one version, so its history would fork"
            raise _refusal(message, after, {first: "the first one"})

    sequenced = set(post_order(afters))
    for writer in placement.writers.values():
        if writer not in sequenced:
            raise _refusal(f"this {writer.op.value} lies under no after, so it never runs", writer)

    restores = []
    for buffer in (node for node in nodes if node.op is Op.BUFFER):
        last = buffer
        while last in successors:
            last = successors[last]
        if last in placement.writers and not placement.path(last):
            restores.append(build.store(last, build.load(last)))
    return restores


def _check_after_loop(after: Node, placement: Placement) -> None:
    base, end = after.operands
    counter = end.operands[-1]
    touching = placement.accesses_in[counter].get(base.storage, ())
    writes = [each for each in touching if placement.writes(*each)]
    if not writes:
        raise _refusal("the loop never stores into this memory", after, {end: "the loop"})
    built_on_base = {base}
    for writer, place in writes:
        version = place.version
        while version not in built_on_base:
            if counter not in placement.path(version):
                raise _refusal(
                    "after must name the version that its loop starts from",
                    after,
                    {writer: "this store is in the loop", version: "and builds on this version"},
                )
            built_on_base.add(version)
            version = version.operands[0]


def _refusal(
    message: str, culprit: Node, related: dict[Node, str] | None = None
) -> InvalidProgramError:
    return InvalidProgramError("E_UIR_MEMORY", message, culprit, related=related)
