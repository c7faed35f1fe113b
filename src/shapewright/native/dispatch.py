"""The one path from a module to machine code: compile, cache, and choose the code for a call."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native.arrays import dtype_of
from shapewright.native.retuning import outgrown_symbol, tuned_for_long
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import Executable, Image, cached_image
from shapewright.runtime.cache import read_entry, write_entry
from shapewright.runtime.executable import Sizes, measure_at
from shapewright.runtime.locks import new_lock
from shapewright.weights.files import release
from shapewright.weights.modules import narrowed_keys

if TYPE_CHECKING:
    from shapewright.ir.program import Program

# Where generic code cannot serve, each set of sizes has its own, with its own packed weights.
MAX_SPECIALISATIONS = 8
_MAX_RETUNED_BYTES = 2**30  # Larger weights are not packed a second time just for speed.

Values = Mapping[str, int]
"""The value of each symbol."""


class Call(NamedTuple):
    """A program at one set of sizes. An empty batch needs no code."""

    executable: Executable | None
    sizes: Sizes
    outputs: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]
    resident: Sequence[Array] = ()
    """The last inputs, which are the same arrays in every call."""

    def run(self, arrays: Sequence[Array]) -> None:
        """Run on dense arrays that are as the program says: the inputs, and then the outputs."""
        if self.executable:
            self.executable(arrays, self.sizes)


class Transform(NamedTuple):
    """A pass that follows the binding of sizes, as a gradient does: knowing them, it does better.

    `digest` identifies the pass and all that it holds. With None, no code is cached on disk.
    """

    digest: str | None = ""
    apply: Callable[[Program], Program] = lambda program: program


UNCHANGED = Transform()
UNCACHED = Transform(digest=None)


class _Code(NamedTuple):
    executable: Executable
    resident: Sequence[Array]

    def at(self, sizes: Sizes) -> Call:
        image = self.executable.image
        measure = measure_at(image, sizes)
        # A decoder has many KV caches of one shape.
        alike = {(port.shape, port.dtype): port for port in image.outputs}
        found = {key: (tuple(map(measure, p.shape)), dtype_of(p)) for key, p in alike.items()}
        outputs = [found[port.shape, port.dtype] for port in image.outputs]
        return Call(self.executable, sizes, outputs, self.resident)


class Dispatcher:
    """A module with its weights, and the machine code that its calls have needed so far.

    Generic code takes sizes at run time. A specialisation is for one set of them: it is faster,
    but takes time to compile and has memory of its own. The first `specialise` sets of sizes get
    one each. From then on generic code serves all, tuned as `varying` says or else for the first.
    With `retunes`, calls that outgrow that tuning share a second piece of generic code.

    `in_place` names, for some outputs, the input that they replace; a call passes only the output.
    `resident` has the arrays of the last inputs and outputs by name, and a call leaves out those
    outputs. A float32 weight whose array is float16, or uint16 for bfloat16, stays so in memory.

    Threads take turns to compile. One whose code exists takes no lock.
    """

    def __init__(
        self,
        module: Module,
        weights: Mapping[str, Array],
        settings: Settings,
        varying: Varying | None = None,
        *,
        specialise: int = 0,
        retunes: bool = False,
        transform: Transform = UNCHANGED,
        in_place: Mapping[str, str] = {},
        resident: Mapping[str, Array] = {},
    ) -> None:
        self.module = module
        self.compilations = 0
        """How many pieces of code have been compiled or taken from the disk cache."""
        self._weights, self._settings, self._varying = weights, settings, varying
        self._specialise, self._transform = specialise, transform
        self._in_place, self._resident = in_place, resident
        self._retunes = retunes and sum(x.nbytes for x in weights.values()) <= _MAX_RETUNED_BYTES
        self._compiling = new_lock()
        self.reset([])

    def reset(self, history: Sequence[Values]) -> None:
        """Drop all code, and go on as if these sizes had been met. No call may be under way."""
        self.history = list(history)
        """The first sizes met. They decide which code runs, and so how sums are rounded."""
        self._specialisations: OrderedDict[frozenset[tuple[str, int]], Call] = OrderedDict()
        self._generic: tuple[_Code, Varying] | None = None
        self._retuned: dict[str, _Code] = {}  # by the symbol that is long
        self._has_tried_generic = False

    def compile_generic(self) -> bool:
        """Compile for every size now, if that is not yet done. Tells whether it is possible."""
        if not self._has_tried_generic:
            with self._compiling:
                self._try_generic({})
        return self._generic is not None

    def at(self, values: Values) -> Call:
        """The call for these values of the symbols, which must meet the module's guards."""
        if call := self._existing(values):
            return call
        with self._compiling:
            history = self.history if values in self.history else [*self.history, values]
            if len(history) > self._specialise:
                self._try_generic(history[0])
            self._retune(values)
            call = self._existing(values) or self._new_specialisation(values)
            self.history = history[: self._specialise + 1]
            return call

    def _existing(self, values: Values) -> Call | None:
        key = frozenset(values.items())
        if call := self._specialisations.get(key):
            if self._has_tried_generic:  # Until then, none is evicted.
                with suppress(KeyError):  # Another thread may just have evicted it.
                    self._specialisations.move_to_end(key)
        elif self._generic:
            code, varying = self._generic
            if name := self._outgrown(values):
                if name not in self._retuned:
                    return None
                code = self._retuned[name]
            if (sizes := varying.sizes(code.executable.image.sizes, values)) is not None:
                call = code.at(sizes)
        return call

    def _outgrown(self, values: Values) -> str | None:
        if not (self._retunes and self._generic):
            return None
        code, varying = self._generic
        return outgrown_symbol(code.executable.image, varying, values)

    def _retune(self, values: Values) -> None:
        if self._generic and (name := self._outgrown(values)) and name not in self._retuned:
            code, varying = self._generic
            self._retuned[name] = self._provable(tuned_for_long(varying, name)) or code

    def _try_generic(self, first: Values) -> None:
        if self._has_tried_generic:
            return
        self._specialisations.clear()
        varying = self._varying or Varying.of(self.module, first)
        if code := self._provable(varying):
            self._generic = code, varying
        self._has_tried_generic = True

    def _provable(self, varying: Varying) -> _Code | None:
        """Generic code, unless it cannot be proved safe for all sizes."""
        key = self._cache_key({}, varying)
        try:
            if not (key and read_entry(f"{key} needs sizes")):
                return self._load({}, varying)
        except ShapewrightError as error:
            if not varying.forms or error.code != "E_UNSUPPORTED":
                raise
            if key:  # Finding that out takes as long as compiling.
                write_entry(f"{key} needs sizes", True)
        return None

    def _new_specialisation(self, values: Values) -> Call:
        call = self._load(values, Varying()).at(())
        self._specialisations[frozenset(values.items())] = call
        if len(self._specialisations) > max(self._specialise, MAX_SPECIALISATIONS):
            self._specialisations.popitem(last=False)
        return call

    def _cache_key(self, fixed: Values, varying: Varying) -> str | None:
        module, transform = self.module, self._transform
        if transform.digest is None or module.digest is None:
            return None
        halves = narrowed_keys(module.state, self._weights)
        options = self._settings, halves, dict(self._in_place), sorted(fixed.items()), varying
        return f"{module.digest} {transform.digest} {options}"

    def _load(self, fixed: Values, varying: Varying) -> _Code:
        module, transform, in_place = self.module, self._transform, self._in_place
        halves = narrowed_keys(module.state, self._weights)
        key = self._cache_key(fixed, varying)

        def build() -> Image:
            from shapewright.runtime.machine import require_room_to_compile

            require_room_to_compile()  # An import that runs out of memory may raise anything.
            from shapewright.ir.collector import collector_paused
            from shapewright.ir.passes import bind
            from shapewright.native.images import build_image, with_weights_as_stored

            with collector_paused():
                program = bind(transform.apply(bind(module.program, fixed)), varying.forms)
                program = with_weights_as_stored(program, halves)
                return build_image(program, self._settings, in_place, reuse=key is not None)

        image = cached_image(key, build) if key else build()
        executable = Executable(image, self._weights, self._settings.threads, release)
        self.compilations += 1
        outputs = [in_place.get(port.name, port.name) for port in image.outputs]
        if attached := self._resident_among(outputs):
            executable.attach(attached)
        return _Code(executable, self._resident_among([port.name for port in image.inputs]))

    def _resident_among(self, names: Sequence[str]) -> list[Array]:
        return [self._resident[name] for name in names if name in self._resident]
