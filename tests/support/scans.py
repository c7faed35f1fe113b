"""Recurrences that are written once, to run as scans or as plain loops over NumPy arrays.

Each takes `loop`, which acts as `scan_with_carries`, a sequence `x` `[T, B, D]` and a matrix `w`
`[D, D]`, and gives `[T, B, D]`.
"""

import numpy as np

import shapewright as sw
from shapewright import tensor
from shapewright.operators import declare


def plain_loop(body, carries, sequences=(), length=None):
    steps = []
    for position in range(length or len(sequences[0])):
        carries, emitted = body(carries, [each[position] for each in sequences], position)
        steps.append(emitted)
    return carries, [np.stack(each) for each in zip(*steps, strict=True)]


def squash(x):
    return x / (1 + x * x)


def two_stacks_and_the_last_carries(loop, x, w):
    def step(carries, items, _):
        hidden = squash(carries[0] @ w + items[0])
        return [hidden, carries[1] * 0.5 + hidden], [hidden * items[0], carries[1]]

    (hidden, total), (first, second) = loop(step, [x[0], x[0] * 0], [x])
    return first + second * hidden + total


def carries_that_read_each_other(loop, x, w):
    def step(carries, items, _):
        a, b, c, d, e = carries
        return [b, a, c * 0.5 + d * items[0], squash(d @ w), e + squash(c)], []

    (a, b, c, d, e), _ = loop(step, [x[0], x[1], x[0] * 2, x[1] * 2, x[0]], [x])
    return x * a + b * c + d * e


def a_weight_used_twice_and_spelled_out(loop, x, w):
    def step(carries, items, _):
        hidden = squash((carries[0][:, None, :] * w).sum(2) + items[0] @ w + w[0])
        return [hidden], [hidden, hidden * 3]

    return loop(step, [x[0] * 0], [x])[1][0]


def nested(loop, x, w):
    """The inner scan starts from the outer carry, and reads the outer item."""

    def step(carries, items, _):
        def refine(inner, rows, __):
            hidden = squash(inner[0] @ w + items[0] * rows[0])
            return [hidden], [hidden]

        (hidden,), (trail,) = loop(refine, carries, [w[:3]])
        return [hidden], [trail.sum(0)]

    zeros = (x * 0).sum(0) if isinstance(x, np.ndarray) else tensor.full(x.shape[1:], 0, x.dtype)
    return loop(step, [zeros], [x])[1][0]


def nested_over_the_sequence(loop, x, w):
    """Layers that share a weight, each a recurrence from a fixed start."""
    start = x[0] * 0.5

    def layer(sequences, _, __):
        def step(carries, items, ___):
            hidden = squash(carries[0] @ w + items[0])
            return [hidden], [hidden]

        return loop(step, [start], sequences)[1], []

    return loop(layer, [x], length=2)[0][0]


def three_deep(loop, x, w):
    """Each position is used further in, and one inner scan is the same at every outer step."""

    def outer(carries, _, t):
        def middle(sums, __, i):
            def inner(totals, ___, j):
                return [squash(totals[0] + x[t] * w[i] + w[i + j])], []

            return loop(inner, sums, length=2)[0], []

        (fixed,), _ = loop(lambda c, rows, _: ([squash(c[0] + rows[0])], []), [w[0]], [w])
        (total,), _ = loop(middle, carries, length=3)
        return [total], [total * fixed]

    return loop(outer, [x[0]], length=x.shape[0])[1][0]


FLAT = [
    two_stacks_and_the_last_carries,
    carries_that_read_each_other,
    a_weight_used_twice_and_spelled_out,
]
NESTED = [nested, nested_over_the_sequence, three_deep]


def plan_with(recurrence, before="", after="", **contract):
    """A network around the operator `recurrence()`, which takes `[B, T, D]`."""

    @declare("recurrence", shape="x[B, T, D] -> out[B, T, D]")
    def operator(args, x):
        """Runs the recurrence over the tokens."""
        w = tensor.parameter("w", (x.shape[2],) * 2, tensor.init.normal(std=0.3))
        return recurrence(tensor.scan_with_carries, x.transpose(0, 1), w).transpose(0, 1)

    registry = sw.Registry.builtins()
    registry.add(operator)
    return sw.resolve(f"{before}\nrecurrence()\n{after}", registry=registry, **contract)
