"""Functions of tensors as machine code, and their gradients."""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.ir.arrays import Array
from shapewright.ir.collector import collector_paused
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor
from shapewright.ir.tensor.staging import is_array, is_staging, staging
from shapewright.module import Module
from shapewright.native.dispatch import Call, Dispatcher
from shapewright.native.donation import overwritable, pair_up
from shapewright.native.profiling import KernelTiming, kernel_timings
from shapewright.native.settings import Settings
from shapewright.native.trees import TreeType, read_tree
from shapewright.runtime.locks import new_lock
from shapewright.tensor.functional import asarray, differentiate
from shapewright.tensor.trees import Structure, Tree, flatten, tree_map, unflatten

MAX_TRACES = 32
"""Each holds memory for its values, and its own copy of the constants."""

Function = Callable[..., Any]
Positions = int | Sequence[int]


class _Static(NamedTuple):
    """An argument that the function sees as it is."""

    value: Hashable
    marks: tuple[object, ...]


_Arguments = Mapping[int | str, TreeType | _Static]
"""By position or name."""


class _Compiled(NamedTuple):
    call: Call
    structure: Structure
    """Of the result."""
    kept: Sequence[int]
    """The leaves that are inputs of the code. It overwrites the others."""
    donors: Mapping[int, int]
    """For some outputs, the leaf whose memory they take."""


class Jitted:
    """What `jit` gives. Calls from several threads are safe."""

    def __init__(
        self,
        function: Function,
        settings: Settings,
        static: Collection[int | str] = (),
        donated: Collection[int] = (),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.compilations = 0
        """How many kinds of call have been traced."""
        self._function, self._settings = function, settings
        self._static, self._donated = static, donated
        self._traces: OrderedDict[Hashable, _Compiled] = OrderedDict()
        self._tracing = new_lock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(MethodType(self, instance))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it has taken its function's, as a decorator does. A copy has no traces."""
        name = getattr(self, "__qualname__", "")
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return Jitted, (self._function, self._settings, self._static, self._donated)

    @coding_memory_errors("this call")
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_staging():
            given = {
                place: value if place in self._static else tree_map(asarray, value)
                for place, value in _by_place(args, kwargs).items()
            }
            return _called(self._function, given)
        compiled, leaves = self._prepared(args, kwargs)
        inputs, outputs = _ports(compiled, leaves)
        compiled.call.run(inputs + outputs)
        return unflatten(compiled.structure, outputs)

    @coding_memory_errors("profiling")
    def profile(self, /, *args: Any, repeats: int = 20, **kwargs: Any) -> list[KernelTiming]:
        """The least time that each kernel takes over `repeats` calls. No argument is changed."""
        compiled, leaves = self._prepared(args, kwargs)
        inputs, outputs = _ports(compiled, [each.copy() for each in leaves])
        return kernel_timings(compiled.call, inputs + outputs, repeats)

    def _prepared(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[_Compiled, list[Array]]:
        leaves: list[Array] = []
        arguments: dict[int | str, TreeType | _Static] = {}
        for place, value in _by_place(args, kwargs).items():
            if place in self._static:
                arguments[place] = _static(value, place)
            else:
                arrays, arguments[place] = read_tree(value, f"argument {place}")
                leaves += arrays
        key = tuple(arguments.items())
        if not (compiled := self._traces.get(key)):
            with self._tracing:
                compiled = self._traces[key] = self._traces.get(key) or self._compile(arguments)
                if len(self._traces) > MAX_TRACES:
                    self._traces.popitem(last=False)
        return compiled, leaves

    def _compile(self, arguments: _Arguments) -> _Compiled:
        given: dict[int | str, Any] = {}
        inputs: dict[str, Node] = {}
        donated: dict[str, Node] = {}
        for place, kind in arguments.items():
            if isinstance(kind, _Static):
                given[place] = kind.value
            else:
                given[place], nodes = kind.placeholders(f"argument.{place}")
                inputs |= nodes
                donated |= nodes if place in self._donated else {}
        with staging() as stage, collector_paused():
            results, structure = flatten(_called(self._function, given))
            outputs = {f"result.{n}": asarray(each).node for n, each in enumerate(results)}
        program = _closed(Program(inputs, outputs, origins=stage.origins))
        in_place, call = pair_up(outputs, donated), Call(None, (), ())
        if outputs:
            module = Module.of(program)
            code = Dispatcher(
                module, stage.constants, self._settings, specialise=1, in_place=in_place
            )
            call = code.at({})
        self.compilations += 1
        numbers = {name: number for number, name in enumerate(inputs)}
        donors = {n: numbers[in_place[name]] for n, name in enumerate(outputs) if name in in_place}
        return _Compiled(call, structure, sorted({*numbers.values()} - {*donors.values()}), donors)


@dataclass(frozen=True)
class _Method:
    # A bound `Jitted`. Python's own bound method would give `profile` no instance.
    __wrapped__: MethodType

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__.profile(self.__self__, *args, **kwargs)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.__wrapped__.__doc__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.__wrapped__.__reduce__()


def jit(
    function: Function | None = None,
    *,
    static_argnums: Positions = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: Positions = (),
    threads: int | None = None,
    numerics: str = "fast",
) -> Any:
    """`function`, traced for each set of shapes and run as one native call, on NumPy arrays.

    Its arguments and results are trees of arrays. Static arguments reach it as they are, and are
    a part of what is traced. Results may overwrite donated arguments, so do not use those again.
    Without a function, this gives a decorator.
    """
    settings = Settings.of(numerics, threads)
    names = _names(static_argnames)
    static: set[int | str] = {*_positions("static_argnums", static_argnums), *names}
    donated = set(_positions("donate_argnums", donate_argnums))

    def decorate(function: Function) -> Jitted:
        _require_function(function, "jit")
        return Jitted(function, settings, _by_position_and_name(function, static), donated)

    return decorate if function is None else decorate(function)


def value_and_grad(function: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives `function`'s scalar, and its gradient with respect to an argument.

    A gradient has its argument's structure, and several `argnums` give a tuple. With `has_aux`,
    `function` returns `(value, aux)`. Outside `jit`, each call traces it again.
    """
    _require_function(function, "grad")
    positions = _positions("argnums", argnums)

    @functools.wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        if (last := max(positions, default=0)) >= len(args):
            message = f"the gradient is of argument {last}, but {len(args)} were given by position"
            raise ShapewrightError("E_ARGUMENT", message)
        if not is_staging():
            return run_once(both, args, kwargs, traced=positions)

        def of_chosen(chosen: Tree) -> Any:
            replaced = dict(zip(positions, chosen, strict=True))
            return function(*(replaced.get(n, each) for n, each in enumerate(args)), **kwargs)

        value, slopes = differentiate(of_chosen, tuple(args[n] for n in positions), has_aux=has_aux)
        return value, slopes if isinstance(argnums, Sequence) else slopes[0]

    return both


def grad(function: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """As `value_and_grad`, but it gives only the gradient, or `(gradient, aux)`."""
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slopes = both(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return gradient


def run_once(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], traced: Collection[int]
) -> Any:
    """Trace and run a call. Outside the arguments that are `traced`, only arrays become tensors."""
    given = _by_place(args, kwargs)
    places = [p for p in given if p in traced or any(map(is_array, flatten(given[p])[0]))]

    def arrays_in(tree: Tree) -> Tree:
        return tree_map(lambda leaf: leaf if is_array(leaf) else None, tree)

    def with_tensors(tree: Tree, tensors: Tree) -> Tree:
        return tree_map(lambda leaf, tensor: leaf if tensor is None else tensor, tree, tensors)

    def of_arrays(*trees: Tree) -> Any:
        pairs = zip(places, trees, strict=True)
        seen = {p: tree if p in traced else with_tensors(given[p], tree) for p, tree in pairs}
        return _called(function, given | seen)

    return jit(of_arrays)(*(given[p] if p in traced else arrays_in(given[p]) for p in places))


def _by_place(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, Any]:
    given: dict[int | str, Any] = dict(enumerate(args))
    given.update(kwargs.items())
    return given


def _called(function: Function, given: Mapping[int | str, Any]) -> Any:
    named = {place: value for place, value in given.items() if isinstance(place, str)}
    return function(*(value for place, value in given.items() if place not in named), **named)


def _ports(compiled: _Compiled, leaves: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    inputs, donors = [leaves[number] for number in compiled.kept], compiled.donors
    reused = iter(overwritable([leaves[number] for number in donors.values()], inputs))
    kinds = enumerate(compiled.call.outputs)
    return inputs, [next(reused) if n in donors else np.empty(*kind) for n, kind in kinds]


def _closed(program: Program) -> Program:
    known = set(program.inputs.values())
    for node in post_order(program.outputs.values()):
        if node.op is Op.INPUT and node not in known:
            raise ShapewrightError(
                "E_CAPTURE",
                f"the result depends on a {Tensor(node)} from another trace",
                fix="return tensors from a traced function, and do not store them elsewhere",
            )
    return program


def _static(value: Any, place: int | str) -> _Static:
    try:
        hash(value)
    except TypeError:
        message = f"the static argument {place} must be hashable, unlike a {type(value).__name__}"
        raise ShapewrightError("E_ARGUMENT", message) from None
    return _Static(value, _marks(value))


def _marks(value: Any) -> tuple[object, ...]:
    """What tells apart equal values that trace differently: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_marks, value)
    return type(value), isinstance(value, float | np.floating) and bool(np.signbit(value))


def _by_position_and_name(function: Function, places: set[int | str]) -> set[int | str]:
    """A caller may pass a parameter in either way."""
    try:
        parameters = inspect.signature(function).parameters.values() if places else ()
    except ValueError:  # Some built-in functions do not tell.
        return places
    pairs = [(n, p.name) for n, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD]
    return places.union(*(pair for pair in pairs if not places.isdisjoint(pair)))


def _positions(name: str, given: Positions) -> list[int]:
    listed = given if isinstance(given, Sequence) else [given]
    positions = [checked_number(name, each, int, least=0) for each in listed]
    if len(set(positions)) < len(positions):
        raise ShapewrightError("E_ARGUMENT", f"{name} names an argument twice")
    return positions


def _names(given: str | Iterable[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(each, str) for each in names):
        message = f"static_argnames takes the names of arguments, not {given!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message)
    return names


def _require_function(function: object, user: str) -> None:
    if not callable(function):
        raise ShapewrightError("E_ARGUMENT", f"{user} takes a function, not {function!r:.60}")
