"""Follows the axis of positions through ops that treat every position alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shapewright.dims import Size, Symbol, divide_exactly, symbols_of
from shapewright.ir import build
from shapewright.ir.composites import decompose
from shapewright.ir.nodes import ELEMENTWISE, Node, Op, post_order
from shapewright.ir.passes import symbols_in

LOOKS_AHEAD = "a position reads later ones"
MIXES = "it mixes or rearranges positions"
NEEDS_THE_END = "each position depends on where the sequence ends"

VIEWS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SHRINK})


class NotStepwiseError(Exception):
    """Why a node can't be computed a few positions at a time."""


class Track(NamedTuple):
    """Where the positions lie in a value.

    A position may share `axis` with other indices, as in `[B * T, D]`, and `inner` entries of the
    axis then lie between neighbours. It is None if all entries of the axis are equal. Padding adds
    `before` and `after` cells to the positions.
    """

    axis: int
    inner: Size | None = 1
    before: int = 0
    after: int = 0

    def on(self, axis: int) -> Track:
        return self._replace(axis=axis)

    @property
    def margin(self) -> int:
        return self.before + self.after


LATEST = Track(-1)
"""A value with no positions that changes as the sequence grows, such as its last token."""

Tracks = Sequence[Track | None]
"""For each operand. None is a value that does not depend on the sequence."""


def producer_of(node: Node) -> Node:
    """The node that computes `node`. Each of several results is followed as an op of its own."""
    return node.operands[0] if node.op is Op.RESULT else node


def operands_of(node: Node) -> tuple[Node, ...]:
    """The operands of the node's producer."""
    return producer_of(node).operands


def with_operands(node: Node, operands: Sequence[Node]) -> Node:
    """The same result of the same op on other operands."""
    producer = build.rebuild(producer_of(node), operands)
    return build.rebuild(node, [producer]) if node.op is Op.RESULT else producer


class AxisTracker:
    """Finds tracks for the positions that the symbol `length` counts."""

    def __init__(self, length: Symbol) -> None:
        self.length = length
        self._composites: dict[tuple[Node, tuple[Track | None, ...]], Track | None] = {}

    def counts(self, size: Size) -> bool:
        """Whether `size` depends on the number of positions."""
        return self.length in symbols_of(size)

    def axis_of(self, node: Node) -> int | None:
        """The axis that grows with the sequence."""
        axes = [axis for axis, size in enumerate(node.shape) if self.counts(size)]
        if len(axes) > 1:
            raise NotStepwiseError("it pairs every position with every other")
        return axes[0] if axes else None

    def is_whole(self, node: Node, track: Track | None) -> bool:
        """Whether the positions and their padding have an axis to themselves."""
        if track is None or track is LATEST:
            return False
        return node.shape[track.axis] == self.length.expr + track.margin

    def follow(self, node: Node, tracks: Tracks) -> Track | None:
        """The track of a node that gives, on any run of positions, that run of its result."""
        axis, producer = self.axis_of(node), producer_of(node)
        moving = [track for track in tracks if track and track is not LATEST]
        if LATEST in tracks:
            if moving or axis is not None:
                raise NotStepwiseError(NEEDS_THE_END)
            return LATEST
        if not moving and self.length not in symbols_in([producer]):
            return None
        if producer.op is Op.COMPOSITE:
            return self._through_composite(node, tracks)
        if producer.op is Op.SCAN and moving:
            return self._through_scan(node, tracks, axis)
        if axis is None or not (moving or node.op is Op.EXPAND):
            raise NotStepwiseError(MIXES)
        if not moving:
            return Track(axis, 1 if node.shape[axis] == self.length.expr else None)
        return self._moved(node, tracks, _agreed(moving), axis)

    def _moved(self, node: Node, tracks: Tracks, track: Track, axis: int) -> Track:
        source, attrs = node.operands[0], node.attrs
        match node.op:
            case Op.RESHAPE:
                return self._reshaped(node, track, axis)
            case Op.WINDOW if attrs["axis"] == axis:
                reach = (attrs["size"] - 1) * attrs["dilation"]
                if attrs["stride"] > 1 or not self.is_whole(source, track):
                    raise NotStepwiseError(MIXES)
                return self._less(node, track, reach)
            case Op.SHRINK if node.shape[axis] != source.shape[axis]:
                offset = node.operands[1 + axis]
                if offset.op is not Op.CONST or not self.is_whole(source, track):
                    raise NotStepwiseError(MIXES)
                return self._less(node, track, offset.attrs["value"])
            case Op.FLIP if attrs["axis"] == axis:
                raise NotStepwiseError(LOOKS_AHEAD)
            case Op.GATHER if tracks[0] and (tracks[1] or track.axis == 0):
                raise NotStepwiseError(MIXES)
            case Op.PAD | Op.CONCAT if node.shape[axis] != source.shape[axis]:
                raise NotStepwiseError(MIXES)
        if node.op not in ELEMENTWISE and node.op not in _KEEP_THE_AXIS:
            raise NotStepwiseError(MIXES)
        return track.on(axis)

    def _less(self, node: Node, track: Track, dropped: Size) -> Track:
        """The track of a node whose first entry needs the first `dropped + 1` of its source."""
        margin = node.shape[track.axis] - self.length.expr
        if not isinstance(margin, int) or not isinstance(dropped, int):
            raise NotStepwiseError(MIXES)
        before = min(track.before - dropped, margin)
        if before < 0:
            raise NotStepwiseError(LOOKS_AHEAD if margin >= 0 else "it drops positions")
        return Track(track.axis, 1, before, margin - before)

    def _reshaped(self, node: Node, track: Track, axis: int) -> Track:
        stride = (track.inner or 1) * math.prod(node.operands[0].shape[track.axis + 1 :])
        inner = divide_exactly(stride, math.prod(node.shape[axis + 1 :]))
        run = inner and (self.length.expr + track.margin) * inner
        outer = run and divide_exactly(node.shape[axis], run)
        if outer is None or self.counts(outer):
            raise NotStepwiseError(MIXES)
        return track._replace(axis=axis, inner=inner)

    def _through_scan(self, node: Node, tracks: Tracks, axis: int | None) -> Track | None:
        """A result of a scan whose steps are not the positions."""
        emits = node.operands[0].attrs["emits"]
        emitted, pairs = tracks[1 : 1 + emits], tracks[1 + emits :]
        if pairs[::2] != pairs[1::2]:
            raise NotStepwiseError(MIXES)
        track = [*emitted, *pairs[::2]][node.attrs["index"]]
        return None if track is None or axis is None else track.on(axis)

    def _through_composite(self, node: Node, tracks: Tracks) -> Track | None:
        if node.attrs.get("name") == "take_along":  # It is written as one gather from all rows.
            track = _agreed([track for track in tracks if track])
            if track.axis == node.attrs["axis"] % len(node.shape):
                raise NotStepwiseError(MIXES)
            return track
        stand_ins = [
            build.input(f"operand{number}", operand.dtype, operand.shape)
            for number, operand in enumerate(operands_of(node))
        ]
        key = with_operands(node, stand_ins), tuple(tracks)
        if key not in self._composites:
            known = dict(zip(stand_ins, tracks, strict=True))
            meaning = decompose(producer_of(key[0]))
            root = build.rebuild(node, [meaning]) if node.op is Op.RESULT else meaning
            self._composites[key] = self._through_graph(root, known)
        return self._composites[key]

    def _through_graph(self, root: Node, given: Mapping[Node, Track | None]) -> Track | None:
        known = dict(given)
        for node in post_order([root], operands_of):
            if node not in known:
                known[node] = self.follow(node, [known[each] for each in operands_of(node)])
        return known[root]


# If the result still has the axis of positions, these ops have worked on other axes.
_KEEP_THE_AXIS = frozenset(
    {Op.PERMUTE, Op.EXPAND, Op.REDUCE, Op.STACK, Op.INDEX, Op.STAGE, Op.GATHER, Op.CARRY}
    | {Op.WINDOW, Op.SHRINK, Op.FLIP, Op.PAD, Op.CONCAT}
)


def _agreed(tracks: Sequence[Track]) -> Track:
    definite = [track for track in tracks if track.inner is not None] or tracks
    if len(set(definite)) > 1:
        raise NotStepwiseError(MIXES)
    return definite[0]
