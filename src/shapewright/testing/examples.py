"""Lists a registry's examples, and makes inputs for them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.operators import Example, Operator, Registry
from shapewright.plan import Plan

_LENGTH = 8
_LONGEST = 4096


def available_devices() -> list[str]:
    """The CPU, and the first GPU if there is one."""
    return ["cpu", "cuda:0"] if torch.cuda.is_available() else ["cpu"]


def example_cases(
    registry: Registry, aliases: Iterable[str] | None = None, *, network: bool = True
) -> list[tuple[Operator, Example]]:
    """Each example with its operator. Without `network`, those that download are left out."""
    return [
        (operator, example)
        for operator in _operators(registry, aliases)
        for example in operator.examples
        if network or not example.network
    ]


def operator_params(registry: Registry, aliases: Iterable[str] | None = None) -> list[Any]:
    """Values for `pytest.mark.parametrize("operator", ...)`."""
    pytest = import_extra("pytest", "testing", "operator_params")
    return [pytest.param(each, id=each.alias) for each in _operators(registry, aliases)]


def example_params(registry: Registry, aliases: Iterable[str] | None = None) -> list[Any]:
    """Values for `parametrize("operator, example", ...)`. Downloads have the mark `network`."""
    pytest = import_extra("pytest", "testing", "example_params")
    return [
        pytest.param(
            operator,
            example,
            id=f"{operator.alias}-{number}",
            marks=[pytest.mark.network] if example.network else [],
        )
        for operator in _operators(registry, aliases)
        for number, example in enumerate(operator.examples)
    ]


def example_contract(example: Example, **extra: Any) -> dict[str, Any]:
    """The keywords with which to resolve an example, and `extra`."""
    contract = {"input_shape": example.input_shape, "output_shape": example.output_shape}
    if example.input_dtype is not None:
        contract["input_dtype"] = example.input_dtype
    return contract | extra


def example_input(
    example: Example, batch: int, device: str | torch.device, dtype: str | torch.dtype
) -> Any:
    """A random input, or named ones in a dict. A symbol other than the batch stands for 8."""

    def make(shape: Sequence[Any], own: str | None) -> torch.Tensor:
        sizes = [n if isinstance(n, int) else _LENGTH if k else batch for k, n in enumerate(shape)]
        return random_tensor(sizes, own or dtype, device)

    shapes, dtypes = example.input_shape, example.input_dtype
    if not isinstance(shapes, Mapping):
        return make(shapes, dtypes)
    return {
        name: make(shape, dtypes.get(name) if isinstance(dtypes, Mapping) else dtypes)
        for name, shape in shapes.items()
    }


def with_small_sizes(plan: Plan, batch: int = 2) -> Plan:
    """The plan with each symbol fixed at a small value that it accepts; the batch at `batch`."""
    first = str(plan.input_shape[0])
    for position, name in enumerate(plan.symbols):
        start = batch if name == first else 3 + 2 * position
        for value in (*range(start, _LONGEST), *range(start - 1, 0, -1)):
            with suppress(ShapewrightError):
                plan = plan.bind(**{name: value})
                break
    return plan


def random_inputs(plan: Plan, device: str | torch.device = "cpu") -> list[torch.Tensor]:
    """A tensor for each input of a plan without symbols."""
    return [random_tensor(port.sizes, port.dtype, device) for port in plan.inputs.values()]


def random_tensor(
    shape: Sequence[Any], dtype: str | torch.dtype, device: str | torch.device
) -> torch.Tensor:
    """Normal floats that take gradients, or else zeros and ones, which index any table."""
    kind = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    if kind.is_floating_point:
        return torch.randn(tuple(shape)).to(device, kind).requires_grad_()
    return torch.randint(2, tuple(shape)).to(device, kind)


def one_or_several(names: Any) -> list[str]:
    """Names, from one or from a collection. PyTorch's devices and dtypes stand for theirs."""
    several = [names] if isinstance(names, str | torch.device | torch.dtype) else names
    return [str(each).removeprefix("torch.") for each in several]


def _operators(registry: Registry, aliases: Iterable[str] | None) -> list[Operator]:
    return list(map(registry.get, registry.aliases if aliases is None else one_or_several(aliases)))
