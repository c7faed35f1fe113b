"""Changes to a valid network: some leave sizes for the solver to find, and some are mistakes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random
from typing import Any

from fuzzing.arguments import SMALL, guess_arguments, portable_arguments
from fuzzing.configs import Config, Input, Step
from fuzzing.growing import OPERATORS
from shapewright.dims import evaluate, parse_size
from shapewright.operators import DATA_DTYPES, RANKS
from shapewright.plan.nodes import spelled

_HUGE = (2**20 + 1, 2**31 - 1, 2**31, 2**62, 2**63, 10**30, -(2**63), 1e39, 1e308)

_ODD = (0, 0, -1, -1, 1, -7, 97, 0.0, 0.5, -1.5, 1e-320, True, None, "", "same", "x")
_LISTS = ((), (1,), (0, 0), (2, 1), (-1, -1), (1, 2, 3), (1, 1, 1, 1), (2,) * 7, ("a",), ((1,),))

ODD_VALUES = (*dict.fromkeys(SMALL[:10]), *_ODD[1:], *_LISTS, *_HUGE)


class Variations:
    """`tensors` holds the shapes of the valid network. A change need not keep them true."""

    def __init__(
        self, rng: Random, config: Config, tensors: Mapping[str, Input], names: list[str]
    ) -> None:
        self.config = config
        self.tensors = dict(tensors)
        self._rng, self._names = rng, names
        self._portable = len(names) < len(OPERATORS)

    def withhold(self) -> None:
        """Say less, so that sizes must be solved backwards."""
        changes = [self._omit_arguments, self._hide_operand, self._hide_operand, self._hide_result]
        self._apply(changes if self._portable else [*changes, self._leave_open])

    def hide_rank(self) -> None:
        """Leave a step between tensors of which only the number of elements is sure."""
        self._hide_operand(len(self.config.steps) - 1)
        self._hide_result(0)

    def spoil(self) -> None:
        """Make what is probably a mistake."""
        arguments = [self._wrong_argument, self._wrong_argument, self._other_arguments]
        self._apply([*arguments, self._wrong_input, self._other_operand, self._blind_step])

    def fix_batch(self) -> None:
        """Write a number for the batch."""

        def fixed(each: Input) -> Input:
            batch, *rest = each.shape
            size = parse_size(batch) if isinstance(batch, str) else batch
            return Input(each.dtype, (spelled(evaluate(size, {"B": 2})), *rest))

        self.tensors = {name: fixed(each) for name, each in self.tensors.items()}
        inputs = {name: fixed(each) for name, each in self.config.inputs.items()}
        self.config = replace(self.config, inputs=inputs)

    def end_in_one_number(self) -> None:
        """Give each output a shape that is known whatever comes before it."""
        for name in self.config.outputs:
            flat = self._insert(len(self.config.steps), "flatten", name)
            last = self._insert(len(self.config.steps), "linear", flat, out_features=1)
            self.tensors[last] = Input("float32", (*self.tensors[name].shape[:1], 1))

    def _apply(self, changes: list[Callable[[int], None]]) -> None:
        self._rng.choice(changes)(self._rng.randrange(len(self.config.steps)))

    def _omit_arguments(self, at: int) -> None:
        step = self.config.steps[at]
        operator = OPERATORS[step.operator]
        omitted = [name for name, arg in operator.args.items() if arg.inferable]
        policy = self._rng.choice([None, *operator.policies])
        omitted += operator.policies[policy].requires if policy else ()
        kept = {name: each for name, each in step.arguments.items() if name not in omitted}
        kept |= {"policy": policy} if policy else {}
        self.change(at, arguments=kept)

    def _hide_operand(self, at: int) -> None:
        """Flatten an operand, and give back only the first of its extents."""
        rng, operands = self._rng, self.config.steps[at].operands
        port = rng.choice(list(operands))
        tensor, calls = self.tensors[operands[port]], ["flatten", "linear"][: rng.randint(1, 2)]
        name = operands[port]
        for offset, operator in enumerate(calls):
            name = self._insert(at + offset, operator, name)
        known = tensor.shape[1 : rng.randint(1, len(tensor.shape))]
        prefix = tuple(n if isinstance(n, int) else -1 for n in known)
        name = self._insert(at + len(calls), "reshape", name, shape=prefix)
        self.tensors[name] = tensor
        self.change(at + len(calls) + 1, operands={**operands, port: name})

    def _hide_result(self, at: int) -> None:
        name = self._rng.choice(self.config.outputs)
        dtype, (batch, *extents) = self.tensors[name]
        if all(isinstance(n, int) for n in extents):
            operator = self._rng.choice(["flatten", "reshape"])
            flat = self._insert(len(self.config.steps), operator, name)
            self.tensors[flat] = Input(dtype, (batch, math.prod(extents)))

    def _leave_open(self, at: int) -> None:
        """Write `...` for an argument or for an extent of an input."""
        arguments = self.config.steps[at].arguments
        numbers = [name for name, each in arguments.items() if type(each) in (int, tuple)]
        if numbers and self._rng.random() < 0.6:
            self.change(at, arguments={**arguments, self._rng.choice(numbers): ...})
        else:
            self._change_input(lambda each: each._replace(shape=self.with_extent(each.shape, ...)))

    def _wrong_argument(self, at: int) -> None:
        rng, step = self._rng, self.config.steps[at]
        if declared := OPERATORS[step.operator].args:
            name = rng.choice(list(declared))
            value = rng.choice(rng.choice([SMALL, SMALL, _ODD, _ODD, _LISTS, _HUGE]))
            if type(old := step.arguments.get(name)) is tuple and old and rng.random() < 0.5:
                value = (*old[:-1], value)
            self.change(at, arguments={**step.arguments, name: value})

    def _other_arguments(self, at: int) -> None:
        step = self.config.steps[at]
        self.change(at, arguments=self._guess(step.operator, step.operands))

    def _wrong_input(self, at: int) -> None:
        rng = self._rng

        def wrong(each: Input) -> Input:
            dtype, shape = each
            return rng.choice(
                [
                    Input(rng.choice(["float32", *DATA_DTYPES]), shape),
                    Input(dtype, (*shape, *rng.choices(SMALL, k=7))[: rng.choice(RANKS)]),
                    Input(dtype, self.with_extent(shape, rng.choice(SMALL))),
                    Input(dtype, self.with_extent(shape, rng.choice([1, 1, *_HUGE[:2]]))),
                ]
            )

        self._change_input(wrong)

    def _other_operand(self, at: int) -> None:
        operands = self.config.steps[at].operands
        port = self._rng.choice(list(operands))
        self.change(at, operands={**operands, port: self._rng.choice(self._earlier(at))})
        self.config = self.config.without_unread_inputs()

    def _blind_step(self, at: int) -> None:
        """Put any operator on an operand, whether it fits or not. It may join two branches."""
        rng, operands = self._rng, self.config.steps[at].operands
        joins = [name for name in self._names if not OPERATORS[name].uses_current]
        operator = OPERATORS[rng.choice(rng.choice([self._names, joins]))]
        ports = ["x0", "x1"] if operator.variadic else [port.name for port in operator.inputs]
        port = rng.choice(list(operands))
        given = {each: rng.choice(self._earlier(at)) for each in ports} | {ports[0]: operands[port]}
        arguments = self._guess(operator.alias, given)
        name = self._insert(at, operator.alias, given, **arguments)
        self.change(at + 1, operands={**operands, port: name})

    def with_extent(self, shape: tuple[Any, ...], extent: Any) -> tuple[Any, ...]:
        """The shape with another extent on one axis after the batch."""
        axis = self._rng.randrange(min(1, len(shape) - 1), len(shape))
        return (*shape[:axis], extent, *shape[axis + 1 :])

    def _guess(self, name: str, operands: Mapping[str, str]) -> dict[str, Any]:
        shapes = [self.tensors[each].shape for each in operands.values()]
        arguments = guess_arguments(self._rng, OPERATORS[name], shapes, large=False)
        return portable_arguments(OPERATORS[name], arguments) if self._portable else arguments

    def _earlier(self, at: int) -> list[str]:
        return [*self.config.inputs, *(n for step in self.config.steps[:at] for n in step.results)]

    def _insert(self, at: int, name: str, operands: Any, /, **arguments: Any) -> str:
        """Add a step, and give the name of its first result, which passes for its first operand."""
        operands = {"x": operands} if isinstance(operands, str) else operands
        operator, steps = OPERATORS[name], self.config.steps
        outputs = operator.output_names(
            dict.fromkeys(operator.required, 2) | operator.defaults | arguments
        )
        results = tuple(f"v{len(steps)}_{number}" for number in range(len(outputs)))
        step = Step(results, name, operands, arguments, operator.returns_tuple(outputs))
        self.config = replace(self.config, steps=(*steps[:at], step, *steps[at:]))
        self.tensors |= dict.fromkeys(results, self.tensors[next(iter(operands.values()))])
        return results[0]

    def change(self, at: int, **fields: Any) -> None:
        """Replace some fields of one step."""
        steps = list(self.config.steps)
        steps[at] = steps[at]._replace(**fields)
        self.config = replace(self.config, steps=tuple(steps))

    def _change_input(self, change: Callable[[Input], Input]) -> None:
        inputs = self.config.inputs
        name = self._rng.choice(list(inputs))
        self.config = replace(self.config, inputs={**inputs, name: change(inputs[name])})
