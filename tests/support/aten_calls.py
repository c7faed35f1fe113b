"""Records the ATen calls that PyTorch makes, and repeats each through the table."""

import operator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from shapewright.importers.aten.coverage import why_lacking
from shapewright.importers.aten.dynamo.cuts import Cut
from shapewright.importers.aten.dynamo.pieces import Piece
from shapewright.importers.aten.dynamo.traces import trace
from shapewright.importers.aten.table import ENTRIES, name_of
from shapewright.importers.aten.tensors import inverse
from shapewright.ir.interpreter import interpret


class AtenCall(NamedTuple):
    target: Any
    args: tuple
    kwargs: dict
    result: Any

    def computed_in_float64(self):
        def cast(old, new, tree):
            return tree_map_only(torch.Tensor, lambda x: x.to(new) if x.dtype is old else x, tree)

        args, kwargs = cast(torch.float32, torch.float64, (self.args, self.kwargs))
        return self._replace(
            result=cast(torch.float64, torch.float32, self.target(*args, **kwargs))
        )

    def __str__(self):
        def short(x):
            return f"{x.dtype}{list(x.shape)}{x.stride()}"

        return f"{self.target}{tree_map_only(torch.Tensor, short, (self.args, self.kwargs))}"


def _snapshot(x):
    """With the same strides, even if its elements overlap."""
    if x.layout is not torch.strided or not x.untyped_storage().nbytes():
        return x
    storage = x.untyped_storage().clone()
    return torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())


class Recorder(TorchDispatchMode):
    """`calls` has those of the table's operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, target, types, args=(), kwargs=None):
        result = target(*args, **(kwargs or {}))
        if name_of(target) in ENTRIES:
            parts = tree_map_only(torch.Tensor, _snapshot, (args, kwargs or {}, result))
            self.calls.append(AtenCall(target, *parts))
        return result


def repeated(call, *, natively):
    """Pairs of our result and PyTorch's, or None if the entry refuses the call."""
    graph, inputs = fx.Graph(), []

    def noted(node, value):
        node.meta["val"] = value
        return node

    def placeholder(x):
        inputs.append(noted(graph.placeholder(f"x{len(inputs)}"), x))
        return inputs[-1]

    arguments = tree_map_only(torch.Tensor, placeholder, (call.args, call.kwargs))
    node = noted(graph.call_function(call.target, *arguments), call.result)
    results = call.result if isinstance(call.result, list | tuple) else ()
    picks = [
        noted(graph.call_function(operator.getitem, (node, n)), x)
        for n, x in enumerate(results)
        if x is not None
    ]
    outputs = [each for each in picks or [node] if isinstance(each.meta["val"], torch.Tensor)]
    graph.output(outputs)
    if why_lacking(node) or not any(each.meta["val"].numel() for each in outputs):
        return None
    cut, given = Cut(inputs, [node, *picks], outputs), [each.meta["val"] for each in inputs]
    found = Piece(cut, "accurate", is_training=False).run(*given) if natively else None
    expected = [each.meta["val"] for each in outputs]
    return list(zip(found or _interpreted(cut, given), expected, strict=True))


def _interpreted(cut, given):
    made = trace(cut, Cut((), (), ()), given)
    arrays = {
        each.port: x.permute(each.order).numpy()
        for each, x in zip(made.early.inputs, given, strict=True)
        if each.port
    }
    arrays = {name: x.view(np.int8) if x.dtype == np.uint8 else x for name, x in arrays.items()}
    results = interpret(made.module.program, {**arrays, **made.constants})
    return [
        torch.from_numpy(results[each.port].copy()).view(each.dtype).permute(inverse(each.order))
        if each.port
        else torch.empty(each.shape, dtype=each.dtype)
        for each in made.early.outputs
    ]
