"""Fits the module that an operator brings into a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Size
from shapewright.plan import Plan
from shapewright.plan.nodes import PlanNode, format_shape
from shapewright.plan.tracing.foreign import make_module


def supplied_module(plan: Plan, node: PlanNode) -> nn.Module:
    """The node's own module, with `trainable` applied and its results checked."""
    module, overrides = make_module(node, plan.registry), node.overrides
    for path, parameter in module.named_parameters():
        flag = overrides.trainable.get(path, overrides.trainable_default)
        if flag is not None and parameter.is_floating_point():
            parameter.requires_grad_(flag)
    module.register_forward_hook(PortCheck(node))
    return module


class PortCheck:
    """A forward hook that puts results in the order of the ports, and holds them to the plan.

    A module that breaks its declaration would otherwise fail in some later node, or not at all.
    """

    def __init__(self, node: PlanNode) -> None:
        self.node = node
        self.ports = list(node.outputs)

    def __call__(self, module: nn.Module, inputs: Sequence[Any], result: Any) -> Any:
        if isinstance(result, torch.fx.Proxy):
            return result
        if isinstance(result, Mapping) and set(result) == set(self.ports):
            results = [result[port] for port in self.ports]
        else:
            results = list(result) if isinstance(result, tuple | list) else [result]
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()):  # type: ignore[attr-defined,no-untyped-call]
            self._check(inputs, results)
        return results[0] if len(results) == 1 else tuple(results)

    def _check(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        if len(results) != len(self.ports) or not all(map(torch.overrides.is_tensor_like, results)):
            found = listed([type(result).__name__ for result in results]) or "nothing"
            raise self._error(f"must return a tensor for {listed(self.ports)}, not {found}")
        known: dict[Size, int] = {}
        for sizes, x in zip(self.node.input_sizes.values(), inputs, strict=False):
            if type(x) is torch.Tensor:
                known.update(zip(sizes, x.shape, strict=False))
        for (port, sizes), result in zip(self.node.output_sizes.items(), results, strict=True):
            wanted = [size if isinstance(size, int) else known.get(size, size) for size in sizes]
            if type(result) is torch.Tensor and not _fits(result.shape, wanted):
                raise self._error(
                    f"returned {list(result.shape)} for {port}, "
                    f"but its shape rules give {format_shape(wanted)}"
                )

    def _error(self, fault: str) -> ShapewrightError:
        node = self.node
        message = f"{node.operator.alias} {fault}"
        return ShapewrightError("E_RUNTIME", message, span=node.span, node=node.id)


def _fits(shape: Sequence[int], wanted: Sequence[Size]) -> bool:
    return len(shape) == len(wanted) and all(
        extent == size or not isinstance(size, int)
        for extent, size in zip(shape, wanted, strict=True)
    )
