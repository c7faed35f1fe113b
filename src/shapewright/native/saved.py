"""Opens a saved model."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.ir.arrays import Array
from shapewright.module import Module, Outline
from shapewright.native.model import Model
from shapewright.native.networks import native_module
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import cached_image
from shapewright.weights.files import read_checkpoint
from shapewright.weights.locations import Location
from shapewright.weights.modules import as_computed, state_for
from shapewright.weights.saved import read_saved


class _Shortcut(NamedTuple):
    """What an earlier load learnt about a header: it is sound, and its tensors fit as they are."""

    outline: Outline
    varying: Varying


@coding_memory_errors("loading")
def load(
    path: Location,
    *,
    threads: int | None = None,
    numerics: str = "fast",
    hints: Mapping[str, int] | None = None,
    registry: Any = None,
    limits: Any = None,
) -> Model:
    """The model that `Model.save` wrote, compiled for this CPU. The file cannot run code.

    `registry` is needed for a user's own operators. The other options are those of `compile`.
    """
    settings, saved = Settings.of(numerics, threads), read_saved(path)
    tensors = read_checkpoint(saved.path)

    @functools.cache
    def module() -> Module:
        return native_module(saved.network(registry, limits), "load")

    @functools.cache
    def checked_state() -> dict[str, Array]:
        return state_for(module(), saved.path, keep_bfloat16=True)

    def find_shortcut() -> _Shortcut | None:
        state = checked_state()
        owners = {key: state[key] for key, each in module().state.items() if not each.tied_to}
        if _layout(tensors) != _layout(owners):
            return None
        return _Shortcut(module().outline, Varying.of(module(), hints))

    shortcut = None
    if registry is None:  # A user's operators may mean something else each time.
        header = repr((saved.version, saved.text, _layout(tensors), hints, limits)).encode()
        shortcut = cached_image(f"saved {hashlib.sha256(header).hexdigest()}", find_shortcut)
    if shortcut is None:
        state = as_computed(module().state, checked_state())
        model = Model(module(), state, settings, Varying.of(module(), hints))
    else:
        table = shortcut.outline.state
        state = as_computed(table, {key: tensors[w.tied_to or key] for key, w in table.items()})
        model = Model(module, state, settings, shortcut.varying, shortcut.outline)
    model.metadata = saved.metadata
    return model


def _layout(tensors: Mapping[str, Array]) -> list[tuple[object, ...]]:
    return [(key, a.dtype.str, a.shape, a.flags.aligned) for key, a in sorted(tensors.items())]
