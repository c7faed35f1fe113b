"""`generate` and `stream` for a network's module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch

from shapewright.generation import LanguageModel, Options, Sequences, Session
from shapewright.ir.arrays import Array
from shapewright.torch.cache import InferenceCache, continue_sequence
from shapewright.torch.inputs import check_inputs
from shapewright.torch.steps import Progress, StepFunction, plain_weights

if TYPE_CHECKING:
    from shapewright.torch.modules import GraphModule

# Kept apart from the modules, which must pickle.
_derived: WeakKeyDictionary[GraphModule, tuple[LanguageModel, StepFunction]] = WeakKeyDictionary()


def generate(module: GraphModule, ids: Any, count: int, options: Options) -> torch.Tensor:
    tokens = _session(module).generate(_on_host(ids), count, **_options_on_host(options))
    return torch.from_numpy(tokens).to(_device_of(module))


def stream(module: GraphModule, ids: Any, count: int, options: Options) -> Iterator[torch.Tensor]:
    steps = _session(module).stream(_on_host(ids), count, **_options_on_host(options))
    return (torch.from_numpy(tokens).to(_device_of(module)) for tokens in steps)


def _session(module: GraphModule) -> Session:
    if module not in _derived:
        model = LanguageModel.of(module.plan)
        _derived[module] = model, StepFunction(model.step)
    model, step = _derived[module]
    return Session(model, lambda fixed, _: _Sequences(module, model, step, fixed))


def _options_on_host(options: Options) -> Options:
    given = options.copy()
    if isinstance(inputs := options.get("inputs"), Mapping):
        given["inputs"] = {name: _on_host(x) for name, x in inputs.items()}
    return given


class _Sequences(Sequences):
    """One batch under way."""

    def __init__(
        self,
        module: GraphModule,
        model: LanguageModel,
        step: StepFunction,
        fixed: Mapping[str, Array],
    ) -> None:
        self._module, self._model, self._step = module, model, step
        self._device, self._weights = _device_of(module), plain_weights(module)
        self._fixed = {name: self._tensor(name, array) for name, array in fixed.items()}
        self._progress, self._cache = Progress(), InferenceCache()

    def feed(self, inputs: Mapping[str, Array]) -> Array:
        for chunk in self._model.chunks(inputs):
            given = self._fixed | {name: self._tensor(name, x) for name, x in chunk.items()}
            logits = self._logits([given[name] for name in self._module.plan.inputs])
        return logits

    @torch.no_grad()
    def _logits(self, tensors: list[torch.Tensor]) -> Array:
        module = self._module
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
    if isinstance(x, list | tuple):
        return [_on_host(each) if isinstance(each, torch.Tensor) else each for each in x]
    if not isinstance(x, torch.Tensor):
        return x
    return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True)
