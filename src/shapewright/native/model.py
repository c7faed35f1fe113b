"""A plan with its weights, callable on NumPy arrays.

A saved model whose code is cached runs without its plan, so what reads, traces or lowers one is
imported where it is used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import addressof
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
from numpy import ndarray

from shapewright import dims
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.native.arrays import as_input, can_write_directly, check_output
from shapewright.native.budget import require_room
from shapewright.native.outline import Outline
from shapewright.native.runner import Call, Runner
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime.executable import measure_at
from shapewright.runtime.memory import first_byte
from shapewright.weights.files import BFLOAT16, as_computed, widen
from shapewright.weights.locations import Location
from shapewright.weights.saved import save_model

if TYPE_CHECKING:
    from shapewright.generation import LanguageModel, Options
    from shapewright.native.decoder import Decoder
    from shapewright.plan import Plan

_REMEMBERED_SHAPES = 1024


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
    hints: Mapping[str, int] | None = None,
) -> Model:
    """Compile a plan, in eval mode, for this CPU. The code serves every size that the plan allows.

    `weights` is a mapping of arrays, a path or `hf://owner/repo`; with None they are initialised
    from `seed`. `threads` defaults to the cores that this process may use. `hints` gives the sizes
    to tune for, by symbol.
    """
    from shapewright.weights import load_state

    require_native(plan, "compile")
    settings, varying = Settings.of(numerics, threads), Varying.of(plan, hints)
    state = as_computed(load_state(plan, weights, seed, keep_bfloat16=True))
    return Model(plan, state, settings, varying)


def require_native(plan: Any, user: str) -> None:
    """Refuse anything but a plan that native code can run."""
    from shapewright.plan import Plan
    from shapewright.plan.foreign import require_forward

    if not isinstance(plan, Plan):
        raise ShapewrightError(
            "E_ARGUMENT",
            f"{user} takes a plan, not {type(plan).__name__}",
            fix="make one with resolve, resolve_file or zoo",
        )
    require_forward(plan)
    if plan.dtype != "float32":
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"native code computes in float32, and this plan is {plan.dtype}",
            fix='resolve it with dtype="float32" (half-precision weights still load), or use '
            "shapewright.torch",
        )


class Model:
    """A compiled network. Calls from several threads are safe, and take turns."""

    def __init__(
        self,
        plan: Plan | Callable[[], Plan],
        state: Mapping[str, Array],
        settings: Settings,
        varying: Varying,
        outline: Outline | None = None,
    ) -> None:
        """Given its outline, the plan may be a function that is called only if more is needed."""
        self._plan = plan if callable(plan) else lambda: plan
        self._outline = outline = outline or Outline.of(self.plan)
        self.metadata: dict[str, str] = {}
        """Texts that are saved and loaded with the model, such as the names of its classes."""
        self._state = state
        self._settings = settings
        self._dtypes = {name: port.dtype for name, port in outline.inputs.items()}
        self._numpy_dtypes = [NUMPY_DTYPES[dtype] for dtype in self._dtypes.values()]
        is_plain = len(outline.inputs) == len(outline.outputs) == 1
        self._lone_dtype = self._numpy_dtypes[0] if is_plain else None
        self._varying = varying
        self._runners: list[Runner] = []
        # A language model may be used only to generate, which packs the weights for its own code.
        if not outline.may_generate:
            self._call_for  # noqa: B018

    @property
    def plan(self) -> Plan:
        return self._plan()

    @property
    def compilations(self) -> int:
        """How many pieces of code this model has needed. New sizes normally need none."""
        return sum(runner.compilations for runner in self._runners)

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Run on NumPy or DLPack arrays. One output comes back as an array and several as a dict.

        `out` is an array, or a dict of them, to fill and return.
        """
        if (
            len(inputs) == 1
            and not named
            and (result := self._plain_call(inputs[0], out)) is not None
        ):
            return result
        arrays = self._arrays(inputs, named)
        call = self._call_for(*[array.shape for array in arrays])
        if out is not None:
            return self._fill(call, arrays, out)
        outputs = [np.empty(shape, dtype) for shape, dtype in call.outputs]
        call.run(arrays + outputs)
        return (
            outputs[0]
            if len(outputs) == 1
            else dict(zip(self._outline.outputs, outputs, strict=True))
        )

    def generate(
        self, ids: Any, max_new_tokens: int | None = None, **options: Unpack[Options]
    ) -> Array:
        """Continue the prompts `ids` `[B, T]`, and give the new ids `[B, n]`.

        The likeliest token is taken unless `temperature`, `top_k` or `top_p` is given; `seed` makes
        the draws repeatable. A sequence that reaches one of `stop_tokens` repeats it until all have
        stopped. `inputs` holds the network's other inputs, if it has any.
        """
        from shapewright.generation import collect

        return collect(self.stream(ids, max_new_tokens, **options), len(ids))

    def stream(
        self, ids: Any, max_new_tokens: int | None = None, **options: Unpack[Options]
    ) -> Iterator[Array]:
        """As `generate`, but yield each step's ids `[B]` as soon as they are known."""
        from shapewright.generation import DEFAULT_NEW_TOKENS

        max_new_tokens = DEFAULT_NEW_TOKENS if max_new_tokens is None else max_new_tokens
        return self._language_model.stream(
            lambda: self._decoder.start(), ids, max_new_tokens, **options
        )

    def state_dict(self) -> dict[str, Array]:
        """A copy of every parameter and buffer, by state key."""
        return {k: widen(a) if a.dtype == BFLOAT16 else a.copy() for k, a in self._state.items()}

    @property
    def stored_state(self) -> Mapping[str, Array]:
        """The state as it is held, not copied: tied keys share an array, and uint16 is bfloat16."""
        return self._state

    def save(self, path: Location, metadata: Mapping[str, str] | None = None) -> None:
        """Write one .safetensors file for `load`, with `metadata` if given, or else its own."""
        save_model(path, self.plan, self._state, self.metadata if metadata is None else metadata)

    def profile(self, *inputs: Any, repeats: int = 20, **named: Any) -> list[KernelTiming]:
        """The least time that each kernel takes over `repeats` calls, in running order."""
        arrays = self._arrays(inputs, named)
        call = self._call_for(*[array.shape for array in arrays])
        return kernel_timings(call, arrays + [np.empty(*o) for o in call.outputs], repeats)

    def __str__(self) -> str:
        return str(self.plan)

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code stays behind: whoever unpickles compiles for their own CPU."""
        numerics, threads = self._settings.numerics.value, self._settings.threads
        parts = self.plan, self._state, numerics, threads, self._varying
        return _unpickled, parts, {"metadata": self.metadata}

    def _plain_call(self, x: Any, out: Any) -> Any:
        """One dense array in and one out, or else None. Python's steps count in a small model."""
        if type(x) is not ndarray or x.dtype is not self._lone_dtype:
            return None
        executable, sizes, ((shape, dtype),) = self._call_for(x.shape)
        if out is None:
            out = np.empty(shape, dtype)
        elif not (type(out) is ndarray and out.shape == shape and out.dtype is dtype):
            return None
        try:  # This also refuses what is strided, read-only or empty.
            source, target = addressof(first_byte(x)), addressof(first_byte(out))
        except (TypeError, ValueError):
            return None
        if executable is None or -x.nbytes < source - target < out.nbytes:
            return None
        executable.run_at((source, target), sizes)
        return out

    @functools.cached_property
    def _call_for(self) -> Callable[..., Call]:
        plan, outline, settings = self._plan, self._outline, self._settings
        runner = Runner(
            lambda: plan().lower(), outline.cache_key, self._varying, self._state, settings
        )
        self._runners.append(runner)
        call_for = functools.partial(_call_for, plan, outline, runner, settings.threads)
        return functools.lru_cache(_REMEMBERED_SHAPES * runner.is_general)(call_for)

    @functools.cached_property
    def _language_model(self) -> LanguageModel:
        from shapewright.generation import LanguageModel

        return LanguageModel.of(self.plan)

    @functools.cached_property
    def _decoder(self) -> Decoder:
        from shapewright.native.decoder import Decoder

        key = self._outline.cache_key
        decoder = Decoder(self._language_model, key, self._varying, self._state, self._settings)
        self._runners.append(decoder.runner)
        return decoder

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

    def _fill(self, call: Call, arrays: list[Array], out: Any) -> Any:
        names = self._outline.outputs
        if isinstance(out, np.ndarray) and len(names) == 1:
            targets = [out]
        elif isinstance(out, Mapping) and out.keys() == names.keys():
            targets = [out[name] for name in names]
        else:
            wanted = "an array" if len(names) == 1 else f"a dict of {listed(list(names))}"
            raise ShapewrightError("E_RUNTIME", f"out must be {wanted}")
        for target, name, (shape, dtype) in zip(targets, names, call.outputs, strict=True):
            direct = can_write_directly(check_output(target, name, shape, dtype), arrays)
            arrays.append(target if direct else np.empty(shape, dtype))
        call.run(arrays)
        for target, written in zip(targets, arrays[-len(targets) :], strict=True):
            if written is not target:
                target[...] = written
        return out


def _unpickled(
    plan: Plan, state: Mapping[str, Array], numerics: str, threads: int, varying: Varying
) -> Model:
    return Model(plan, state, Settings.of(numerics, threads), varying)


def kernel_timings(call: Call, arrays: Sequence[Array], repeats: int) -> list[KernelTiming]:
    """The least time that each kernel of a call takes, in running order."""
    executable, sizes, _ = call
    if executable is None:
        return []
    measure, timings = measure_at(executable.image, sizes), []
    for steps, seconds in executable.profile(arrays, sizes, repeats):
        last = steps[-1]
        turns = last.scans and measure(last.scans[0].iterations)
        label = f"scan {turns}x{len(steps)}" if last.scans else last.label
        flops = sum(measure(step.flops * step.runs) for step in steps)
        timings.append(KernelTiming(label, last.line, flops, seconds))
    return timings


def _call_for(
    plan: Callable[[], Plan],
    outline: Outline,
    runner: Runner,
    threads: int,
    *shapes: tuple[int, ...],
) -> Call:
    values = outline.match(shapes)
    if values is None:
        values = plan().match(dict(zip(outline.inputs, shapes, strict=True)))
    if all(values.values()):
        if outline.limits_calls:  # Resolving could only count each symbol as 1.
            plan().bind(**values)
        call = runner.at(values)
        require_room(call, threads)
        return call
    outputs = [
        (tuple(dims.typical(dims.evaluate(n, values)) for n in p.sizes), NUMPY_DTYPES[p.dtype])
        for p in outline.outputs.values()
    ]
    return Call(None, (), outputs)
