"""What differs when a `forward` is traced for training: random draws, and buffers that change."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from shapewright.dims import Size
from shapewright.ir.composites import activations, randomness
from shapewright.ir.composites.attention import attention as plain_attention
from shapewright.ir.composites.attention import dropped_attention
from shapewright.ir.composites.randomness import random_bits
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.tensor import Tensor
from shapewright.ir.tensor.staging import is_staging
from shapewright.tensor.tracing import drawn_anew, is_in_forward, join_path, recorder

Function = TypeVar("Function", bound=Callable[..., Tensor])


@dataclass
class Training:
    """One step of training, while it is traced."""

    key: Tensor
    """An i64 scalar that differs from step to step."""
    updates: dict[Node, Tensor] = field(default_factory=dict)
    """The value that each changed buffer has after the step."""
    sample_sizes: list[Size] = field(default_factory=list)
    """How many values each batch statistic is taken over."""
    draws: int = 0
    is_frozen: Callable[[str], bool] | None = None
    """Tells by its name, such as `block0.norm1`, whether a layer stays in eval mode."""
    node: str = ""
    """The id of the node that is being traced."""

    def fresh_key(self, *operands: Tensor) -> Tensor:
        """A key that no other draw has, nor another round of the scans that `operands` are in."""
        self.draws += 1
        key = random_bits(self.key, shape=(self.draws,))[-1]
        if free := {node for each in operands for node in each.node.free}:
            for node in post_order([each.node for each in operands]):
                if node.op is Op.STEP and node in free:
                    key = random_bits(key + Tensor(node), shape=(1,))[0]
        return key

    def latest(self, buffer: Tensor) -> Tensor:
        """A buffer's value by now: a layer that is shared changes it at each use."""
        return self.updates.get(buffer.node, buffer)

    def assign(self, buffer: Tensor, value: Tensor) -> Tensor:
        """Give a buffer a new value, through which no gradient flows."""
        self.updates[buffer.node] = value.detach() if value.dtype.is_float else value
        return self.latest(buffer)


_training: ContextVar[Training | None] = ContextVar("training", default=None)


def training(layer: str | None = None) -> Training | None:
    """The step that is being traced, or None in eval mode. `layer` is a path from the node."""
    step = _training.get()
    if step is None or step.is_frozen is None:
        return step
    path = recorder().prefix if layer is None else layer
    return None if step.is_frozen(join_path(step.node, path)) else step


@contextmanager
def in_training(step: Training | None, node: str = "") -> Iterator[None]:
    """Trace the node with this id as a part of `step`, or in eval mode."""
    if step:
        step.node = node
    token = _training.set(step)
    try:
        yield
    finally:
        _training.reset(token)


def _keyed(draw: Function) -> Function:
    @functools.wraps(draw)
    def call(x: Tensor, key: Any = ..., **options: Any) -> Tensor:
        step = training()
        # Only a forward has a mode that gives it keys. Elsewhere nothing would ever be drawn.
        if key is ... and is_staging() and not is_in_forward():
            fix = "pass key=, an integer tensor that is new at each step, or None to draw nothing"
            raise type_error(f"{draw.__name__} needs a key in a traced function", fix)
        key = None if key is ... else key
        key = step.fresh_key(x) if step and key is None else key
        keyed = functools.partial(draw, key=key, **options)
        return drawn_anew(keyed, x) if key is None else keyed(x)

    return cast(Function, call)


dropout = _keyed(activations.dropout)
drop_path = _keyed(activations.drop_path)
randn_like = _keyed(randomness.randn_like)


@functools.wraps(plain_attention)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    **options: Any,
) -> Tensor:
    result, step = plain_attention(q, k, v, bias, mask, **options), training()
    if not options.get("dropout"):
        return result
    if step is None:
        return drawn_anew(lambda q: plain_attention(q, k, v, bias, mask, **options), q)
    return dropped_attention(step.fresh_key(q, k, v), q, k, v, bias, mask, **options)
