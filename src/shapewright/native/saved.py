"""Opens a saved model."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.ir.arrays import Array
from shapewright.native.model import Model, require_native
from shapewright.native.outline import Outline
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import cached_image
from shapewright.weights.files import as_computed, read_checkpoint
from shapewright.weights.locations import Location
from shapewright.weights.saved import read_saved

if TYPE_CHECKING:
    from shapewright.plan import Plan


class _Shortcut(NamedTuple):
    """What an earlier load learnt about a header: it is sound, and its tensors fit as they are."""

    outline: Outline
    varying: Varying
    owners: Mapping[str, str]
    """The stored tensor for each state key."""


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
    def plan() -> Plan:
        from shapewright.plan import Plan

        read = Plan.from_json(saved.plan_json, registry=registry, limits=limits)
        require_native(read, "load")
        return read

    @functools.cache
    def checked_state() -> dict[str, Array]:
        from shapewright.weights import load_state

        return load_state(plan(), saved.path, keep_bfloat16=True)

    def find_shortcut() -> _Shortcut | None:
        owners = {key: entry.tied_to or key for key, entry in plan().state.items()}
        if _layout(tensors) != _layout({key: checked_state()[key] for key in owners.values()}):
            return None
        return _Shortcut(Outline.of(plan()), Varying.of(plan(), hints), owners)

    shortcut = None
    if registry is None:  # A user's operators may mean something else each time.
        header = repr((saved.plan_json, _layout(tensors), hints, limits)).encode()
        shortcut = cached_image(f"saved {hashlib.sha256(header).hexdigest()}", find_shortcut)
    if shortcut is None:
        model = Model(plan(), as_computed(checked_state()), settings, Varying.of(plan(), hints))
    else:
        state = as_computed({key: tensors[owner] for key, owner in shortcut.owners.items()})
        model = Model(plan, state, settings, shortcut.varying, shortcut.outline)
    model.metadata = saved.metadata
    return model


def _layout(tensors: Mapping[str, Array]) -> list[tuple[object, ...]]:
    return [(key, a.dtype.str, a.shape, a.flags.aligned) for key, a in sorted(tensors.items())]
