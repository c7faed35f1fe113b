"""A plan with its weights, callable on NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.passes import bind
from shapewright.native.arrays import as_input, can_write_directly, check_output, dtype_of
from shapewright.native.programs import build_image
from shapewright.native.settings import Settings
from shapewright.plan import Plan
from shapewright.runtime import Executable, cached_image
from shapewright.tensor import DTYPES

# Each set of input shapes has its own code, arena and packed weights.
MAX_SPECIALISATIONS = 8


class KernelTiming(NamedTuple):
    """What one kernel, or one scan, takes within a call."""

    label: str
    line: int | None
    flops: int
    seconds: float


def compile(
    plan: Plan,
    weights: Any = None,
    *,
    threads: int | None = None,
    numerics: str = "fast",
    seed: int | None = None,
) -> Model:
    """Compile a plan, in eval mode, for this CPU.

    `weights` is a mapping of arrays, a path or `hf://owner/repo`; with None they are initialised
    from `seed`. `threads` defaults to the cores that this process may use.
    """
    if not isinstance(plan, Plan):
        raise ShapewrightError(
            "E_ARGUMENT",
            f"compile takes a plan, not {type(plan).__name__}",
            fix="make one with resolve, resolve_file or zoo",
        )
    if plan.dtype != "float32":
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"native code computes in float32, and this plan is {plan.dtype}",
            fix='resolve it with dtype="float32" (half-precision weights still load), or use '
            "shapewright.torch",
        )
    from shapewright.weights import load_state  # Running a .uir file needs none of it.

    settings = Settings.of(numerics, threads)
    return Model(plan, load_state(plan, weights, seed), settings)


class Model:
    """A compiled network. Calls from several threads are safe, and take turns."""

    def __init__(self, plan: Plan, state: Mapping[str, Array], settings: Settings) -> None:
        self.plan = plan
        self._state = state
        self._settings = settings
        self._dtypes = {name: DTYPES[port.dtype] for name, port in plan.inputs.items()}
        self._numpy_dtypes = [NUMPY_DTYPES[dtype] for dtype in self._dtypes.values()]
        self._specialised = functools.lru_cache(MAX_SPECIALISATIONS)(
            functools.partial(_specialise, plan, state, settings)
        )
        if not plan.symbols:
            self._specialised(*(tuple(port.sizes) for port in plan.inputs.values()))

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Run on NumPy or DLPack arrays. One output comes back as an array and several as a dict.

        `out` is an array, or a dict of them, to fill and return.
        """
        arrays = self._arrays(inputs, named)
        executable, results = self._specialised(*[array.shape for array in arrays])
        if out is not None:
            return self._fill(executable, arrays, out)
        outputs = [np.empty(shape, dtype) for shape, dtype in results]
        executable(arrays + outputs)
        return (
            outputs[0] if len(outputs) == 1 else dict(zip(self.plan.outputs, outputs, strict=True))
        )

    def state_dict(self) -> dict[str, Array]:
        """A copy of every parameter and buffer, by state key."""
        return {key: array.copy() for key, array in self._state.items()}

    def profile(self, *inputs: Any, repeats: int = 20, **named: Any) -> list[KernelTiming]:
        """The least time that each kernel takes over `repeats` calls, in running order."""
        arrays = self._arrays(inputs, named)
        executable, results = self._specialised(*[array.shape for array in arrays])
        timings = []
        for steps, seconds in executable.profile(arrays + [np.empty(*r) for r in results], repeats):
            last = steps[-1]
            label = f"scan {last.iterations}x{len(steps)}" if last.body_length else last.label
            flops = sum(step.flops for step in steps) * last.iterations
            timings.append(KernelTiming(label, last.line, flops, seconds))
        return timings

    def __str__(self) -> str:
        return str(self.plan)

    def _arrays(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        if named or len(inputs) != len(self._dtypes):
            inputs = self._in_order(inputs, named)
        return [
            given
            if type(given) is np.ndarray and given.dtype is wanted and given.flags.c_contiguous
            else as_input(given, dtype, name)
            for given, wanted, (name, dtype) in zip(
                inputs, self._numpy_dtypes, self._dtypes.items(), strict=False
            )
        ]

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        names = list(self._dtypes)
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            given = f"{len(inputs)} by position" + (f" and {listed(list(named))}" if named else "")
            raise ShapewrightError("E_BINDING", f"this model takes {listed(names)}, not {given}")
        return [*inputs, *(named[name] for name in names[len(inputs) :])]

    def _fill(self, executable: Executable, arrays: list[Array], out: Any) -> Any:
        ports = executable.image.outputs
        if isinstance(out, np.ndarray) and len(ports) == 1:
            targets = [check_output(out, ports[0])]
        elif isinstance(out, Mapping) and out.keys() == self.plan.outputs.keys():
            targets = [check_output(out[port.name], port) for port in ports]
        else:
            wanted = (
                "an array" if len(ports) == 1 else f"a dict of {listed(list(self.plan.outputs))}"
            )
            raise ShapewrightError("E_RUNTIME", f"out must be {wanted}")
        for target in targets:
            direct = can_write_directly(target, arrays)
            arrays.append(target if direct else np.empty(target.shape, target.dtype))
        executable(arrays)
        for target, written in zip(targets, arrays[-len(targets) :], strict=True):
            if written is not target:
                target[...] = written
        return out


def _specialise(
    plan: Plan, state: Mapping[str, Array], settings: Settings, *shapes: tuple[int, ...]
) -> tuple[Executable, list[tuple[tuple[int, ...], np.dtype[Any]]]]:
    """The code for these input shapes, and the shapes and dtypes of its outputs."""
    sizes = plan.match(dict(zip(plan.inputs, shapes, strict=True)))
    # The JSON holds source lines too, which the image repeats.
    key = f"{plan.to_json()} {sizes} {settings}"
    image = cached_image(key, lambda: build_image(bind(plan.lower(), sizes), settings))
    results = [(port.shape, dtype_of(port)) for port in image.outputs]
    return Executable(image, state, settings.threads), results
