"""The `reference` of every built-in operator: its meaning, as the NumPy interpreter computes it.

That shares with the layer neither PyTorch's fused calls nor its gradients.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from shapewright.dims import as_symbol
from shapewright.ir import build
from shapewright.ir.gradient import pull_back
from shapewright.ir.interpreter import evaluate
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.plan.nodes import PlanNode
from shapewright.plan.tracing.forward import run_forward, traced_dtype
from shapewright.tensor import placeholder, trace
from shapewright.tensor.training import Training, in_training
from shapewright.torch.layers import origin_of


def interpreted(layer: nn.Module) -> Callable[..., Any]:
    """A function like `layer`, which reads its state and its mode, and changes neither."""
    return partial(_call, layer, *origin_of(layer))


def _call(layer: nn.Module, node: PlanNode, plan_dtype: str, *inputs: torch.Tensor) -> Any:
    given = dict(zip(node.refs, inputs, strict=True))
    values = {
        symbol.name: extent
        for port, x in given.items()
        for size, extent in zip(node.input_sizes[port], x.shape, strict=False)
        if (symbol := as_symbol(size))
    }
    ports = {
        port: placeholder(
            f"input {port}", tuple(x.shape), traced_dtype(node.dtypes[port], plan_dtype)
        )
        for port, x in given.items()
    }
    with in_training(Training(placeholder("key", (), DType.I64)) if layer.training else None):
        outputs = trace(
            partial(run_forward, node.operator, node.arguments_at(values), ports)
        ).outputs
    tensors = {f"input {port}": x for port, x in given.items()} | layer.state_dict(keep_vars=True)
    tensors["key"] = torch.randint(2**62, ()) if layer.training else torch.tensor(0)
    leaves = [each for each in post_order(outputs) if each.op in (Op.INPUT, Op.WEIGHT)]
    read = [tensors[each.attrs["name"]] for each in leaves]
    results = _Interpreted.apply(outputs, leaves, *read)  # type: ignore[no-untyped-call]
    dtypes = (getattr(torch, node.dtypes[port]) for port in node.outputs)
    moved = [y.to(inputs[0].device, dtype) for y, dtype in zip(results, dtypes, strict=True)]
    return tuple(moved) if node.call.returns_tuple else moved[0]


class _Interpreted(torch.autograd.Function):
    """The values of `outputs`, given a tensor for each of their `leaves`."""

    @staticmethod
    def forward(
        ctx: Any, outputs: Sequence[Node], leaves: Sequence[Node], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.outputs, ctx.leaves, ctx.devices = outputs, leaves, [each.device for each in tensors]
        ctx.arrays = _arrays(dict(zip(leaves, tensors, strict=True)))
        return tuple(map(torch.tensor, evaluate(outputs, ctx.arrays)))

    @staticmethod
    def backward(ctx: Any, *arriving: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        seeds, given = [], {}
        for number, (y, gradient) in enumerate(zip(ctx.outputs, arriving, strict=True)):
            if y.dtype.is_float:
                seeds.append((y, build.input(f"gradient {number}", y.dtype, y.shape)))
                given[seeds[-1][1]] = gradient
        wanted = [x for x, needs in zip(ctx.leaves, ctx.needs_input_grad[2:], strict=True) if needs]
        gradients = pull_back(seeds, wanted)
        arrays = ctx.arrays | _arrays(given)
        read = {each.attrs.get("name") for each in post_order(gradients)}
        values = evaluate(gradients, {name: arrays[name] for name in arrays.keys() & read})
        found = dict(zip(wanted, values, strict=True))
        places = zip(ctx.leaves, ctx.devices, strict=True)
        return (
            None,
            None,
            *(torch.tensor(found[x], device=at) if x in found else None for x, at in places),
        )


def _arrays(tensors: Mapping[Node, torch.Tensor]) -> dict[str, Any]:
    return {
        leaf.attrs["name"]: (x.float() if leaf.dtype is DType.F32 else x).numpy(force=True).copy()
        for leaf, x in tensors.items()
    }
