"""The modules that wrap a foreign model, one for each way of reading its result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch
from torch import nn

from shapewright.diagnostics import listed
from shapewright.operators.pretrained._sources import failure


class Pretrained(nn.Module):
    """Gives what `model` returns. While all of it is frozen, it stays in eval mode."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.model.train(mode and any(each.requires_grad for each in self.parameters()))
        return self

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)


class Readout(Pretrained):
    """Gives `read(model, x)`."""

    def __init__(self, model: nn.Module, read: Callable[[Any, torch.Tensor], Any]) -> None:
        super().__init__(model)
        self.read = read

    def forward(self, x: torch.Tensor) -> Any:
        return self.read(self.model, x)


class Field(Pretrained):
    """Gives one field of a transformers model's result."""

    def __init__(self, model: nn.Module, input_name: str, field: str) -> None:
        super().__init__(model)
        self.input_name = input_name
        self.field = field

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: Mapping[str, Any] = self.model(**{self.input_name: x})
        value = result.get(self.field)
        if not isinstance(value, torch.Tensor):
            fields = [name for name, each in result.items() if isinstance(each, torch.Tensor)]
            raise failure(f"the model gives no tensor {self.field}", f"it gives {listed(fields)}")
        return value.flatten(1) if self.field == "pooler_output" else value


class Layers(Pretrained):
    """Gives the outputs of some of the model's submodules, from one pass."""

    def __init__(self, model: nn.Module, paths: Sequence[str]) -> None:
        super().__init__(model)
        self.paths = tuple(paths)
        known = [path for path, _ in model.named_modules(remove_duplicate=False) if path]
        if missing := [path for path in paths if path not in known]:
            raise failure(f"the model has no layer {missing[0]}", f"it has {listed(known[:12])}")

    def forward(self, x: torch.Tensor) -> tuple[Any, ...]:
        found: dict[str, Any] = {}

        def keep(path: str, module: nn.Module, inputs: object, result: Any) -> None:
            if path not in found:  # The next layer may work in place, so take a copy.
                found[path] = result.clone() if isinstance(result, torch.Tensor) else result

        with ExitStack() as hooks:
            for path in self.paths:
                layer = self.model.get_submodule(path)
                hooks.enter_context(layer.register_forward_hook(partial(keep, path)))
            self.model(x)
        if unused := [path for path in self.paths if path not in found]:
            raise failure(f"the model never calls its layer {unused[0]}")
        return tuple(found[path] for path in self.paths)
