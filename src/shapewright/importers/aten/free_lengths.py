"""Keeps the length of a sequence free while PyTorch exports the layers that would fix it.

To find their results' shapes, PyTorch unrolls a recurrent layer, and reads a pool's length as a
plain integer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from shapewright.importers.aten.tensors import is_symbolic

_KEY = torch._C.DispatchKey.CompositeImplicitAutograd
_aten = torch.ops.aten


@contextmanager
def free_lengths() -> Iterator[None]:
    with ExitStack() as stack:
        for layer in _aten.lstm.input, _aten.gru.input, _aten.rnn_tanh.input, _aten.rnn_relu.input:
            if unrolled := layer.py_kernels.get(_KEY):
                stack.enter_context(_replaced(layer, partial(_recurrent, unrolled)))
        stack.enter_context(_replaced(_aten.max_pool1d.default, _max_pool))
        yield


@contextmanager
def _replaced(operator: OpOverload, kernel: Callable[..., Any]) -> Iterator[None]:
    """Tensors without values reach a kernel by the dispatcher, or by the decompositions' table."""
    before, decomposition = operator.py_kernels.pop(_KEY, None), decomposition_table.get(operator)
    operator.py_impl(_KEY)(kernel)
    if decomposition:
        decomposition_table[operator] = kernel
    try:
        yield
    finally:
        del operator.py_kernels[_KEY]
        operator._dispatch_cache.clear()
        if before:
            operator.py_impl(_KEY)(before)
        if decomposition:
            decomposition_table[operator] = decomposition


def _recurrent(unrolled: Callable[..., Any], x: torch.Tensor, initial: Any, *rest: Any) -> Any:
    """Results without values, unless values are computed or a graph would record these."""
    *_, is_bidirectional, is_batch_first = rest
    steps = x.transpose(0, 1) if is_batch_first else x
    if get_proxy_mode() or not (is_fake(x) and is_symbolic(steps.shape[0])):
        return unrolled(x, initial, *rest)
    states = [initial] if isinstance(initial, torch.Tensor) else initial
    hidden = x.new_empty(*steps.shape[:2], states[0].shape[2] * (1 + is_bidirectional))
    lasts = (each.new_empty(each.shape) for each in states)
    return hidden.transpose(0, 1) if is_batch_first else hidden, *lasts


def _max_pool(
    x: torch.Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    window = [1, *size], [1, *(stride or size)], [0, *padding], [1, *dilation]
    return _aten.max_pool2d_with_indices(x.unsqueeze(-2), *window, ceil_mode)[0].squeeze(-2)
