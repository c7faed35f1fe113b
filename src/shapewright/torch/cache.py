"""Feeding a network one sequence in several calls."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size, Symbol, bounds, evaluate, symbols_of
from shapewright.generation import derive_step, length_symbol
from shapewright.plan.symbols import check_values
from shapewright.torch.inputs import check_inputs
from shapewright.torch.steps import Progress, StepFunction, plain_weights

if TYPE_CHECKING:
    from shapewright.torch.modules import GraphModule

# No node's id has a colon.
_PROGRESS, _INPUTS, _KINDS = "sequence:state", "sequence:inputs", "sequence:kinds"

# Kept apart from the modules, which must pickle.
_steps: WeakKeyDictionary[GraphModule, StepFunction] = WeakKeyDictionary()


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


def continue_sequence(module: GraphModule, cache: InferenceCache, inputs: Sequence[Any]) -> Any:
    """The outputs, in eval mode, at the positions that `inputs` add to the sequence in `cache`.

    A plan with no length that varies has no sequence to continue.
    """
    if not isinstance(cache, InferenceCache):
        raise ShapewrightError("E_BINDING", f"cache must be an InferenceCache, not {cache!r:.60}")
    plan = module.plan
    length = length_symbol(plan)
    if length is None:
        return module._checked_call(*inputs)
    is_lowerable = all(node.operator.forward for node in plan.nodes)
    if is_lowerable and module not in _steps:
        _steps[module] = StepFunction(derive_step(plan, length))
    check_inputs(module, plan, module._compute_dtype, inputs)
    weights = plain_weights(module) if is_lowerable else None
    kinds = _kinds(module, length, inputs) | {"the network": plan.semantic_digest[:8]}
    kinds["the network"] += " as built" if weights is not None else " with layers of its own"
    for name, kind in cache.get(_KINDS, {}).items():
        if kinds.get(name) != kind:
            raise ShapewrightError(
                "E_RUNTIME",
                f"{name} does not continue the cached {kind}",
                fix="call cache.reset() before a new sequence",
            )
    if weights is None:
        outputs = _from_the_start(module, length, cache, inputs)
    else:
        progress = cache.get(_PROGRESS, Progress())
        sizes = plan.match({name: x.shape for name, x in zip(plan.inputs, inputs, strict=True)})
        sizes[length.name] += progress.past
        check_values(plan.conditions, sizes, "E_RUNTIME")
        outputs, cache[_PROGRESS] = _steps[module](module, weights, inputs, progress)
    cache[_KINDS] = kinds
    return dict(zip(plan.outputs, outputs, strict=True)) if len(outputs) > 1 else outputs[0]


def _kinds(module: GraphModule, length: Symbol, inputs: Sequence[Any]) -> dict[str, str]:
    """What must stay the same about each input."""
    kinds = {}
    for (name, port), x in zip(module.plan.inputs.items(), inputs, strict=True):
        axes = _axes_along(length, port.sizes)
        shape = ", ".join(str(length if k in axes else size) for k, size in enumerate(x.shape))
        kinds[f"the input {name}"] = f"{x.dtype} [{shape}]"
    return kinds


def _from_the_start(
    module: GraphModule, length: Symbol, cache: InferenceCache, inputs: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Keep the inputs and compute the whole sequence again, which any causal module allows."""
    plan, joined, past = module.plan, list(inputs), 0
    for number, (port, old) in enumerate(
        zip(plan.inputs.values(), cache.get(_INPUTS, ()), strict=False)
    ):
        for axis in _axes_along(length, port.sizes)[:1]:
            joined[number], past = torch.cat([old, inputs[number]], axis), old.shape[axis]
    with _in_eval_mode(module):
        result = module._checked_call(*joined)
    cache[_INPUTS] = [x.detach().clone() for x in joined]
    outputs = list(result.values()) if len(plan.outputs) > 1 else [result]
    for number, port in enumerate(plan.outputs.values()):
        for axis in _axes_along(length, port.sizes)[:1] if past else ():
            start = max(bounds(evaluate(port.sizes[axis], {length.name: past}))[0], 0)
            whole = outputs[number]
            outputs[number] = whole.narrow(axis, start, whole.shape[axis] - start)
    return outputs


@contextmanager
def _in_eval_mode(module: GraphModule) -> Iterator[None]:
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _axes_along(length: Symbol, sizes: Sequence[Size]) -> list[int]:
    return [axis for axis, size in enumerate(sizes) if length in symbols_of(size)]
