"""The vocabulary in which an operator states how its shapes and arguments are related."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr, Size, Symbol, bounds, substitute
from shapewright.operators.arguments import Formula
from shapewright.operators.binding import Call
from shapewright.operators.ports import RANKS
from shapewright.operators.providers import Provider
from shapewright.solver import (
    BlockedError,
    Claim,
    Condition,
    Slot,
    System,
    UnexplainedError,
    claims_of,
    traceable,
)

CONSTRAINT = "E_CONSTRAINT"


@dataclass
class Problem:
    """What the rules of all nodes share while a network is being solved.

    `named` gives the unknowns that some of the user's symbols stand for. `constants` are claims
    whose left side may not vary at run time. `stretches` make an open size equal the 1 that it
    met, before any last resort is used, and `usual_ranks` are used after all of those.
    """

    system: System
    providers: Mapping[str, Provider]
    named: dict[Symbol, Size] = field(default_factory=dict)
    constants: list[Claim] = field(default_factory=list)
    stretches: deque[tuple[Shapes, Callable[[Shapes], None]]] = field(default_factory=deque)
    last_resorts: deque[tuple[Shapes, Callable[[Shapes], None]]] = field(default_factory=deque)
    usual_ranks: deque[tuple[Shapes, Callable[[Shapes], None]]] = field(default_factory=deque)
    failures: list[tuple[Shapes, ShapewrightError]] = field(default_factory=list)


class Shapes:
    """One node, as its operator's `relation` sees it.

    A relation states facts, and the solver uses each in every direction. Sizes may be unknown, so
    compute with them but do not compare them. `rank`, `axes`, `value` and `args` give what can be
    branched on: if that is not known yet, the relation stops and is run again when it is.
    """

    def __init__(
        self,
        problem: Problem,
        call: Call,
        slots: Mapping[str, Slot],
        dtypes: Mapping[str, str],
        node: Any,
    ) -> None:
        self.problem = problem
        self.system = problem.system
        self.call = call
        self.slots = slots
        self.dtypes = dtypes
        self.node = node
        self.sizes: dict[str, Any] = {}  # Those of the pattern, and the open arguments.
        self.recorded: dict[str, Any] = {}
        self._ranks_read: list[Slot] = []

    @property
    def args(self) -> Any:
        """The arguments, as attributes. Reading one that is being solved for waits for it."""
        return _Arguments(self)

    @property
    def inputs(self) -> list[str]:
        """The input ports that are in use."""
        return [port for port in self.slots if port not in self.call.outputs]

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.call.outputs

    @property
    def policy(self) -> str | None:
        return self.call.policy

    def __getitem__(self, name: str) -> Any:
        """A size of the shape pattern, or an argument whose integers may still be unknown."""
        value = self.sizes.get(name)
        if value is None:
            if name not in self.call.args:
                value = self.system.unknown(name)
            elif name in self.call.open:
                value = self._open(name, self.call.args[name])
            else:
                return self.call.args[name]
            self.sizes[name] = value
        return self.system.resolve(value) if self._can_resolve(value) else value

    def unknown(self, label: str, low: int = 1) -> Size:
        """A new size to be solved for."""
        return self.system.unknown(label, low)

    def has_rank(self, port: str) -> bool:
        return self.slots[port].axes is not None

    def rank(self, *ports: str) -> int:
        """The rank of whichever of these ports is the first to have one."""
        for port in ports:
            slot = self.slots[port]
            if slot.axes is not None:
                self._ranks_read.append(slot)
                return len(slot.axes)
        raise BlockedError(*(self.slots[port] for port in ports))

    def axes(self, port: str, rank: int | None = None, code: str = CONSTRAINT) -> tuple[Size, ...]:
        """The extents of a port, batch first. With `rank`, it must have that rank."""
        slot = self.slots[port]
        axes = slot.read(self.system)
        if axes is None:
            if rank is None:
                raise BlockedError(slot)
            self._check_rank(port, rank, code)
            axes = tuple(self.system.unknown(f"axis {k} of {port}") for k in range(rank))
            slot.fill(self.system, axes, self, self._ranks_read)
        elif rank is None:
            self._ranks_read.append(slot)
        elif rank != len(axes):
            self.refute_rank(port, "==", rank, code)
        return axes

    def set(self, port: str, axes: Iterable[Size], code: str = CONSTRAINT) -> None:
        """A port has exactly these extents."""
        slot, system, axes = self.slots[port], self.system, tuple(axes)
        if slot.axes is not None:
            for k, pair in enumerate(zip(self.axes(port, len(axes), code), axes, strict=True)):
                if pair[0] is not pair[1]:
                    self.equal(*pair, f"axis {k} of {port}", code)
            return
        self._check_rank(port, len(axes), code)
        if system.explain:
            named = ((f"axis {k} of {port}", axis) for k, axis in enumerate(axes))
            axes = tuple(traceable(system, axis, self, what, code) for what, axis in named)
        for k, axis in enumerate(axes):
            if (axis if type(axis) is int else bounds(axis)[0]) < 1:
                self.at_least(axis, 1, f"axis {k} of {port}", code)
        slot.fill(system, axes, self, self._ranks_read)

    def same(self, *ports: str) -> None:
        """These ports have one shape."""
        self.rank(*ports)
        axes = self.axes(next(port for port in ports if self.has_rank(port)))
        for port in ports:
            self.set(port, axes)

    def equal(self, left: Size, right: Size, what: str, code: str = CONSTRAINT) -> None:
        """Two sizes are equal. `what` names the quantity in messages, like "the width"."""
        if left is not right and not (type(left) is type(right) and left == right):
            self.system.require(Claim(self, what, left, "==", right, code))

    def at_least(self, size: Size, low: Size, what: str, code: str = CONSTRAINT) -> None:
        if not (type(size) is int and type(low) is int and size >= low):
            self.system.require(Claim(self, what, size, ">=", low, code))

    def at_most(self, size: Size, high: Size, what: str, code: str = CONSTRAINT) -> None:
        if not (type(size) is int and type(high) is int and size <= high):
            self.system.require(Claim(self, what, size, "<=", high, code))

    def holds(self, condition: Condition, what: str) -> None:
        """A condition holds, which `what` spells out."""
        for claim in claims_of(condition, self, f"a size in {what}"):
            self.system.require(claim)

    def divides(self, divisor: Size, size: Size, what: str, code: str = CONSTRAINT) -> Size:
        """`size`, which `what` names, is a multiple of `divisor`. Returns the quotient."""
        if isinstance(divisor, Expr):
            quotient = self.unknown(what)
            self.equal(size, quotient * divisor, what, code)
            return quotient
        if size % divisor != 0:
            self.system.require(Claim(self, what, size, "multiple of", divisor, code))
        return size // divisor

    def fixed(self, size: Size, what: str) -> None:
        """`size` may not vary at run time, because the state's shape depends on it."""
        if type(size) is not int:
            self.problem.constants.append(Claim(self, what, size, "==", size))

    def peek(self, size: Size) -> Size | None:
        """The size, if it is solved by now: an integer, or an expression in run-time symbols."""
        size = self.system.resolve(size)
        return size if self.system.is_solved(size) else None

    def value(self, *sizes: Size) -> Size:
        """The first of these sizes to be solved, as `peek` gives it."""
        for size in sizes:
            if (value := self.peek(size)) is not None:
                return value
        resolved = map(self.system.resolve, sizes)
        raise BlockedError(*(each for size in resolved for each in self.system.unknowns_in(size)))

    def infer(self, name: str, size: Size) -> None:
        """The integer argument `name` equals `size`."""
        if self.call.args[name] is ... and name not in self.sizes:
            self.sizes[name] = size
        else:
            self.equal(size, traceable(self.system, self[name], self, name), name)

    def record(self, name: str, value: Any) -> None:
        """Store `value`, which may hold unknown sizes, as an argument in the plan."""
        self.recorded[name] = value

    def fail(self, code: str, message: str, fix: str | None = None) -> NoReturn:
        raise ShapewrightError(code, message, fix=fix)

    def separately(self, rule: Callable[..., None], *arguments: Any) -> None:
        """Run `rule(self, *arguments)`. If it has to wait, the caller still goes on."""
        self.system.run(self._guarded, rule, arguments)

    def last_resort(self, rule: Callable[[Shapes], None]) -> None:
        """Run `rule(self)` only if the network would otherwise be ambiguous."""
        self.problem.last_resorts.append((self, rule))

    def usual_rank(self, port: str, rank: int) -> None:
        """A port has this rank if nothing else in the network gives it one."""

        def assume(s: Shapes) -> None:
            if not s.has_rank(port):
                s.axes(port, rank)

        if not self.has_rank(port):
            self.problem.usual_ranks.append((self, assume))

    def refute_rank(self, port: str, relation: Any, rank: int, code: str = CONSTRAINT) -> NoReturn:
        """Report that the rank of a port is not `==`, `>=` or `<=` to `rank`, and stop."""
        slot = self.slots[port]
        claim = Claim(self, f"the rank of {port}", len(slot.axes or ()), relation, rank, code)
        slot.refute_rank(self.system, claim, self._ranks_read)
        # Other rules take for granted its rank, and those that the pattern has yet to check.
        wrong = [name for name in self.slots if name == port or self._breaks_pattern(name)]
        self.slots = {**self.slots, **{name: Slot() for name in wrong}}
        raise BlockedError

    def argument(self, name: str) -> Any:
        """An argument with all its sizes solved."""
        value = self[name]
        if isinstance(value, tuple):
            return tuple(self._settled(name, item) for item in value)
        return self._settled(name, value)

    def _settled(self, name: str, value: Any) -> Any:
        if value is ...:
            raise BlockedError
        if isinstance(value, Expr):
            value = self.value(value)
            if not (isinstance(value, int) or self.call.operator.args[name].symbolic):
                self.fail(CONSTRAINT, f"{name} cannot vary at run time, but it would be {value}")
        return value

    def _open(self, name: str, value: Any) -> Any:
        arg, named = self.call.operator.args[name], self.problem.named
        if isinstance(value, Formula):
            sizes = [self.value(substitute(size, named)) for size in value.sizes]
            if varying := [size for size in sizes if isinstance(size, Expr)]:
                self.fail(CONSTRAINT, f"{name} cannot vary at run time, as {varying[0]} does")
            return arg.accept(name, value.compute(*sizes))
        if isinstance(value, tuple):
            return tuple(self._open(name, item) for item in value)
        if value is ... and arg.dim:
            return self[arg.dim]
        if not (isinstance(value, Expr) or (value is ... and arg.holds_integers)):
            return value
        low, high = arg.integer_range
        unknown = self.system.unknown(name, low, high)
        if value is not ...:
            self.equal(unknown, substitute(value, named), name, "E_ARGUMENT")
        return unknown

    def _breaks_pattern(self, port: str) -> bool:
        pattern, axes = self.call.operator.port(port).pattern, self.slots[port].axes
        return pattern is not None and axes is not None and not pattern.allows(len(axes))

    def _can_resolve(self, value: Any) -> bool:
        return isinstance(value, Expr) and not self.system.explain

    def _check_rank(self, port: str, rank: int, code: str) -> None:
        if rank not in RANKS:
            self.fail(code, f"{port} would have rank {rank}; ranks are {RANKS[0]} to {RANKS[-1]}")

    def _guarded(self, rule: Callable[..., None], arguments: Sequence[Any]) -> None:
        try:
            rule(self, *arguments)
        except ShapewrightError as error:
            if not self.system.explain:
                raise UnexplainedError from None
            self.problem.failures.append((self, error))
        except Exception as error:
            # After a fault, a user's rule may meet sizes that no sound network would show it.
            is_after_fault = self.system.conflicts or self.problem.failures
            if isinstance(error, BlockedError) or not is_after_fault:
                raise


class _Arguments:
    __slots__ = ("_shapes",)

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes

    def __getattr__(self, name: str) -> Any:
        call = self._shapes.call
        if name not in call.args:
            raise AttributeError(f"{call.operator.alias} has no argument {name}")
        return self._shapes.argument(name) if name in call.open else call.args[name]
