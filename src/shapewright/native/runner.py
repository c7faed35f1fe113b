"""One piece of machine code for a program at every size that it allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import DType
from shapewright.native.arrays import dtype_of
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import Executable, Image, cached_image
from shapewright.runtime.executable import Sizes, measure_at
from shapewright.weights.files import release

if TYPE_CHECKING:
    from shapewright.ir.program import Program

# Where one piece of code cannot serve, each set of sizes has its own, with its own packed weights.
MAX_SPECIALISATIONS = 8


class Call(NamedTuple):
    """A program at one set of sizes. An empty batch needs no code."""

    executable: Executable | None
    sizes: Sizes
    outputs: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]

    def run(self, arrays: Sequence[Array]) -> None:
        """Run on dense arrays that are as the program says: the inputs, and then the outputs."""
        if self.executable:
            self.executable(arrays, self.sizes)


class Runner:
    """Compiles the program that `lower` gives, unless the disk cache has it under `key`.

    `in_place` names, for some outputs, the input that they replace; a call passes only the output.
    Weights of dtype uint16 are bfloat16, and stay so in memory.
    """

    def __init__(
        self,
        lower: Callable[[], Program],
        key: str | None,
        varying: Varying,
        weights: Mapping[str, Array],
        settings: Settings,
        in_place: Mapping[str, str] = {},
    ) -> None:
        self.compilations = 0
        """How many pieces of code have been compiled or taken from the cache."""
        self._lower, self._varying, self._in_place = lower, varying, in_place
        self._weights, self._settings = weights, settings
        narrow = NUMPY_DTYPES[DType.BF16]
        self._bfloat16 = sorted(name for name, array in weights.items() if array.dtype == narrow)
        self._key = key and f"{key} {settings} {self._bfloat16} {dict(in_place)}"
        self._specialised: dict[tuple[tuple[str, int], ...], Executable] = {}
        self._general: Executable | None = None
        try:
            self._general = self._load(varying.forms, repr(varying))
        except ShapewrightError as error:
            if not varying.forms or error.code != "E_UNSUPPORTED":
                raise

    @property
    def is_general(self) -> bool:
        """Whether every size is served without compiling again."""
        return self._general is not None

    def at(self, values: Mapping[str, int]) -> Call:
        """The call for these values of the symbols, which must meet the plan's requirements."""
        executable = self._general
        sizes = self._varying.sizes(executable.image.sizes, values) if executable else None
        if executable is None or sizes is None:
            executable, sizes = self._specialise(values), ()
        measure = measure_at(executable.image, sizes)
        ports = executable.image.outputs
        # A decoder has many caches of one shape, and comes here for every token.
        alike = {(port.shape, port.dtype): port for port in ports}
        found = {key: (tuple(map(measure, p.shape)), dtype_of(p)) for key, p in alike.items()}
        outputs = [found[port.shape, port.dtype] for port in ports]
        return Call(executable, sizes, outputs)

    def _specialise(self, values: Mapping[str, int]) -> Executable:
        key = tuple(sorted(values.items()))
        executable = self._specialised.pop(key, None) or self._load(values, repr(key))
        self._specialised[key] = executable
        for oldest in list(self._specialised)[:-MAX_SPECIALISATIONS]:
            self._specialised.pop(oldest, None)
        return executable

    def _load(self, sizes: Mapping[str, Size], label: str) -> Executable:
        def build() -> Image:
            from shapewright.ir.passes import bind
            from shapewright.native.images import build_image, with_weights_as_stored

            program = with_weights_as_stored(bind(self._lower(), sizes), self._bfloat16)
            return build_image(program, self._settings, self._in_place)

        image = cached_image(f"{self._key} {label}", build) if self._key else build()
        self.compilations += 1
        return Executable(image, self._weights, self._settings.threads, release)
