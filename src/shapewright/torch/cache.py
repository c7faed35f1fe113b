"""Feeding a network one sequence in several calls."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Size, as_symbol, bounds, evaluate, symbols_of
from shapewright.plan import Plan


class InferenceCache(UserDict[str, Any]):
    """What a sequence's earlier calls leave for its later ones. It maps node ids to anything.

    Pass it as `model(x, cache=cache)`.
    """

    def set(self, node_id: str, value: Any) -> None:
        """Store `value` for a node."""
        self[node_id] = value

    def reset(self, node_id: str | None = None) -> None:
        """Forget what one node stored, or everything."""
        if node_id is None:
            self.clear()
        else:
            self.pop(node_id, None)

    def __repr__(self) -> str:
        return f"InferenceCache({list(self)})"


def continue_sequence(
    plan: Plan, cache: InferenceCache, inputs: Sequence[Any], run: Callable[..., Any]
) -> Any:
    """The outputs at the positions that `inputs` add to the sequence in `cache`.

    The cache keeps the earlier inputs and the whole sequence is computed again, which is right
    for any network. A plan with no length that varies has no sequence to continue.
    """
    if not isinstance(cache, InferenceCache):
        raise ShapewrightError("E_BINDING", f"cache must be an InferenceCache, not {cache!r:.60}")
    length = _length_symbol(plan)
    if length is None:
        return run(*inputs)
    joined, earlier = {}, 0
    for (name, port), x in zip(plan.inputs.items(), inputs, strict=True):
        key, axes = f"input:{name}", _axes_along(length, port.sizes)
        if axes and key in cache:
            earlier = cache[key].shape[axes[0]]
            x = _extended(name, cache[key], x, axes[0])
        joined[key] = x
    result = run(*joined.values())
    cache.update({key: x.detach().clone() for key, x in joined.items()})
    outputs = result if len(plan.outputs) > 1 else dict.fromkeys(plan.outputs, result)
    for name, port in plan.outputs.items():
        for axis in _axes_along(length, port.sizes)[:1] if earlier else ():
            start = max(bounds(evaluate(port.sizes[axis], {length: earlier}))[0], 0)
            outputs[name] = outputs[name].narrow(axis, start, outputs[name].shape[axis] - start)
    return outputs if len(outputs) > 1 else outputs.popitem()[1]


def _length_symbol(plan: Plan) -> str | None:
    lengths = [size for port in plan.inputs.values() for size in port.sizes[1:] if symbols_of(size)]
    is_plain = all(len([*filter(symbols_of, p.sizes[1:])]) <= 1 for p in plan.inputs.values())
    if not lengths:
        return None
    if len(set(lengths)) > 1 or not is_plain or (symbol := as_symbol(lengths[0])) is None:
        found = listed(list(map(str, dict.fromkeys(lengths))))
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"a cache needs one axis that grows, but the inputs vary in {found}",
            fix="fix the other sizes with plan.bind",
        )
    return symbol.name


def _axes_along(length: str, sizes: Sequence[Size]) -> list[int]:
    return [
        axis for axis, size in enumerate(sizes) if any(s.name == length for s in symbols_of(size))
    ]


def _extended(name: str, earlier: torch.Tensor, x: Any, axis: int) -> torch.Tensor:
    def kind(tensor: torch.Tensor) -> tuple[object, ...]:
        return tensor.dim(), tensor.shape[:axis], tensor.shape[axis + 1 :], tensor.dtype

    if not isinstance(x, torch.Tensor) or kind(x) != kind(earlier):
        raise ShapewrightError(
            "E_RUNTIME",
            f"the input {name} does not continue the cached {earlier.dtype} {list(earlier.shape)}",
            fix="call cache.reset() before a new sequence",
        )
    return torch.cat([earlier, x], axis)
