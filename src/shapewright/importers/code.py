"""The machine code of segments, which is loaded when a call first needs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native.dispatch import Call
from shapewright.native.model import Model
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying


class _Model(Model):
    def kept_call(self, arrays: Sequence[Array]) -> Call | None:
        """The call that these have had, if others may keep it too: a specialisation is evicted."""
        return self._calls.get(tuple(each.shape for each in arrays))


class Code:
    def __init__(
        self, module: Module, weights: Mapping[str, Array], varying: Varying, settings: Settings
    ) -> None:
        self.module, self.weights, self.varying = module, weights, varying
        self.text: str | None = None
        """The module as JSON, once that has been made."""
        self._settings = settings
        self._model: _Model | None = None

    @property
    def model(self) -> _Model:
        if self._model is None:
            self._model = _Model(self.module, self.weights, self._settings, self.varying)
        return self._model

    @property
    def compilations(self) -> int:
        return self._model.compilations if self._model else 0


class Compiler:
    """Gives the traces of one graph the same code for the same module.

    Within a graph, a weight's name identifies its values.
    """

    def __init__(self, settings: Settings, hints: Mapping[str, int] = {}) -> None:
        self.settings, self.hints = settings, hints
        self._made: WeakValueDictionary[object, Code] = WeakValueDictionary()

    @property
    def compilations(self) -> int:
        return sum(each.compilations for each in list(self._made.values()))

    def code_for(
        self, module: Module, weights: Mapping[str, Array], sizes: Mapping[str, int]
    ) -> Code:
        """New code is tuned for the hints, and else for `sizes`."""
        hints = {name: self.hints.get(name, size) for name, size in sizes.items()}
        return self.shared(module, weights, Varying.of(module, hints))

    def shared(self, module: Module, weights: Mapping[str, Array], varying: Varying) -> Code:
        key = module.digest, module.signature.guards
        return self._made.setdefault(key, Code(module, weights, varying, self.settings))
