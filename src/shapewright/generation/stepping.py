"""Rewrites a program on a whole sequence into one that continues a sequence.

Each value keeps its shape, but its `length` positions are now the new ones, after `past` others.
Most ops need no change for that. Positions are counted from `past`, and the three ways of reading
earlier positions each get a state: attention its keys and values, padding on the left the cells
that it covers, and a scan its carries.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.dims import Size, Symbol, substitute
from shapewright.generation.axes import (
    LATEST,
    LOOKS_AHEAD,
    MIXES,
    NEEDS_THE_END,
    AxisTracker,
    NotStepwiseError,
    Track,
    operands_of,
    producer_of,
    with_operands,
)
from shapewright.generation.caches import Cache, Occupancy, paged, staged, unpaged
from shapewright.generation.pairs import allows_all, is_pairwise, step_pairs
from shapewright.ir import build
from shapewright.ir.composites import arguments, decompose_over_operands
from shapewright.ir.composites.attention import attention
from shapewright.ir.composites.convolution import conv
from shapewright.ir.composites.spatial import pairs_by_axis
from shapewright.ir.nodes import DType, Node, Op, Shape, post_order
from shapewright.ir.program import Program
from shapewright.ir.scans import Scan
from shapewright.ir.tensor import Tensor, arange, concat, full, scalar, where


class Stepped(NamedTuple):
    """A value at the new positions."""

    value: Tensor
    track: Track | None


class Stepper:
    """Holds the stepped form of each node of `program` that has been visited.

    With a `page`, attention's states are `Cache`s. Without, each call makes longer ones.
    """

    def __init__(self, program: Program, length: Symbol, past: Symbol, page: int = 0) -> None:
        self.follower = AxisTracker(length)
        self.tracks: dict[Node, Track | None] = {}
        """By stepped node."""
        self.unchanged: set[Node] = set()
        """The stepped nodes that are right for any run of positions."""
        self.updates: dict[Node, Node] = {}
        """The next value of each state, which is an input. The first call ignores its contents."""
        self.caches: dict[Node, Cache] = {}
        """By state."""
        self.occupancies = {0: Occupancy(past, Symbol(f"{past.name}_spare", 0))}
        """By window."""
        self.origins: dict[Node, Span] = {}
        self._page = page
        self._source_origins = program.origins
        self._length, self._past = length.expr, past.expr
        self._stepped: dict[Node, Node] = {}
        self._histories: dict[tuple[Node, Cache], Tensor] = {}
        self._carried: dict[Node, Node] = {}
        self._opened = functools.cache(_opened)  # All results of a composite use one state.
        self._state_count = 0

    def visit(self, root: Node, inherited: Span | None = None) -> Node:
        """The stepped form of `root`."""
        for node in post_order([root], self._unvisited_operands):
            if node in self._stepped:
                continue
            span = self._source_origins.get(node, inherited)
            try:
                self._stepped[node] = stepped = self._step(node, span)
            except NotStepwiseError as reason:
                raise refusal(str(reason), span) from None
            if span:
                self.origins.setdefault(stepped, span)
        return self._stepped[root]

    def _unvisited_operands(self, node: Node) -> Sequence[Node]:
        operands = () if node in self._stepped else operands_of(node)
        return [each for each in operands if not self._is_left_to_attention(node, each)]

    def _is_left_to_attention(self, node: Node, operand: Node) -> bool:
        is_attention = node.op is Op.COMPOSITE and node.attrs["name"] == "attention"
        return is_attention and is_pairwise(operand, self.follower.length)

    def _step(self, node: Node, span: Span | None) -> Node:
        producer = producer_of(node)
        given = [
            x if self._is_left_to_attention(node, x) else self._stepped[x]
            for x in operands_of(node)
        ]
        operands = [Stepped(Tensor(each), self.tracks.get(each)) for each in given]
        rule = _RULES.get(producer.attrs["name"] if producer.op is Op.COMPOSITE else producer.op)
        if result := rule and rule(self, node, operands):
            self.tracks[result.value.node] = result.track
            return result.value.node
        if rule is Stepper._attention and self._page and _is_cross_attention(operands):
            given[1:3] = self._as_if_cached(*(each.value for each in operands[1:3]))
        stepped = with_operands(node, given)
        try:
            self.tracks[stepped] = self.follower.follow(stepped, [each.track for each in operands])
        except NotStepwiseError:
            if producer.op is not Op.COMPOSITE:
                raise
            meaning = self._opened(producer)
            return self.visit(meaning if producer is node else build.rebuild(node, [meaning]), span)
        if self.tracks[stepped] and any(map(self._counts_positions, node.free)):
            raise NotStepwiseError(MIXES)
        self.unchanged.add(stepped)
        return stepped

    def _input(self, node: Node, _: Sequence[Stepped]) -> Stepped:
        axis = self.follower.axis_of(node)
        if axis is not None and node.shape[axis] != self._length:
            raise NotStepwiseError(f"an input has {node.shape[axis]} positions")
        return Stepped(Tensor(node), None if axis is None else Track(axis))

    def _size(self, node: Node, _: Sequence[Stepped]) -> Stepped | None:
        if not self.follower.counts(size := node.attrs["size"]):
            return None
        total = substitute(size, {self.follower.length: self._past + self._length})
        return Stepped(scalar(total, DType.I64), LATEST)

    def _iota(self, node: Node, _: Sequence[Stepped]) -> Stepped | None:
        return Stepped(self._positions(), Track(0)) if node.shape == (self._length,) else None

    def _shrink(self, node: Node, operands: Sequence[Stepped]) -> Stepped | None:
        """A row of a table for each position, or the last position."""
        (source, track), *offsets = operands
        starts = [offset.value.node for offset in offsets]
        if track is None and self._length in node.shape and not any(o.track for o in offsets):
            axis = node.shape.index(self._length)
            self.follower.axis_of(node)  # Refuses a second axis of positions.
            rows = self._positions() + offsets[axis].value.cast(DType.I64)
            starts[axis] = build.size(0)
            whole = (*node.shape[:axis], source.shape[axis], *node.shape[axis + 1 :])
            table = (
                source
                if whole == source.shape
                else Tensor(build.shrink(source.node, starts, whole))
            )
            return Stepped(table.moveaxis(axis, 0).gather(rows).moveaxis(0, axis), Track(axis))
        if track and self.follower.is_whole(source.node, track) and node.shape[track.axis] == 1:
            last = node.operands[1 + track.axis]
            if last is build.size(self._length + track.before - 1):
                starts[track.axis] = last
                return Stepped(Tensor(build.shrink(source.node, starts, node.shape)), LATEST)
        return None

    def _pad(self, node: Node, operands: Sequence[Stepped]) -> Stepped | None:
        ((x, track),) = operands
        if track is None or not self.follower.is_whole(x.node, track):
            return None
        amounts, value = dict(enumerate(node.attrs["pads"])), node.attrs["value"]
        before, after = amounts[track.axis]
        if not (isinstance(before, int) and isinstance(after, int)) or before == after == 0:
            return None
        x = x.pad(amounts | {track.axis: (0, after)}, value)
        track = track._replace(after=track.after + after)
        if not before:
            return Stepped(x, track)
        shape = (*x.shape[: track.axis], before, *x.shape[track.axis + 1 :])
        return self._after_recent(full(shape, value, x.dtype), x, track)

    def _concat(self, node: Node, operands: Sequence[Stepped]) -> Stepped | None:
        """Cells that are put before the sequence are like padding."""
        *firsts, (x, track) = operands
        if track is None or track.axis != node.attrs["axis"] or any(f.track for f in firsts):
            return None
        if not firsts or not self.follower.is_whole(x.node, track):
            return None
        return self._after_recent(concat([first.value for first in firsts], track.axis), x, track)

    def _after_recent(self, initial: Tensor, x: Tensor, track: Track) -> Stepped:
        """`x` after the cells that came just before it, which at first are `initial`."""
        count = initial.shape[track.axis]
        if not isinstance(count, int) or x.node.free:
            raise NotStepwiseError(MIXES)
        state = self._new_state(x.dtype, initial.shape)
        joined = concat([self._resumed(initial, state), x], track.axis)
        self.updates[state.node] = joined.slice(track.axis, self._length, count).node
        return Stepped(joined, track._replace(before=track.before + count))

    def _attention(self, node: Node, operands: Sequence[Stepped]) -> Stepped | None:
        if not self.follower.counts(operands[1].value.shape[2]):
            return None
        if any(each.track != Track(2) for each in operands[:3]) or node.free:
            raise NotStepwiseError(MIXES)
        if operands[0].value.shape[2] != self._length or operands[1].value.shape[2] != self._length:
            raise NotStepwiseError(MIXES)
        if not node.attrs["causal"]:
            raise NotStepwiseError(f"its attention is not causal, so {LOOKS_AHEAD}")
        if any(each.track is LATEST for each in operands):
            raise NotStepwiseError(MIXES)
        tensors, options = arguments(build.rebuild(node, [each.value.node for each in operands]))
        if (mask := tensors[4] if tensors[4:] else None) is not None and allows_all(mask.node):
            del tensors[4]
        return Stepped(self._attended(tensors, options), Track(2))

    def _attended(self, operands: Sequence[Tensor | None], options: dict[str, Any]) -> Tensor:
        q, k, v, *restrictions = operands
        assert q is not None and k is not None and v is not None
        k, v = self._cached(k, v, options["window"])
        keys, history = k.shape[2], functools.partial(self._history, window=options["window"])
        for number, each in enumerate(restrictions):
            if each is not None and is_pairwise(each.node, self.follower.length):
                length = self.follower.length
                restrictions[number] = step_pairs(each.node, length, keys, self._settled, history)
            elif each is not None and each.shape[-1:] == (self._length,):
                restrictions[number] = history(each, each.rank - 1)
        return attention(q, k, v, *restrictions, **options)

    def _as_if_cached(self, k: Tensor, v: Tensor) -> list[Node]:
        """Cross-attention's keys and values are made once and read often, as a cache's are."""
        laid_out = [unpaged(paged(k, self._page)).slice(2, 0, k.shape[2]).node, staged(v).node]
        self.tracks |= dict.fromkeys(laid_out)
        return laid_out

    def _settled(self, node: Node) -> Tensor:
        """The stepped form of a value that later positions must leave as it is."""
        stepped = self.visit(node)
        if self.tracks[stepped] is LATEST:
            raise NotStepwiseError(NEEDS_THE_END)
        return Tensor(stepped)

    def _cached(self, k: Tensor, v: Tensor, window: int) -> tuple[Tensor, Tensor]:
        return self._history(k, 2, window, in_pages=True), self._history(v, 2, window)

    def _history(self, x: Tensor, axis: int, window: int, in_pages: bool = False) -> Tensor:
        """`x` at every position so far, or at least at those in the window."""
        cache = Cache(axis, window, self._page, in_pages)
        if (x.node, cache) in self._histories:
            return self._histories[x.node, cache]
        if self._page:
            name = f"{self.occupancies[0].held.name}_{window}"
            own = Occupancy(Symbol(name, 0), Symbol(f"{name}_spare", 0))
            sizes = self.occupancies.setdefault(window, own)
            room = cache.room(sizes, x.shape[axis])
            state = self._new_state(x.dtype, cache.stored_shape(x.shape, room))
            self.caches[state.node] = cache
            update, whole = cache.appended(state, sizes.held.expr, x)
        else:
            state = self._new_state(x.dtype, (*x.shape[:axis], self._past, *x.shape[axis + 1 :]))
            update = whole = concat([state, x], axis)
        self.updates[state.node], self._histories[x.node, cache] = update.node, whole
        return whole

    def _counter(self, node: Node, _: Sequence[Stepped]) -> Stepped | None:
        if not self._counts_positions(node):
            return None
        return Stepped(self._position_at(Tensor(node)), None)

    def _index(self, node: Node, operands: Sequence[Stepped]) -> Stepped | None:
        """Within a scan over the positions: the current one's entry."""
        if not any(map(self._counts_positions, node.operands[1].free)):
            return None
        (source, track), position, *others = operands
        if track is None:
            entry = source.gather(position.value)
        elif node.operands[1].op is Op.STEP and source.shape[0] == self._length:
            entry = source[Tensor(node.operands[1])]
        else:
            raise NotStepwiseError(MIXES)
        return Stepped(entry[tuple(each.value for each in others)], None)

    def _carry(self, node: Node, operands: Sequence[Stepped]) -> Stepped | None:
        step = node.operands[1]
        if not self._counts_positions(step):
            return None
        if operands[0].track:
            raise NotStepwiseError(MIXES)
        state = self._new_state(node.dtype, node.shape)
        carry = build.carry(self._resumed(operands[0].value, state).node, step)
        self._carried[carry] = state.node
        return Stepped(Tensor(carry), None)

    def _scan(self, node: Node, operands: Sequence[Stepped]) -> Stepped | None:
        """A result of a scan over the positions. The last carries become the state."""
        (step, *_), index = operands_of(node), node.attrs["index"]
        if not self._counts_positions(step):
            return None
        if any(each.track for each in operands) or node.free:
            raise NotStepwiseError(MIXES)
        stepped = build.rebuild(node.operands[0], [step, *(x.value.node for x in operands[1:])])
        scan, results = Scan.of(stepped), build.results(stepped)
        lasts = zip(scan.updates, results[len(scan.emitted) :], strict=True)
        self.updates |= {self._carried[carry]: last for carry, last in lasts}
        return Stepped(Tensor(results[index]), Track(0) if index < len(scan.emitted) else LATEST)

    def _counts_positions(self, node: Node) -> bool:
        return node.op is Op.STEP and node.attrs["length"] == self._length

    def _positions(self) -> Tensor:
        return arange(self._length) + self._past

    def _position_at(self, step: Tensor) -> Tensor:
        """One of `_positions`, in a scan over them."""
        return step + self._past

    def _new_state(self, dtype: DType, shape: Shape) -> Tensor:
        self._state_count += 1
        return Tensor(build.input(f"state.{self._state_count}", dtype, shape))

    def _resumed(self, initial: Tensor, state: Tensor) -> Tensor:
        return where(scalar(self._past, DType.I64) < 1, initial, state)


_Rule = Callable[[Stepper, Node, Sequence[Stepped]], Stepped | None]

# By op, or by the name of a composite. A rule gives None for a node that is not its concern.
_RULES: dict[Op | str, _Rule] = {
    Op.INPUT: Stepper._input,
    Op.SIZE: Stepper._size,
    Op.IOTA: Stepper._iota,
    Op.SHRINK: Stepper._shrink,
    Op.PAD: Stepper._pad,
    Op.CONCAT: Stepper._concat,
    Op.STEP: Stepper._counter,
    Op.INDEX: Stepper._index,
    Op.CARRY: Stepper._carry,
    Op.SCAN: Stepper._scan,
    "attention": Stepper._attention,
}


def refusal(reason: str, span: Span | None = None) -> ShapewrightError:
    """The error for a network that can't continue a sequence."""
    message = f"this network cannot be decoded step by step: {reason}"
    return ShapewrightError("E_UNSUPPORTED", message, span=span)


def _is_cross_attention(operands: Sequence[Stepped]) -> bool:
    queries, keys, values, *_ = operands
    return bool(queries.track) and not (keys.track or values.track)


def _opened(node: Node) -> Node:
    """What a composite stands for. A convolution only sheds its padding, and so stays one call."""
    padding: tuple[Size, ...] = node.attrs.get("padding", ())
    if node.attrs["name"] != "conv" or not any(padding):
        return decompose_over_operands(node)
    (x, weight, *bias), options = arguments(node)
    assert x is not None and weight is not None
    options["padding"] = (0,) * len(padding)
    return conv(x.pad(pairs_by_axis(x, padding)), weight, *bias, **options).node
