"""A whole program: what it takes, what it gives, and what it does to memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.ir.nodes import Node, Op, post_order


@dataclass(frozen=True, slots=True)
class Loop:
    """Runs `body` for each value of `counter`, a range. `private` allocs are zeroed each time."""

    counter: Node
    body: Block
    private: tuple[Node, ...] = ()


Block = tuple[Node | Loop, ...]
"""Loads, stores, mmas and loops, in the order that they run."""


@dataclass(frozen=True, slots=True)
class Program:
    """A graph with its interface. A network is just `Program(inputs, outputs)`.

    `body` fixes when memory is read and written. Every other value is a pure function of inputs,
    counters and the latest result of each load, so a back end may compute it wherever it likes.
    Outputs and asserts are evaluated after `body`.
    """

    inputs: Mapping[str, Node] = field(default_factory=dict)
    outputs: Mapping[str, Node] = field(default_factory=dict)
    buffers: tuple[Node, ...] = ()
    """In slot order."""
    body: Block = ()
    asserts: Mapping[str, Node] = field(default_factory=dict)
    origins: Mapping[Node, Span] = field(default_factory=dict, compare=False, repr=False)
    bindings: Mapping[str, Node] = field(default_factory=dict, compare=False, repr=False)
    """Every name of the text that this was parsed from. Passes do not keep them."""
    late: frozenset[str] = frozenset()
    """The inputs and outputs that a call first touches when all its other outputs are complete.

    The call can pause there. They are the last outputs, and no other depends on such an input.
    """
    parameters: frozenset[str] = frozenset()
    """The inputs that play the part of weights. It guides the choice of layouts."""

    @property
    def roots(self) -> list[Node]:
        """The nodes that every other one lies under."""
        return [
            *self.inputs.values(),
            *self.buffers,
            *statements(self.body),
            *self.outputs.values(),
            *self.asserts.values(),
        ]

    @property
    def weights(self) -> dict[str, Node]:
        """The weights that the program reads, by name."""
        nodes = post_order(self.roots)
        return {node.attrs["name"]: node for node in nodes if node.op is Op.WEIGHT}

    def with_nodes(self, replaced: Mapping[Node, Node]) -> Program:
        """The same interface and order of statements over the nodes that a rewrite made."""

        def named(nodes: Mapping[str, Node]) -> dict[str, Node]:
            return {name: replaced[node] for name, node in nodes.items()}

        def block(items: Block) -> Block:
            return tuple(
                replace(item, counter=replaced[item.counter], body=block(item.body))
                if isinstance(item, Loop)
                else replaced[item]
                for item in items
            )

        origins = {replaced[node]: span for node, span in self.origins.items() if node in replaced}
        return Program(
            named(self.inputs),
            named(self.outputs),
            self.buffers,
            block(self.body),
            named(self.asserts),
            origins,
            late=self.late,
            parameters=self.parameters,
        )


def statements(block: Block) -> list[Node]:
    """Every counter, load, store and mma in `block`, at any depth, in order."""
    found: list[Node] = []
    for item in block:
        found += (item.counter, *statements(item.body)) if isinstance(item, Loop) else (item,)
    return found


def written_in(block: Block) -> set[Node]:
    """The buffers and allocs that `block` writes to."""
    writes = (each for each in statements(block) if each.op in (Op.STORE, Op.MMA))
    return {write.operands[0].storage for write in writes}


def require_program(given: object) -> None:
    if not isinstance(given, Program):
        message = f"a program is needed, not {type(given).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix="make one with parse or parse_file")
