"""Grows a valid network one call at a time, keeping each guess that the solver accepts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from random import Random
from typing import Any

import shapewright as sw
from fuzzing.arguments import SMALL, WIDE, guess_arguments, portable_arguments
from fuzzing.configs import Config, Input, Step, nearest_sizes
from shapewright.dims import evaluate
from shapewright.operators import Operator
from shapewright.operators.names import HNDL_OPERATORS
from shapewright.operators.ports import Port
from shapewright.plan import Plan

OPERATORS = {
    operator.alias: operator
    for operator in sw.Registry.builtins().operators
    if not all(example.network for example in operator.examples)
}
MAX_ELEMENTS = 400_000
MAX_FLOPS = 300_000_000

_FLOAT = "float32"
_GUESSES = 25
_RANKS_BEYOND_HNDL = (1, 1, 6, 7, 8)
# Where the compiler makes most of its choices.
_COMMON = ("conv", "conv", "conv1d", "linear", "linear", "add", "concat", "relu", "layer_norm")
_HEAVY = ("conv", "conv", "conv", "conv1d", "resblock", "deconv", "attention", "transformer_block")
# The port that must be positive, for the result to be finite.
_POSITIVE = {"log": "x", "sqrt": "x", "pow": "x", "div": "b"}


class Grower:
    """`wishes` has a size for each symbol, at which the network stays within the budgets.

    A `portable` network has only the operators and arguments that HNDL has.
    """

    def __init__(self, rng: Random, *, large: bool, symbolic: bool, portable: bool = False) -> None:
        self.config = Config()
        self.wishes = {"B": rng.choice([1, 1, 2, 3] if large else [1, 2, 3, 5, 8])}
        self.names = [name for name in OPERATORS if name in HNDL_OPERATORS or not portable]
        self._rng, self._large, self._symbolic, self._portable = rng, large, symbolic, portable
        self._tensors: dict[str, Input] = {}

    def grow(self, first: str, length: int) -> Config:
        """Up to `length` calls, starting with the operator `first`."""
        for _ in range(100):
            if self._add(OPERATORS[first]):
                break
        for _ in range(4 * length):
            if len(self.config.steps) < length:
                favourites = _COMMON + _HEAVY * self._large
                names = favourites if self._rng.random() < 0.4 else self.names
                self._add(OPERATORS[self._rng.choice(names)])
        widenings = [  # NumPy has no bfloat16 in which to compare them.
            Step((f"{name}_wide",), "cast", {"x": name}, {"dtype": _FLOAT})
            for name in self.config.outputs
            if self._tensors[name].dtype.endswith("float16")
        ]
        return Config(self.config.inputs, (*self.config.steps, *widenings))

    def _add(self, operator: Operator) -> bool:
        for _ in range(_GUESSES):
            config = self._guess(operator)
            if config is None:
                return False
            plan = config.solved()
            if plan and is_affordable(plan, self.wishes):
                self._tensors = config.tensors(plan)
                solved = {name: self._tensors[name] for name in config.inputs}
                self.config = Config(solved, config.steps)
                return True
        return False

    def _guess(self, operator: Operator) -> Config | None:
        rng, inputs, steps = self._rng, dict(self.config.inputs), list(self.config.steps)
        ports = {p.name: p for p in operator.inputs if not p.optional or rng.random() < 0.4}
        if operator.variadic:
            ports = {f"x{n}": operator.inputs[0] for n in range(rng.choice([2, 2, 2, 3]))}
        operands: dict[str, str] = {}
        shapes: list[tuple[Any, ...]] = []
        for name, port in ports.items():
            dtype = _FLOAT if port.dtype in ("compute", "any") else port.dtype
            known = [n for n, each in self._tensors.items() if _fits(each, port, dtype)]
            if dtype == "int64":  # Computed indices need not lie inside a table.
                known = [n for n in known if n in inputs]
            if known and (not operands or rng.random() < 0.6):
                operands[name] = rng.choice(known + known[-1:] * (0 if operands else 8))
            elif operands or dtype != _FLOAT or not steps:
                operands[name] = f"x{len(inputs)}"
                shape = self._shape_beside(shapes[0], port) if shapes else self._shape(port)
                inputs[operands[name]] = Input(dtype, shape)
            else:
                return None
            shapes.append((self._tensors | inputs)[operands[name]].shape)
        if positive := _POSITIVE.get(operator.alias):
            steps.append(Step((f"t{len(steps)}",), "sigmoid", {"x": operands[positive]}, {}))
            operands[positive] = steps[-1].results[0]
        arguments = guess_arguments(rng, operator, shapes, self._large)
        if self._portable:
            arguments = portable_arguments(operator, arguments)
        if operator.required and not {*operator.required} <= {*arguments, operator.input_count}:
            return self._guess(operator)
        outputs = operator.output_names(operator.defaults | arguments)
        results = tuple(f"t{len(steps)}" + f"_{n}" * bool(n) for n in range(len(outputs)))
        unpacks = operator.returns_tuple(outputs)
        return Config(inputs, (*steps, Step(results, operator.alias, operands, arguments, unpacks)))

    def _shape(self, port: Port) -> tuple[Any, ...]:
        rng, rank = self._rng, rank_of(port) or self._rng.choice([2, 3, 3, 3, 4, 4, 4, 5])
        if not (rank_of(port) or self._portable or self._large) and rng.random() < 0.1:
            rank = rng.choice(_RANKS_BEYOND_HNDL)
        width_axis = 1 if rank > 3 else rank - 1
        lengths = {3: (*WIDE, 197, 257), 4: (7, 13, 14, 19, 28, 30, 41, 56)}.get(rank, SMALL)
        shape: list[Any] = ["B"]
        for axis in range(1, rank):
            extent = rng.choice((WIDE if axis == width_axis else lengths) if self._large else SMALL)
            extent = extent if rank <= 5 else 1 + extent % 3
            if self._symbolic and rng.random() < (0.1 if axis == width_axis else 0.7):
                shape.append(f"S{len(self.wishes)}")
                self.wishes[shape[-1]] = extent
            else:
                shape.append(extent)
        return tuple(shape)

    def _shape_beside(self, first: tuple[Any, ...], port: Port) -> tuple[Any, ...]:
        """The shape of a second operand: like the first's, or left to the solver."""
        rng = self._rng
        rank = rank_of(port) or rng.choice([len(first)] * 4 + [2])
        own = [first[axis] if axis < len(first) else ... for axis in range(1, rank)]
        return (first[0], *(rng.choice([n, n, n, ..., ..., 1, rng.choice(SMALL)]) for n in own))


def is_affordable(plan: Plan, wishes: Mapping[str, int]) -> bool:
    sizes = nearest_sizes(plan, wishes)
    if sizes is None:
        return False
    shapes = [shape for node in plan.nodes for shape in node.output_sizes.values()]
    if any(math.prod(evaluate(n, sizes) for n in shape) > MAX_ELEMENTS for shape in shapes):
        return False
    profile = plan.profile(**sizes)
    return profile.forward_flops <= MAX_FLOPS and profile.total_parameters <= 4 * MAX_ELEMENTS


def rank_of(port: Port) -> int | None:
    return len(port.pattern.head) if port.pattern and port.pattern.tail is None else None


def _fits(tensor: Input, port: Port, dtype: str) -> bool:
    has_dtype = port.dtype == "any" or tensor.dtype == dtype
    return has_dtype and rank_of(port) in (None, len(tensor.shape))
