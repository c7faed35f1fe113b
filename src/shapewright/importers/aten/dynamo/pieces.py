"""Runs a cut as machine code, on PyTorch's tensors and PyTorch's threads."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from shapewright.diagnostics import ShapewrightError
from shapewright.importers.aten.dynamo.cuts import Cut
from shapewright.importers.aten.dynamo.parameters import Watched, is_worth_packing
from shapewright.importers.aten.dynamo.traces import KEY, Half, Trace, shape_at, trace
from shapewright.importers.aten.tensors import dense_strides, is_symbolic, laid_out, memory_order
from shapewright.importers.aten.translation import traced
from shapewright.importers.stages import Values
from shapewright.native.dispatch import Call, Dispatcher
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import Executable
from shapewright.runtime.frames import Frame
from shapewright.runtime.locks import new_lock
from shapewright.runtime.openmp import Teams

_REMEMBERED_CALLS = 1024
_CPU = torch.device("cpu")
_NOTHING = Cut((), (), ())


@functools.cache
def _teams(threads: int) -> Teams:
    return Teams(torch._C.__file__, threads)


class _Part:
    """The steps on one side of the pause, with the tensors that they take and give."""

    def __init__(self, half: Half, values: Values, places: Mapping[Any, int], rows: slice) -> None:
        self.rows = rows
        self.shapes = [each and shape_at(each, values) for each in half.inputs]
        self._inputs = [
            (
                number,
                places[each.port],
                () if list(each.order) == sorted(each.order) else each.order,
            )
            for number, each in enumerate(half.inputs)
            if each and each.port in places
        ]
        self._outputs = []
        for each in half.outputs:
            shape, place = shape_at(each, values), places.get(each.port)
            self._outputs.append((shape, dense_strides(shape, each.order), each.dtype, place))

    def enter(self, arguments: Sequence[Any], addresses: list[int]) -> list[torch.Tensor]:
        """Gives the tensors that must live while their addresses are used."""
        held = []
        for number, place, order in self._inputs:
            held.append(x := laid_out(arguments[number], order))
            addresses[place] = x.data_ptr()
        return held

    def new_outputs(self, addresses: list[int]) -> list[torch.Tensor]:
        tensors = []
        for shape, strides, dtype, place in self._outputs:
            tensors.append(x := torch.empty_strided(shape, strides, dtype=dtype, device=_CPU))
            if place is not None:
                addresses[place] = x.data_ptr()
        return tensors


class Prepared:
    """All that follows from the sizes of a call."""

    def __init__(self, source: Trace, values: Values, call: Call, threads: int) -> None:
        assert call.executable
        self.executable, self.sizes, self._teams = call.executable, call.sizes, _teams(threads)
        image = self.executable.image
        self._places = {each.name: n for n, each in enumerate(image.inputs + image.outputs)}
        early, late = self.executable.rows_around(source.late_ports)
        self._early = _Part(source.early, values, self._places, early)
        self._late = _Part(source.late, values, self._places, late)

    def new_key(self) -> torch.Tensor | None:
        """For the random numbers of one call. It comes from PyTorch's generator."""
        return torch.randint(2**62, (), device=_CPU) if KEY in self._places else None

    def start(
        self, frame: Frame, arguments: Sequence[Any], key: torch.Tensor | None
    ) -> list[torch.Tensor]:
        """Run up to the pause, if there is one."""
        return self._run(self._early, frame, arguments, self._new_addresses(key))

    def finish(
        self,
        frame: Frame,
        arguments: Sequence[Any],
        key: torch.Tensor | None,
        late: Sequence[torch.Tensor],
    ) -> list[torch.Tensor]:
        """Run on from the pause. This overwrites what `start` has left in the frame."""
        if [each.shape for each in late] != self._late.shapes:
            raise ShapewrightError("E_INTERNAL", "a gradient has not the shape that was traced")
        addresses = self._new_addresses(key)
        _held = self._early.enter(arguments, addresses)
        return self._run(self._late, frame, late, addresses)

    def _new_addresses(self, key: torch.Tensor | None) -> list[int]:
        addresses = [0] * len(self._places)
        if key is not None and KEY in self._places:
            addresses[self._places[KEY]] = key.data_ptr()
        return addresses

    def _run(
        self, part: _Part, frame: Frame, arguments: Sequence[Any], addresses: list[int]
    ) -> list[torch.Tensor]:
        _held, outputs = part.enter(arguments, addresses), part.new_outputs(addresses)
        self.executable.run_rows(frame, addresses, part.rows, self._teams)
        return outputs


class _Packing:
    """The code for one set of parameters. Modules of one class share a graph, but not this."""

    def __init__(self, parameters: Sequence[torch.Tensor]) -> None:
        self.watched = Watched(parameters)
        self.dispatchers: dict[tuple[Trace, int], Dispatcher] = {}
        self.executables = weakref.WeakSet[Executable]()
        self.calls: dict[object, Prepared] = {}


class Piece:
    """Calls from several threads are safe. They take turns to compile and to pack."""

    def __init__(self, cut: Cut, numerics: str, *, is_training: bool, late: Cut = _NOTHING) -> None:
        self.mutated: frozenset[int] = frozenset()
        """The inputs that are overwritten during the pause. They are never packed."""
        self._cuts, self._numerics, self._is_training = (cut, late), numerics, is_training
        self._traces: list[Trace] = []
        self._packings: dict[tuple[int, ...], _Packing] = {}
        self._packed: list[int] | None = None
        self._varying: list[int] = []
        self._lock = new_lock()

    def run(self, *arguments: Any) -> list[torch.Tensor]:
        prepared = self.prepared(arguments)
        frame = prepared.executable.take_frame(prepared.sizes)
        try:
            return prepared.start(frame, arguments, prepared.new_key())
        finally:
            prepared.executable.put_back(frame)

    def prepared(self, arguments: Sequence[Any]) -> Prepared:
        """The code for a call, with the parameters' present values in it."""
        if (packed := self._packed) is None:
            packed = self._classify(arguments)
        parameters, threads = [arguments[number] for number in packed], torch.get_num_threads()
        packing = self._packings.get(tuple(map(id, parameters)))
        if packing is None or (parameters and not _is_current(packing.watched, parameters)):
            with self._lock:
                packing = self._packing_for(parameters)
        key: list[object] = [threads]
        for number in self._varying:
            x = arguments[number]
            key.append((x.shape, x.dtype) if isinstance(x, torch.Tensor) else x)
        if prepared := packing.calls.get(tuple(key)):
            return prepared
        with self._lock:
            return self._prepare(packing, tuple(key), arguments, threads)

    def _classify(self, arguments: Sequence[Any]) -> list[int]:
        """Dynamo's guards keep a parameter a parameter, as it is laid out now."""
        pairs = list(enumerate(zip(arguments, map(traced, self._cuts[0].inputs), strict=True)))
        self._varying = [
            number
            for number, (x, like) in pairs
            if not isinstance(x, torch.nn.Parameter) or any(map(is_symbolic, like.shape))
        ]
        self._packed = [
            number
            for number, pair in pairs
            if number not in self.mutated and is_worth_packing(*pair, self._is_training)
        ]
        return self._packed

    def _packing_for(self, parameters: Sequence[torch.Tensor]) -> _Packing:
        identity = tuple(map(id, parameters))
        packing = self._packings.get(identity)
        if packing is None:
            for each in parameters:
                weakref.finalize(each, _forget, weakref.ref(self), identity)
        if packing is None or packing.watched.addresses != [x.data_ptr() for x in parameters]:
            # A hook on saved tensors may give a backward pass copies with other strides.
            orders = (memory_order(traced(self._cuts[0].inputs[n])) for n in self._packed or ())
            packing = self._packings[identity] = _Packing(list(map(laid_out, parameters, orders)))
        elif (stamp := packing.watched.stamp_of(parameters)) != packing.watched.stamp:
            for executable in packing.executables:
                executable.repack()
            packing.watched.stamp = stamp
        return packing

    def _prepare(
        self, packing: _Packing, key: object, arguments: Sequence[Any], threads: int
    ) -> Prepared:
        source, values = self._trace_for(arguments)
        sizes = {name: values[name] for name in source.module.signature.symbols}
        if (dispatcher := packing.dispatchers.get((source, threads))) is None:
            layouts = (source.early.inputs[number] for number in self._packed or ())
            pairs = zip(layouts, packing.watched.arrays, strict=True)
            weights = {each.port: array for each, array in pairs if each and each.port}
            dispatcher = packing.dispatchers[source, threads] = Dispatcher(
                source.module,
                {**source.constants, **weights},
                Settings.of(self._numerics, threads),
                Varying.of(source.module, sizes),
                transform=source.transform(set(weights)),
            )
        prepared = Prepared(source, values, dispatcher.at(sizes), threads)
        packing.executables.add(prepared.executable)
        # Remembering a specialisation would keep its packed weights after it was evicted.
        if len(packing.calls) >= (_REMEMBERED_CALLS if dispatcher.compile_generic() else 1):
            packing.calls.clear()
        packing.calls[key] = prepared
        return prepared

    def _trace_for(self, arguments: Sequence[Any]) -> tuple[Trace, Values]:
        for each in self._traces:
            if (values := each.admit(arguments)) is not None:
                return each, values
        self._traces.append(new := trace(*self._cuts, arguments))
        values = new.admit(arguments)
        assert values is not None
        return new, values


def _is_current(watched: Watched, parameters: Sequence[torch.Tensor]) -> bool:
    addresses = [each.data_ptr() for each in parameters]
    return addresses == watched.addresses and watched.stamp_of(parameters) == watched.stamp


def _forget(reference: weakref.ref[Piece], identity: tuple[int, ...]) -> None:
    if piece := reference():
        piece._packings.pop(identity, None)
