"""A program with its signature, its table of state and its digest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import evaluate, typical
from shapewright.ir.nodes import DType, Shape
from shapewright.module.guards import Guard, require
from shapewright.module.signature import Signature

if TYPE_CHECKING:
    from shapewright.ir.program import Program
    from shapewright.plan import Plan
    from shapewright.tensor.training import Training


class Weight(NamedTuple):
    """One tensor of the state. If `tied_to` is a key, this is another name for that tensor."""

    dtype: DType
    shape: Shape
    trainable: bool
    tied_to: str | None = None


class Outline(NamedTuple):
    """A module without its program: plain data, and enough to call code that is cached."""

    signature: Signature
    state: Mapping[str, Weight]
    digest: str | None
    has_plan: bool
    has_limits: bool


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    """A network, whoever wrote it. It is immutable, and holds no weights.

    Make one with `Module.of` or `Plan.to_module`.
    """

    signature: Signature
    state: Mapping[str, Weight]
    lower: Callable[[Training | None], Program]
    """Gives the program as a part of a step of training, or for None in eval mode."""
    known_digest: str | None = None
    """From a producer that can identify the program without building it."""
    read_plan: Callable[[], Plan] | None = None
    has_limits: bool = False
    """Whether the plan's limits can refuse a call."""

    @staticmethod
    def of(
        program: Program,
        guards: Iterable[Guard] = (),
        *,
        frozen: Collection[str] = (),
        ties: Mapping[str, str] = {},
        defaults: Mapping[str, float] = {},
    ) -> Module:
        """The state is the program's weights, and the other names that `ties` gives for them.

        Those of float32 are trainable unless they are `frozen`. `defaults` fill optional inputs.
        """
        state = {
            key: Weight(node.dtype, node.shape, node.dtype is DType.F32 and key not in frozen)
            for key, node in program.weights.items()
        }
        for key in (*frozen, *ties.values()):
            if key not in state:
                raise ShapewrightError("E_ARGUMENT", f"the program has no weight {key!r:.60}")
        for key in ties.keys() & state.keys():
            message = f"{key} is a weight of the program, so it cannot be tied to {ties[key]}"
            raise ShapewrightError("E_ARGUMENT", message)
        state |= {key: state[owner]._replace(tied_to=owner) for key, owner in ties.items()}
        signature = replace(Signature.of(program, guards), defaults=dict(defaults))
        return Module(signature, state, lambda _: program)

    @staticmethod
    def deferred(outline: Outline, read: Callable[[], Module]) -> Module:
        """The module that `read` gives. It is called only when the outline is not enough."""
        return Module(
            outline.signature,
            outline.state,
            lambda step: read().lower(step),
            outline.digest,
            (lambda: read().plan) if outline.has_plan else None,
            outline.has_limits,
        )

    def derived(self, program: Program, name: str | None = None) -> Module:
        """A program that was made from this one, and whose sizes meet the same guards.

        With a `name`, that and this module's digest identify it.
        """
        made, own = Module.of(program), self.signature
        ranges = {
            symbol: own.ranges.get(symbol, values)
            for symbol, values in made.signature.ranges.items()
            if symbol not in own.aliases
        }
        signature = replace(made.signature, guards=own.guards, ranges=ranges, aliases=own.aliases)
        defaults = {key: value for key, value in own.defaults.items() if key in signature.inputs}
        signature = replace(signature, defaults=defaults)
        digest = f"{self.digest} {name}" if name and self.digest else None
        return replace(made, signature=signature, known_digest=digest)

    def bind(self, values: Mapping[str, int]) -> Module:
        """The program in eval mode, with these symbols fixed."""
        from shapewright.ir.passes import bind

        for name in values.keys() - set(self.signature.symbols):
            known = f"it has {listed(self.signature.symbols) or 'none'}"
            raise ShapewrightError("E_ARGUMENT", f"the network has no symbol {name}", fix=known)
        require(self.signature.guards, values, "E_CONSTRAINT")
        guards = (each._replace(size=evaluate(each.size, values)) for each in self.signature.guards)
        remaining = [each for each in guards if not isinstance(each.size, int)]
        bound = Module.of(bind(self.program, values), remaining, defaults=self.signature.defaults)
        return replace(bound, state=self.state)

    def apply(self, state: Mapping[str, Any], /, *inputs: Any, **named: Any) -> Any:
        """The output in eval mode, or a dict of several, as a function for `jit` and `grad`.

        Outside those, it interprets the network on arrays, which is slow.
        """
        from shapewright.module.applying import apply

        return apply(self, state, inputs, named)[0]

    def apply_training(
        self, state: Mapping[str, Any], key: Any, /, *inputs: Any, **named: Any
    ) -> tuple[Any, dict[str, Any]]:
        """As `apply` in training mode, with the buffers that change. The integer `key` seeds it."""
        from shapewright.module.applying import apply

        if key is None:
            raise ShapewrightError(
                "E_ARGUMENT", "key must be an integer, such as the step's number"
            )
        return apply(self, state, inputs, named, key)

    def split_state(self, state: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The trainable parameters, and the rest. A tied tensor is there once, as its owner."""
        from shapewright.module.applying import split_state

        return split_state(self, state)

    @cached_property
    def program(self) -> Program:
        """In eval mode. Weights are named by their state keys, and a tied one by its owner's."""
        return self.lower(None)

    @cached_property
    def digest(self) -> str | None:
        """Modules with one digest have one program. None if a user's composite is in it."""
        if self.known_digest:
            return self.known_digest
        from shapewright.module.digests import digest_of, has_user_composites

        return None if has_user_composites(self.program) else digest_of(self.program)

    @property
    def outline(self) -> Outline:
        return Outline(self.signature, self.state, self.digest, self.has_plan, self.has_limits)

    @property
    def weight_count(self) -> int:
        """The number of elements in the state. A tied tensor counts once."""
        return sum(typical(prod(w.shape)) for w in self.state.values() if not w.tied_to)

    @property
    def has_plan(self) -> bool:
        return self.read_plan is not None

    @property
    def plan(self) -> Plan:
        if self.read_plan is None:
            raise no_plan("this network")
        return self.read_plan()

    def check_limits(self, values: Mapping[str, int]) -> None:
        """Refuse sizes that are beyond the plan's limits, which took each symbol to be 1."""
        if self.has_limits:
            self.plan.bind(**values)

    def __str__(self) -> str:
        from shapewright.ir.format import format_program

        return str(self.plan) if self.has_plan else format_program(self.program)

    def __deepcopy__(self, memo: object) -> Module:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.has_plan:
            return methodcaller("to_module"), (self.plan,)
        from shapewright.module.text import from_json, to_json

        return from_json, (to_json(self),)


def as_module(network: Plan | Module) -> Module:
    return network if isinstance(network, Module) else network.to_module()


def no_plan(what: str) -> ShapewrightError:
    return ShapewrightError(
        "E_UNSUPPORTED",
        f"{what} is tensor IR, and has no plan",
        fix="only a network that was written in the language has one",
    )
