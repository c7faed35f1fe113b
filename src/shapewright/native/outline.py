"""What calling a model needs to know about its plan, as plain data that the disk cache can hold.

With an outline, a saved model runs without its plan being read, solved or traced.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shapewright import dims
from shapewright.dims import Size
from shapewright.ir.nodes import DType, Shape

if TYPE_CHECKING:
    from shapewright.plan import Plan


class Port(NamedTuple):
    dtype: DType
    sizes: Shape


class Outline(NamedTuple):
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    conditions: Sequence[tuple[float, Size, float]]
    """Each size must lie between the two numbers."""
    cache_key: str | None
    limits_calls: bool
    """Whether the plan's limits can refuse a call."""
    may_generate: bool

    @staticmethod
    def of(plan: Plan) -> Outline:
        from shapewright.generation import token_input
        from shapewright.plan import Limits
        from shapewright.tensor import DTYPES

        inputs, outputs = (
            {name: Port(DTYPES[port.dtype], port.sizes) for name, port in ports.items()}
            for ports in (plan.inputs, plan.outputs)
        )
        own, usual = plan.limits, Limits()
        return Outline(
            inputs,
            outputs,
            [(each.low, each.size, each.high) for each in plan.conditions.conditions],
            cache_key(plan),
            (own.max_dimension, own.max_elements) != (usual.max_dimension, usual.max_elements),
            token_input(plan) is not None and bool(plan.symbols),
        )

    def match(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int] | None:
        """What `Plan.match` gives for a call that plainly fits. None leaves the matter to it."""
        ports = list(zip(self.inputs.values(), shapes, strict=True))
        if any(len(port.sizes) != len(shape) or 0 in shape for port, shape in ports):
            return None
        axes = [pair for port, shape in ports for pair in zip(port.sizes, shape, strict=True)]
        values = {symbol.name: n for size, n in axes if (symbol := dims.as_symbol(size))}
        for low, size, high in [*((n, size, n) for size, n in axes), *self.conditions]:
            value = dims.evaluate(size, values)
            if not (isinstance(value, int) and low <= value <= high):
                return None
        return values


def cache_key(plan: Plan) -> str | None:
    """What identifies a plan's code; None if it has a user's operator, whose code may change."""
    # Steps carry their source lines, which the digest leaves out.
    lines = [node.span and node.span.line for node in plan.nodes]
    return None if plan.has_custom_operators else f"{plan.semantic_digest} {lines}"
