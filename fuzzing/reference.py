"""What a network should give: its PyTorch module, run in float64."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from support import backends
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from shapewright.ir.arrays import Array
from shapewright.plan import Plan

Arrays = dict[str, Array]


def gradient_name(leaf: str) -> str:
    return f"{leaf}.grad"


def cotangent_name(output: str) -> str:
    return f"{output}.cotangent"


class Reference:
    """Gives the outputs, and if asked the gradients, for arrays of state, inputs and cotangents."""

    def __init__(self, plan: Plan, state: Arrays, gradients: bool) -> None:
        self._plan, self._gradients = plan, gradients
        self._narrow = backends.torch_module(plan, state)
        self._wide = backends.torch_module(plan, state).double()

    def in_float64(self, given: Arrays) -> Arrays:
        return self._results(given, wide=True)

    def disturbed(self, given: Arrays, jitter: float, seed: int) -> Arrays:
        """In float64, with that relative noise in the weights and in what each layer is given."""
        generator = torch.Generator().manual_seed(seed)

        def noisy(value: Any) -> Any:
            if not (isinstance(value, torch.Tensor) and value.dtype is torch.float64):
                return value
            noise = torch.randn(value.shape, generator=generator, dtype=value.dtype)
            return value * (1 + jitter * noise)

        with ExitStack() as hooks:
            for layer in self._wide.nodes.values():
                hook = layer.register_forward_pre_hook(lambda _, inputs: tuple(map(noisy, inputs)))
                hooks.callback(hook.remove)
            floats = {
                k: torch.from_numpy(a).double() for k, a in given.items() if a.dtype.kind == "f"
            }
            return self.in_float64(given | {k: noisy(t).numpy() for k, t in floats.items()})

    def in_float32(self, given: Arrays) -> Arrays:
        """Its error is what rounding alone explains."""
        return self._results(given, wide=False)

    def _results(self, given: Arrays, wide: bool) -> Arrays:
        module, plan = self._wide if wide else self._narrow, self._plan
        tensors = {name: torch.from_numpy(array) for name, array in given.items()}
        if wide:
            tensors = {k: t.double() if t.is_floating_point() else t for k, t in tensors.items()}
        module.load_state_dict({key: tensors[key] for key in plan.state})
        leaves = {name: tensors[name] for name in plan.inputs} | dict(module.named_parameters())
        leaves = {name: x.requires_grad_() for name, x in leaves.items() if x.is_floating_point()}
        with (
            torch.set_grad_enabled(self._gradients),
            sdpa_kernel(SDPBackend.MATH),  # The fused kernel can give 0 for scores that are NaN.
            _Settled(),
            _Widened() if wide else nullcontext(),
        ):
            found = module.forward(*(tensors[name] for name in plan.inputs))
        results = found if isinstance(found, dict) else dict.fromkeys(plan.outputs, found)
        if moving := {
            name: y for name, y in results.items() if y.requires_grad and self._gradients
        }:
            cotangents = [tensors[cotangent_name(name)] for name in moving]
            of_leaves = torch.autograd.grad(
                [*moving.values()], [*leaves.values()], cotangents, allow_unused=True
            )
            pairs = zip(leaves, of_leaves, strict=True)
            results |= {gradient_name(name): g for name, g in pairs if g is not None}
        return {name: tensor.detach().numpy().copy() for name, tensor in results.items()}


def _first_of_equals(x: torch.Tensor, k: int) -> list[torch.Tensor]:
    return [each[..., :k] for each in x.sort(descending=True, stable=True)]


def _saturating(x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    result = x.to(*args, **kwargs)
    if not x.is_floating_point() or result.dtype not in (torch.int32, torch.int64):
        return result
    limits = torch.iinfo(result.dtype)
    result = result.masked_fill(x.double() >= limits.max, limits.max)
    return result.masked_fill(x.double() <= limits.min, limits.min).masked_fill(x.isnan(), 0)


_OURS: dict[object, Callable[..., Any]] = {
    torch.Tensor.topk: _first_of_equals,
    torch.Tensor.to: _saturating,
}


class _Settled(TorchFunctionMode):
    """Decides as we do what PyTorch leaves open: ties, and floats that no integer holds."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return _OURS.get(function, function)(*args, **kwargs or {})


class _Widened(TorchFunctionMode):
    """Gives float64 wherever a module asks for float32 by name."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        function = torch.Tensor.double if function is torch.Tensor.float else function
        return function(*map(widened, args), **{k: widened(v) for k, v in (kwargs or {}).items()})
