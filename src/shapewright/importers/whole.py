"""What an importer gives for a network that is one module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native import Model
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying


class WholeModule(NamedTuple):
    module: Module
    state: Mapping[str, Array]
    sizes: Mapping[str, int] = {}
    """The value of each symbol in an example."""

    def model(self, settings: Settings, hints: Mapping[str, int] | None) -> Model:
        Varying.of(self.module, hints)  # It refuses faulty ones.
        varying = Varying.of(self.module, {**self.sizes, **(hints or {})})
        return Model(self.module, self.state, settings, varying)
