"""A module with its weights, callable on NumPy arrays.

A saved model whose code is cached runs from its module's outline, so what reads, traces or lowers
a network is imported where it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import addressof
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy import ndarray

from shapewright import dims
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.resources import coding_memory_errors, ran_out_of_memory
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.module import Module, Outline, as_module
from shapewright.native.arrays import (
    as_input,
    can_write_directly,
    check_output,
    in_order,
    unpacked,
    with_defaults,
)
from shapewright.native.budget import require_room
from shapewright.native.dispatch import Call, Dispatcher, Values
from shapewright.native.networks import native_module
from shapewright.native.profiling import KernelTiming, kernel_timings
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime.locks import new_lock
from shapewright.runtime.memory import first_byte
from shapewright.weights.files import widen
from shapewright.weights.locations import Location
from shapewright.weights.modules import as_computed, narrowed_keys, state_for
from shapewright.weights.saved import save_model

if TYPE_CHECKING:
    from shapewright.generation import Options, Session
    from shapewright.native.decoder import Decoder
    from shapewright.plan import Plan

_REMEMBERED_SHAPES = 1024

Shapes = tuple[tuple[int, ...], ...]


@coding_memory_errors("compiling")
def compile(
    plan: Plan | Module,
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
    module = native_module(plan, "compile")
    settings, varying = Settings.of(numerics, threads), Varying.of(module, hints)
    state = as_computed(module.state, state_for(module, weights, seed, keep_bfloat16=True))
    return Model(module, state, settings, varying)


class Model:
    """A compiled network. Calls from several threads are safe."""

    def __init__(
        self,
        plan: Plan | Module | Callable[[], Module],
        state: Mapping[str, Array],
        settings: Settings,
        varying: Varying,
        outline: Outline | None = None,
    ) -> None:
        """Given its outline, the network may be a function, called only if more is needed."""
        if callable(plan):
            plan = Module.deferred(outline, plan) if outline else plan()
        self.module = as_module(plan)
        self.metadata: dict[str, str] = {}
        """Texts that are saved and loaded with the model, such as the names of its classes."""
        self._state, self._settings, self._varying = state, settings, varying
        self._signature = signature = self.module.signature
        self._dtypes = {name: port.dtype for name, port in signature.inputs.items()}
        self._numpy_dtypes = [NUMPY_DTYPES[dtype] for dtype in self._dtypes.values()]
        is_plain = len(signature.inputs) == len(signature.outputs) == 1
        self._lone_dtype = self._numpy_dtypes[0] if is_plain else None
        self._forward = Dispatcher(self.module, state, settings, varying, retunes=True)
        self._calls: dict[Shapes, Call] = {}
        self._made_decoder: Decoder | None = None
        self._making_decoder = new_lock()
        # A language model may be used only to generate, which packs the weights for its own code.
        if signature.token_input is None or not signature.symbols:
            self._forward.compile_generic()

    @property
    def plan(self) -> Plan:
        return self.module.plan

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def varying(self) -> Varying:
        return self._varying

    @property
    def compilations(self) -> int:
        """How many pieces of code this model has needed. New sizes normally need none."""
        decoder = self._made_decoder
        return self._forward.compilations + (decoder.compilations if decoder else 0)

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Run on NumPy or DLPack arrays. One output comes back as an array and several as a dict.

        One mapping may hold all the inputs by name. `out` is an array, or a dict of them, to fill
        and return.
        """
        try:  # A decorator would slow a small model.
            if (
                len(inputs) == 1
                and not named
                and (result := self._plain_call(inputs[0], out)) is not None
            ):
                return result
            arrays = self._arrays(inputs, named)
            call = self._call_for(arrays)
            if out is not None:
                return self._fill(call, arrays, out)
            outputs = [np.empty(shape, dtype) for shape, dtype in call.outputs]
            call.run(arrays + outputs)
            return (
                outputs[0]
                if len(outputs) == 1
                else dict(zip(self._signature.outputs, outputs, strict=True))
            )
        except MemoryError as error:
            raise ran_out_of_memory("this call", error) from None

    @coding_memory_errors("generating")
    def generate(
        self, ids: Any, max_new_tokens: int | None = None, **options: Unpack[Options]
    ) -> Array:
        """Continue the prompts `ids`, each as if it were alone, and give the new ids `[B, n]`.

        The likeliest token is taken unless `temperature`, `top_k`, `top_p` or `min_p` is given;
        `seed` makes the draws repeatable. A sequence that reaches one of `stop_tokens` repeats it
        until all have stopped. `inputs` holds the network's other inputs, such as an encoder's.
        """
        return self.session().generate(ids, max_new_tokens, **options)

    @coding_memory_errors("generating")
    def stream(
        self, ids: Any, max_new_tokens: int | None = None, **options: Unpack[Options]
    ) -> Iterator[Array]:
        """As `generate`, but yield each step's ids `[B]` as soon as they are known."""
        return self.session().stream(ids, max_new_tokens, **options)

    @coding_memory_errors("generating")
    def session(self, inputs: Mapping[str, Any] | None = None) -> Session:
        """Sequences that keep their cache from one `generate` to the next, and fork and rewind."""
        return self._decoder.session(inputs)

    @coding_memory_errors("copying the state")
    def state_dict(self) -> dict[str, Array]:
        """A copy of every parameter and buffer, by state key."""
        narrowed = set(narrowed_keys(self.module.state, self._state))
        return {key: widen(a) if key in narrowed else a.copy() for key, a in self._state.items()}

    @property
    def stored_state(self) -> Mapping[str, Array]:
        """The state as it is held, not copied: tied keys share an array, and uint16 is bfloat16."""
        return self._state

    @coding_memory_errors("saving")
    def save(self, path: Location, metadata: Mapping[str, str] | None = None) -> None:
        """Write one .safetensors file for `load`, with `metadata` if given, or else its own."""
        save_model(path, self.module, self._state, self.metadata if metadata is None else metadata)

    @coding_memory_errors("profiling")
    def profile(self, *inputs: Any, repeats: int = 20, **named: Any) -> list[KernelTiming]:
        """The least time that each kernel takes over `repeats` calls, in running order."""
        arrays = self._arrays(inputs, named)
        call = self._call_for(arrays)
        return kernel_timings(call, arrays + [np.empty(*o) for o in call.outputs], repeats)

    def __str__(self) -> str:
        return str(self.module)

    def _repr_html_(self) -> str:
        from shapewright.native import display

        module, arrays = self.module, {id(each): each for each in self._state.values()}
        size = sum(each.nbytes for each in arrays.values()) / 2**20
        facts = display.facts_of(module) | display.facts_of_settings(self._settings)
        facts["Weights"] = f"{module.weight_count:,} in {size:,.2f} MiB"
        return display.card("Model", facts, display.folded(module))

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code stays behind: whoever unpickles compiles for their own CPU."""
        numerics, threads = self._settings.numerics.value, self._settings.threads
        parts = self.module, self._state, numerics, threads, self._varying
        return _unpickled, parts, {"metadata": self.metadata}

    def _plain_call(self, x: Any, out: Any) -> Any:
        """One dense array in and one out, or else None. Python's steps count in a small model."""
        if type(x) is not ndarray or x.dtype is not self._lone_dtype:
            return None
        shapes = (x.shape,)
        executable, sizes, ((shape, dtype),), _ = self._calls.get(shapes) or self._prepare(shapes)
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

    def _call_for(self, arrays: Sequence[Array]) -> Call:
        shapes = tuple([array.shape for array in arrays])
        return self._calls.get(shapes) or self._prepare(shapes)

    def _prepare(self, shapes: Shapes) -> Call:
        values = self._signature.match(dict(zip(self._dtypes, shapes, strict=True)))
        if not all(values.values()):
            return self._empty_call(values)
        self.module.check_limits(values)
        call = self._forward.at(values)
        require_room(call)
        # Remembering a specialisation would keep its packed weights after it was evicted.
        if self._forward.compile_generic():
            if len(self._calls) >= _REMEMBERED_SHAPES:
                self._calls.clear()
            self._calls[shapes] = call
        return call

    def _empty_call(self, values: Values) -> Call:
        outputs = []
        for name, (dtype, sizes) in self._signature.outputs.items():
            shape = tuple(dims.typical(dims.evaluate(size, values)) for size in sizes)
            if all(shape):
                message = f"the output {name} cannot be computed from an empty batch"
                raise ShapewrightError("E_RUNTIME", message)
            outputs.append((shape, NUMPY_DTYPES[dtype]))
        return Call(None, (), outputs)

    @property
    def _decoder(self) -> Decoder:
        from shapewright.native.decoder import Decoder

        with self._making_decoder:
            self._made_decoder = self._made_decoder or Decoder(
                self.module, self._state, self._settings, self._varying
            )
            return self._made_decoder

    def _arrays(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        inputs, named = unpacked(inputs, named)
        if named or len(inputs) != len(self._dtypes):
            inputs = in_order(list(self._dtypes), inputs, named, self._signature.defaults)
        if self._signature.defaults and any(each is None for each in inputs):
            inputs = list(with_defaults(self._signature, inputs, {}).values())
        return [
            given
            if type(given) is np.ndarray and given.dtype is wanted and given.flags.c_contiguous
            else as_input(given, dtype, name)
            for given, wanted, (name, dtype) in zip(
                inputs, self._numpy_dtypes, self._dtypes.items(), strict=False
            )
        ]

    def _fill(self, call: Call, arrays: list[Array], out: Any) -> Any:
        names = self._signature.outputs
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
    network: Plan | Module,
    state: Mapping[str, Array],
    numerics: str,
    threads: int,
    varying: Varying,
) -> Model:
    """Stored pickles name this function, and the classes of its arguments."""
    return Model(network, state, Settings.of(numerics, threads), varying)
