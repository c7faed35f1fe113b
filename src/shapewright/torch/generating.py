"""`generate` and `stream` for a network's module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch

from shapewright.generation import LanguageModel, Options, collect
from shapewright.ir.arrays import Array
from shapewright.torch.cache import InferenceCache, continue_sequence
from shapewright.torch.inputs import check_inputs
from shapewright.torch.steps import Progress, StepFunction, plain_weights

if TYPE_CHECKING:
    from shapewright.torch.modules import GraphModule

# Kept apart from the modules, which must pickle.
_derived: WeakKeyDictionary[GraphModule, tuple[LanguageModel, StepFunction]] = WeakKeyDictionary()


def generate(module: GraphModule, ids: Any, count: int, options: Options) -> torch.Tensor:
    tokens = collect(_steps(module, ids, count, options), len(ids))
    return torch.from_numpy(tokens).to(_device_of(module))


def stream(module: GraphModule, ids: Any, count: int, options: Options) -> Iterator[torch.Tensor]:
    steps, device = _steps(module, ids, count, options), _device_of(module)
    return (torch.from_numpy(tokens).to(device) for tokens in steps)


def _steps(module: GraphModule, ids: Any, count: int, options: Options) -> Iterator[Array]:
    if module not in _derived:
        model = LanguageModel.of(module.plan)
        _derived[module] = model, StepFunction(model.step)
    model, step = _derived[module]
    given = options.copy()
    if isinstance(inputs := options.get("inputs"), Mapping):
        given["inputs"] = {name: _on_host(x) for name, x in inputs.items()}
    return model.stream(lambda: _Sequences(module, step), _on_host(ids), count, **given)


class _Sequences:
    """One batch under way."""

    def __init__(self, module: GraphModule, step: StepFunction) -> None:
        self._module, self._step, self._device = module, step, _device_of(module)
        self._weights = plain_weights(module)
        self._progress, self._cache = Progress(), InferenceCache()

    @torch.no_grad()
    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        module = self._module
        tensors = [self._tensor(name, array) for name, array in inputs.items()]
        if self._weights is None:
            logits = continue_sequence(module, self._cache, tensors)
        else:
            if not self._progress.past:
                check_inputs(module, module.plan, module._compute_dtype, tensors)
            (logits,), self._progress = self._step(module, self._weights, tensors, self._progress)
        last: Array = _on_host(logits[:, -1] if logits.dim() == 3 else logits)
        return last

    def _tensor(self, name: str, array: Array) -> torch.Tensor:
        plan, tensor = self._module.plan, torch.tensor(array, device=self._device)
        is_compute = plan.inputs[name].dtype == plan.dtype and tensor.is_floating_point()
        return tensor.to(self._module._compute_dtype) if is_compute else tensor


def _device_of(module: GraphModule) -> torch.device:
    return next(chain(module.parameters(), module.buffers()), torch.empty(0)).device


def _on_host(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True)
