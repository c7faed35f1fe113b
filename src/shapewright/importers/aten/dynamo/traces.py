"""A cut as a module, traced at the sizes of a call."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx

from shapewright import dims
from shapewright.importers import segments
from shapewright.importers.aten.coverage import new_tracer
from shapewright.importers.aten.dynamo.cuts import Cut
from shapewright.importers.aten.tensors import (
    TORCH_DTYPES,
    from_bits,
    inverse,
    is_symbolic,
    memory_order,
    numpy_dtype,
    stored_dtype,
    to_bits,
)
from shapewright.importers.aten.translation import Translation, traced
from shapewright.importers.stages import ENTROPY, Stage, Values
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.collector import collector_paused
from shapewright.ir.nodes import Node, Shape
from shapewright.ir.program import Program
from shapewright.ir.tensor import placeholder
from shapewright.module import Module
from shapewright.native.dispatch import Transform

KEY = "key"
"""The port of the integer from which all of a call's random numbers are made."""


class Layout(NamedTuple):
    """A tensor at a port, which has the axes in the order of its memory."""

    port: str | None
    """None if the tensor is empty."""
    dtype: torch.dtype
    shape: Shape
    order: tuple[int, ...]


class Half(NamedTuple):
    """The tensors on one side of the pause. An input that is a number has no layout."""

    inputs: Sequence[Layout | None]
    outputs: Sequence[Layout]


@dataclass(frozen=True, eq=False)
class Trace:
    stage: Stage
    module: Module
    constants: Mapping[str, Array]
    early: Half
    late: Half
    parameters: frozenset[str]
    """The ports of the inputs that are an `nn.Parameter`."""

    def admit(self, arguments: Sequence[Any]) -> Values | None:
        """The value of each symbol, if the trace is right for these arguments."""
        return self.stage.admit(list(map(_numbers, arguments)), {})

    @property
    def late_ports(self) -> frozenset[str]:
        layouts = *self.late.inputs, *self.late.outputs
        return frozenset(each.port for each in layouts if each and each.port)

    def transform(self, weights: Collection[str]) -> Transform:
        """Makes weights of some inputs. It comes after tracing, which must not see their values."""
        names = frozenset(weights), self.late_ports, self.parameters
        return Transform(str([sorted(each) for each in names]), partial(_finished, *names))


def trace(early: Cut, late: Cut, arguments: Sequence[Any]) -> Trace:
    """`arguments` are the early inputs. The shapes of the late ones follow from those."""
    state, ports = new_tracer(), _Ports()
    with state.active(), collector_paused():
        given = [ports.take(*pair) for pair in zip(early.inputs, arguments, strict=True)]
        ports.translation.translate(early.nodes)
        first = Half(given, list(map(ports.give, early.outputs)))
        inputs, ports.inputs = ports.inputs, {}
        given = list(map(ports.take_late, late.inputs))
        ports.translation.translate(late.nodes)
        second = Half(given, list(map(ports.give, late.outputs)))
        if state.draws:
            inputs[KEY] = state.slot(ENTROPY, ()).node
        state.end_stage(())
        module, _ = segments.cut(
            inputs | ports.inputs, ports.outputs, state.sizes, {}, state.weights
        )
    constants = {key: state.weights[key] for key in module.state}
    pairs = zip(first.inputs, arguments, strict=True)
    named = (each and each.port for each, x in pairs if isinstance(x, torch.nn.Parameter))
    return Trace(state.stages[0], module, constants, first, second, frozenset(filter(None, named)))


def shape_at(layout: Layout, values: Values) -> tuple[int, ...]:
    return tuple(dims.value_of(size, lambda symbol: values[symbol.name]) for size in layout.shape)


def _numbers(argument: Any) -> tuple[int, ...]:
    return tuple(argument.shape) if isinstance(argument, torch.Tensor) else (argument,)


class _Ports:
    def __init__(self) -> None:
        self.translation = Translation()
        self.inputs: dict[str, Node] = {}
        self.outputs: dict[str, Node] = {}

    def take(self, node: fx.Node, argument: Any) -> Layout | None:
        x, is_tensor = traced(node), isinstance(argument, torch.Tensor)
        sizes = x.shape if is_tensor else [x]
        own = tracer().expect(_numbers(argument), ["s" if is_symbolic(n) else None for n in sizes])
        self.translation.name_sizes(sizes, own)
        if is_tensor:
            return self._input(node, tuple(map(tracer().sizes.simplified, own)), argument.dtype)
        self.translation.known[node] = own[0]
        return None

    def take_late(self, node: fx.Node) -> Layout | None:
        x = traced(node)
        return self._input(node, tuple(map(self.translation.size, x.shape)), x.dtype)

    def give(self, node: fx.Node) -> Layout:
        value, order, name = self.translation[node], memory_order(traced(node)), None
        if not value.is_empty:
            name = f"output {len(self.outputs)}"
            self.outputs[name] = to_bits(value).permute(order).node
        return Layout(name, TORCH_DTYPES[value.dtype], value.shape, order)

    def _input(self, node: fx.Node, shape: Shape, dtype: torch.dtype) -> Layout:
        order, known = memory_order(traced(node)), self.translation.known
        if 0 in shape:
            known[node] = Value.empty(shape, numpy_dtype(dtype))
            return Layout(None, dtype, shape, order)
        name = f"input {len(known)}"
        bits = placeholder(name, [shape[axis] for axis in order], stored_dtype(dtype))
        self.inputs[name], known[node] = bits.node, from_bits(bits.permute(inverse(order)), dtype)
        return Layout(name, dtype, shape, order)


def _finished(
    weights: frozenset[str], late: frozenset[str], parameters: frozenset[str], program: Program
) -> Program:
    fixed = {
        node: build.weight(name, node.dtype, node.shape)
        for name, node in program.inputs.items()
        if name in weights
    }
    inputs = {name: node for name, node in program.inputs.items() if name not in weights}
    outputs = {name: build.substitute(node, fixed) for name, node in program.outputs.items()}
    return replace(program, inputs=inputs, outputs=outputs, late=late, parameters=parameters)
