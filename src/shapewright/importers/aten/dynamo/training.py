"""The forward and the backward pass as one program, which pauses between them.

The compiler then lays out and fuses what the backward pass needs, as it does for a `Trainer`, and
those values never leave the call's frame. Autograd saves only the inputs, and a ticket for the
frame. Where the frame is gone, as in a second backward pass, the forward pass runs again.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._functorch.partitioners import has_recomputable_ops
from torch._guards import TracingContext

from shapewright.importers.aten.coverage import calls_in
from shapewright.importers.aten.dynamo.cuts import Cut, Rebuilt, ancestors, cut_out
from shapewright.importers.aten.dynamo.pieces import Piece, Prepared
from shapewright.importers.aten.translation import traced
from shapewright.runtime.frames import Frame

JOINED = "shapewright"
"""In the `meta` of each graph from `joined`: what to call when AOTAutograd asks to compile it."""


def can_join(joint: fx.GraphModule) -> bool:
    """Checkpointing asks that less be kept, and PyTorch's partitioner sees to that."""
    inputs = joint.graph.find_nodes(op="placeholder")
    is_plain = all(
        node.name.startswith(("primals", "tangents"))
        and isinstance(traced(node), torch.Tensor | torch.SymInt | int)
        for node in inputs
    )
    return is_plain and not has_recomputable_ops(joint)


def joined(
    joint: fx.GraphModule, output_count: int, numerics: str
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The graphs of the two passes, which only call the program."""
    inputs, nodes = joint.graph.find_nodes(op="placeholder"), list(calls_in(joint.graph))
    primals = [node for node in inputs if node.name.startswith("primals")]
    tangents = inputs[len(primals) :]
    results: Any = joint.graph.output_node().args[0]
    outputs, gradients = results[:output_count], results[output_count:]

    forward = ancestors(_nodes_among(outputs), set(nodes))
    run = [node for node in nodes if node in forward]
    early = cut_out(run, _nodes_among(outputs))._replace(inputs=primals, nodes=run)
    backward = ancestors(_nodes_among(gradients), set(nodes) - forward)
    # In autograd's order, a weight's gradient finds its terms in cache, and frees them.
    finished = sorted(set(_nodes_among(gradients)))
    late = Cut(tangents, [node for node in nodes if node in backward], finished)
    passes = _Passes(Piece(early, numerics, is_training=True, late=late), primals)

    first = Rebuilt(joint, primals)
    saved = first.call(passes.forward, primals, early.outputs, more=1 + len(passes.tensors))
    first.copy(early.replayed)
    forward_graph = first.finish([*outputs, *saved])

    ticket = fx.Graph().placeholder("ticket")
    ticket.meta["val"] = None
    given = [ticket, *(primals[number] for number in passes.tensors), *tangents]
    second = Rebuilt(joint, given)
    second.call(passes.backward, given, finished)
    backward_graph = second.finish(gradients)

    forward_graph.meta = {JOINED: passes.learn_mutations}
    backward_graph.meta = {JOINED: lambda: None}
    return forward_graph, backward_graph


def _nodes_among(results: Sequence[Any]) -> list[fx.Node]:
    return [each for each in results if isinstance(each, fx.Node)]


class _Passes:
    """A ticket is a tensor of its number, the random key, and the inputs that are integers."""

    def __init__(self, piece: Piece, primals: Sequence[fx.Node]) -> None:
        self._piece, self._numbers = piece, itertools.count()
        self.tensors = [n for n, x in enumerate(primals) if isinstance(traced(x), torch.Tensor)]
        self._integers = sorted(set(range(len(primals))) - set(self.tensors))
        self._paused: dict[int, tuple[Prepared, Frame]] = {}

    def learn_mutations(self) -> None:
        """AOTAutograd will overwrite these inputs as soon as the forward pass returns."""
        facts: Any = TracingContext.get().fw_metadata
        self._piece.mutated = frozenset(facts.mutated_inp_runtime_indices)

    def forward(self, *primals: Any) -> list[torch.Tensor]:
        prepared = self._piece.prepared(primals)
        key, frame = prepared.new_key(), prepared.executable.take_frame(prepared.sizes)
        integers = (primals[number] for number in self._integers)
        ticket = np.array([next(self._numbers), 0 if key is None else key, *integers], np.int64)
        self._paused[int(ticket[0])] = prepared, frame
        weakref.finalize(ticket, self._release, int(ticket[0]))
        saved = (self._kept(number, primals[number]) for number in self.tensors)
        return [*prepared.start(frame, primals, key), torch.from_numpy(ticket), *saved]

    def backward(self, ticket: torch.Tensor, *tensors: torch.Tensor) -> list[torch.Tensor]:
        number, _, *integers = ticket.tolist()
        given = dict(zip(self._integers + self.tensors, (*integers, *tensors), strict=False))
        arguments, key = [given[n] for n in range(len(given))], ticket[1]
        if paused := self._paused.pop(number, None):
            prepared, frame = paused
        else:
            prepared = self._piece.prepared(arguments)
            frame = prepared.executable.take_frame(prepared.sizes)
        try:
            if not paused:
                prepared.start(frame, arguments, key)
            return prepared.finish(frame, arguments, key, tensors[len(self.tensors) :])
        finally:
            prepared.executable.put_back(frame)

    def _kept(self, number: int, x: torch.Tensor) -> torch.Tensor:
        """Eager PyTorch may not have saved an input, and would then let it be overwritten."""
        is_steady = isinstance(x, torch.nn.Parameter) and number not in self._piece.mutated
        return x if is_steady else x.clone()

    def _release(self, number: int) -> None:
        if paused := self._paused.pop(number, None):
            paused[0].executable.put_back(paused[1])
