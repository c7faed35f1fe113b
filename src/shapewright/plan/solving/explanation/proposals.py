"""The layers that are commonly missing from a network. Nothing here is proved to fit."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from shapewright.dims import Size, substitute, symbols_of
from shapewright.operators import Shapes
from shapewright.operators.rules import RANK_SUFFIXES, per_axis
from shapewright.plan.graph import Node, Ref, Stated
from shapewright.plan.solving.explanation.chains import variable_of
from shapewright.plan.solving.explanation.changes import Change, Layer, through
from shapewright.plan.solving.explanation.edits import as_written, written_call
from shapewright.plan.solving.explanation.layouts import Channels, layout_at, layout_of
from shapewright.plan.solving.network import Network

DISAGREEMENTS_TRIED = 4
LARGEST_STRIDE = 32
LONGEST_QUOTE = 60
# Stands for a size that varies while two extents are compared: the usual strides divide it.
_DIVISIBLE = 2**8 * 3**2 * 5


def other_rank(network: Network, view: Shapes) -> Iterator[Change]:
    """The operator's sibling for the rank that it is given: `conv1d` for `conv`."""
    alias, shape = view.call.operator.alias, _shapes(network, view)[0]
    sibling = re.sub(r"[13]d$", "", alias) + RANK_SUFFIXES.get(len(shape), "?")
    if sibling != alias and sibling in network.registry:
        advice = f"at rank {len(shape)}, write {sibling} in place of {alias}{{where}}"
        yield Change(view.node, advice, alias=sibling)


def reductions(network: Network, site: Shapes) -> Iterator[Change]:
    """Ways down to one vector for each sample.

    They go before the first layer that acts on the last axis alone, or else after the site.
    """
    for node in _last_axis_layers(network, site):
        ((port, ref),) = node.inputs.items()
        for layer, advice in _reducing_layers(network, ref):
            place = f"before {node.call.operator.alias}{{where}}"
            yield Change(node, advice.format(place), {port: [layer]})
    result = Ref(site.node.id, site.outputs[0])
    if len(site.outputs) == 1 and any(
        each.ref == result for each in network.graph.outputs.values()
    ):
        for layer, advice in _reducing_layers(network, result, _shapes(network, site)[0]):
            place = f"after {site.call.operator.alias}{{where}}"
            yield Change(site.node, advice.format(place), after=[layer])


def image_reductions(network: Network, site: Shapes) -> Iterator[Change]:
    """The same, for a layer that acts on the last axis and was given the width of an image."""
    ref = next(iter(site.node.inputs.values()))
    if len(network.stated(ref) or ()) == 4 and layout_of(network, ref) is Channels.FIRST:
        yield from (change for change in reductions(network, site) if change.before)


def _last_axis_layers(network: Network, site: Shapes) -> list[Node]:
    """Those that lead to the site since the last layer of fixed rank, the earliest first."""
    found = []
    view: Shapes | None = site
    while view is not None and len(view.node.inputs) == 1:
        pattern = view.call.operator.inputs[0].pattern
        if view is not site and (pattern is None or pattern.tail is None):
            break
        if pattern and pattern.tail:
            found.append(view.node)
        view = network.views.get(next(iter(view.node.inputs.values())).node or "")
    return found[::-1][:2]


def _reducing_layers(
    network: Network, ref: Ref, shape: Stated | None = None
) -> list[tuple[Layer, str]]:
    """Each with its advice, the likeliest first."""
    rank, layout = len(shape or network.stated(ref) or ()), layout_of(network, ref)
    flat, pooled = (
        (Layer(alias), f"put {alias}() {{}}")
        for alias in ("flatten", f"global_avg_pool{RANK_SUFFIXES.get(rank, '')}")
    )
    advice = 'pool the sequence with pool_tokens() {}; pool_tokens("last") takes its last position'
    tokens = Layer("pool_tokens"), advice
    if rank != 3 or layout is Channels.FIRST:
        return [flat, pooled]
    return [tokens, flat] if layout is Channels.LAST else [flat, tokens, pooled]


def transpositions(network: Network, site: Shapes, *, is_likely: bool) -> Iterator[Change]:
    """The channels moved from one end to the other, at the site or at a layer that leads to it.

    Unless that `is_likely` for other reasons, only where two layers disagree about the channels.
    """
    behind = _ancestors(network, Ref(site.node.id, site.outputs[0]))
    views = [view for name, view in network.views.items() if name in behind]
    disagreeing = [view for view in views if _disagrees(network, view)][-DISAGREEMENTS_TRIED:]
    for view in dict.fromkeys([*reversed(disagreeing), *[site] * is_likely]):
        wanted, operands = layout_at(view, view.inputs[0]), list(view.node.inputs.items())
        for port, ref in operands[:1] if wanted else reversed(operands):
            yield from _transposed(network, view, port, ref)


def _disagrees(network: Network, view: Shapes) -> bool:
    port, ref = next(iter(view.node.inputs.items()))
    return {layout_at(view, port), layout_of(network, ref)} == set(Channels)


def _transposed(network: Network, view: Shapes, port: str, ref: Ref) -> Iterator[Change]:
    """One operand of a node, and then that tensor for all the nodes that read it."""
    rank = len(network.stated(ref) or ())
    wanted, found = layout_at(view, port), layout_of(network, ref)
    if rank < 3 or (wanted and found is wanted):
        return
    to_front = wanted is Channels.FIRST or (wanted is None and found is not Channels.FIRST)
    order = (rank - 1, *range(1, rank - 1)) if to_front else (*range(2, rank), 1)
    layer = Layer("transpose", (1, 2)) if rank == 3 else Layer("permute", order)
    alias = view.call.operator.alias
    takes = f"takes channels {wanted.name.lower()}" if wanted else ""
    reason = takes and f", as {alias} {takes}"
    advice = f"put {layer.text()} before {alias}{{where}}{takes and f', which {takes}'}"
    if len(view.inputs) > 1:
        advice = f"write {layer.text(_quoted(network, view, port))}{{where}}{reason}"
    yield Change(view.node, advice, {port: [layer]})
    readers = sum(ref in node.inputs.values() for node in network.graph.nodes)
    if readers > 1 and (maker := network.views.get(ref.node or "")) and len(maker.outputs) == 1:
        advice = f"put {layer.text()} after {maker.call.operator.alias}{{where}}{reason}"
        yield Change(maker.node, advice, after=[layer])


def broadcasts(network: Network, view: Shapes) -> Iterator[Change]:
    """The operand of an elementwise operation, with the axes that it lacks."""
    operator = view.call.operator
    if not operator.broadcasts or len(view.inputs) != 2:
        return
    (small, port), (large, other) = sorted(
        zip(_shapes(network, view), view.inputs, strict=True), key=lambda each: len(each[0])
    )
    if not 0 < len(small) < len(large):
        return
    layout = layout_of(network, view.node.inputs[other])
    is_last = layout is Channels.LAST or (layout is None and len(large) == 3)
    places = list(combinations(range(1, len(large)), len(small) - 1))
    for axes in reversed(places) if is_last else places:
        if all(size in (None, 1, large[k]) for k, size in zip(axes, small[1:], strict=True)):
            layers = [Layer("unsqueeze", (k,)) for k in range(1, len(large)) if k not in axes]
            text = through(layers, _quoted(network, view, port))
            advice = f"{operator.alias} broadcasts only at equal ranks; write {text}{{where}}"
            yield Change(view.node, advice, {port: layers})


def projections(network: Network, view: Shapes) -> Iterator[Change]:
    """The shorter branch of a residual sum, brought to the shape of the longer."""
    if view.call.operator.alias not in ("add", "sub") or len(view.inputs) != 2:
        return
    branches = zip(_branches(network, view), view.inputs, _shapes(network, view), strict=True)
    (short, port, skip), (long, _, main) = sorted(branches, key=lambda each: len(each[0]))
    if len(short) == len(long) or len(skip) != len(main) or not skip or None in (*skip, *main):
        return
    layouts = [layout_of(network, each) for each in view.node.inputs.values()]
    if len(skip) < 4 and skip[:-1] == main[:-1] and Channels.FIRST not in layouts:
        layers, how = [Layer("linear", main[-1:])], "a linear layer"
    elif len(skip) == 4 and (factor := _strides(main[2:], skip[2:])) and min(factor) > 1:
        layers, how = [Layer("upsample", factor[:1])], "upsampling"
        if skip[1] != main[1]:
            layers.append(Layer("conv", main[1:2], {"kernel_size": 1}))
            how += " and a 1x1 convolution"
    elif len(skip) in RANK_SUFFIXES and (strides := _strides(skip[2:], main[2:])):
        keywords: dict[str, object] = {"kernel_size": 1}
        keywords |= {"stride": as_written(strides)} if max(strides) > 1 else {}
        layers = [Layer(f"conv{RANK_SUFFIXES[len(skip)]}", main[1:2], keywords)]
        how = f"a {'x'.join('1' * max(len(strides), 2))} convolution"
    else:
        return
    text = through(layers, _quoted(network, view, port))
    yield Change(view.node, f"project the skip{{where}} with {how}: {text}", {port: layers})


def is_strided(network: Network, view: Shapes) -> bool:
    """Whether a layer between a fork and this join changes the resolution on purpose."""
    calls = (network.views[node].call for branch in _branches(network, view) for node in branch)
    steps = (call.args.get(name, 1) for call in calls for name in ("stride", "scale_factor"))
    return any(set(per_axis(step)) != {1} for step in steps)


def _branches(network: Network, view: Shapes) -> list[set[str]]:
    """For each input of a node, the nodes that lead to that one alone and may change a shape."""
    ancestors = [_ancestors(network, ref) for ref in view.node.inputs.values()]
    neutral = {node.id for node in network.graph.nodes if node.call.operator.keeps_any_shape}
    return [each - set.intersection(*ancestors) - neutral for each in ancestors]


def _ancestors(network: Network, ref: Ref) -> set[str]:
    """The nodes that lead to a tensor."""
    found = {ref.node}
    for node in reversed(network.graph.nodes):
        if node.id in found:
            found.update(each.node for each in node.inputs.values())
    return set(filter(None, found))


def _strides(before: Sequence[Size | None], after: Sequence[Size | None]) -> tuple[int, ...]:
    """The least steps with which a window of one cell makes `after` of `before`, if any do."""
    strides = []
    for pair in zip(before, after, strict=True):
        sizes = [size or 0 for size in pair]
        old, new = (substitute(size, dict.fromkeys(symbols_of(size), _DIVISIBLE)) for size in sizes)
        fitting = [step for step in range(1, LARGEST_STRIDE + 1) if (old - 1) // step + 1 == new]
        strides += fitting[:1]
    return tuple(strides) if len(strides) == len(before) else ()


def _shapes(network: Network, view: Shapes) -> list[Stated]:
    return [network.stated(ref) or () for ref in view.node.inputs.values()]


def _quoted(network: Network, view: Shapes, port: str) -> str:
    """An operand as the user wrote it, if that is short."""
    written, place = written_call(view.node), view.inputs.index(port)
    if written and place < len(written.tensors):
        text = written.span_of(written.tensors[place]).text
        if len(text) <= LONGEST_QUOTE and "\n" not in text:
            return text
    return variable_of(network, view.node.inputs[port]) or "..."
