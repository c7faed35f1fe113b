"""Nodes whose operator has no `forward`, but brings a PyTorch module."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.nodes import DType
from shapewright.operators import Registry
from shapewright.plan.nodes import PlanNode
from shapewright.plan.plan import Plan
from shapewright.plan.tracing.forward import torch_only
from shapewright.tensor import DTYPES, Init, State

if TYPE_CHECKING:
    import torch
    from torch import nn

_BY_THE_MODULE = Init("module")


def require_forward(plan: Plan) -> None:
    """Refuse a plan that has such a node."""
    for node in plan.nodes:
        if node.operator.forward is None:
            raise torch_only(node.operator).at(node.span, node.id)


def make_module(node: PlanNode, registry: Registry) -> nn.Module:
    """A new module for the node, on PyTorch's default device."""
    try:
        return cast("nn.Module", node.operator.module(node, registry))
    except ShapewrightError as error:
        raise error.at(node.span, node.id) from error.__cause__


class Owners:
    """Refuses state that the modules of two nodes share, which only `tie` may bring about."""

    def __init__(self) -> None:
        # The tensors are kept, so that no later one comes to lie at the same address.
        self._claimed: dict[int, tuple[PlanNode, str, torch.Tensor]] = {}

    def claim(self, node: PlanNode, path: str, tensor: torch.Tensor) -> None:
        import torch

        has_memory = tensor.layout is torch.strided and type(tensor.data) is torch.Tensor
        address = (has_memory and tensor.untyped_storage().data_ptr()) or id(tensor)
        owner, other, _ = self._claimed.setdefault(address, (node, path, tensor))
        if owner is not node and not (node.overrides.shares or path in node.overrides.ties):
            raise ShapewrightError(
                "E_REGISTRY",
                f"{path} of {node.operator.alias} is also {other} of the node {owner.id}",
                span=node.span,
                node=node.id,
                fix="make the state in the module's constructor, and share it with tie=",
            )


def module_state(node: PlanNode, registry: Registry, owners: Owners) -> list[State]:
    """The state of the node's module, found without allocating it where that is possible."""
    import torch

    with torch.random.fork_rng(devices=[]):
        try:
            with torch.device("meta"):
                module = make_module(node, registry)
        except (NotImplementedError, RuntimeError, TypeError):  # Its constructor reads values.
            module = make_module(node, registry)
    tensors = module.state_dict(keep_vars=True)
    paths = {each: path for path, each in reversed(tensors.items()) if torch.is_tensor(each)}
    for tensor, path in reversed(paths.items()):
        owners.claim(node, path, tensor)
    return [
        State(
            path,
            tuple(tensor.shape),
            _BY_THE_MODULE,
            DType.F32
            if tensor.is_floating_point()
            else DTYPES.get(str(tensor.dtype).removeprefix("torch."), DType.I64),
            isinstance(tensor, torch.nn.Parameter),
        )
        for path, tensor in tensors.items()
        if torch.is_tensor(tensor) and paths[tensor] == path
    ]
