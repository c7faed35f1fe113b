"""Where training starts, and what it may change: fresh layers, frozen ones and adapters."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array
from shapewright.ir.composites.declaration import arguments
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.program import Program
from shapewright.module import Module
from shapewright.native.training.lora import LoRA, adapted, first_adapters
from shapewright.tensor.training import Training
from shapewright.weights.modules import state_for
from shapewright.weights.preparation import preparation_texts
from shapewright.weights.selection import Selection, layer_name


class Start(NamedTuple):
    """`module` is the one that is trained, and `state` has its adapters too."""

    module: Module
    state: Mapping[str, Array]


def start_of(
    module: Module, weights: Any, seed: int | None, renewed: Selection, frozen: Selection, lora: Any
) -> Start:
    """Fresh layers are never frozen. With `lora`, all others are."""
    if not (lora is None or isinstance(lora, LoRA)):
        raise ShapewrightError("E_ARGUMENT", f"lora must be sw.LoRA() or None, not {lora!r:.60}")
    nodes = [node.id for node in module.plan.nodes] if frozen and module.has_plan else []
    frozen.among([*nodes, *module.state], "freeze", "layer")
    state = _loaded(module, weights, seed, renewed)
    # Or a fresh tensor would be frozen under another of its names.
    tied = [key for key, each in module.state.items() if each.tied_to and each.tied_to in renewed]
    renewed = Selection((*renewed.globs, *tied))
    if not module.has_plan:
        module = _with_frozen(module, _never_learnt(module.program).__contains__)
    if lora:
        keys = _adapted_keys(module, lora, renewed)
        state |= first_adapters(lora, {key: state[key] for key in keys}, seed)
        return Start(adapted(_with_frozen(module, lambda n: n not in renewed), lora, keys), state)
    if frozen:
        module = _with_frozen(module, lambda name: name in frozen and name not in renewed)
    return Start(module, state)


def kept_metadata(
    module: Module, weights: Any, texts: Mapping[str, str], fresh: Selection
) -> dict[str, str]:
    """`texts`, and how the checkpoint `weights` wants its inputs prepared."""
    takes_pictures = any(len(port.sizes) == 4 for port in module.signature.inputs.values())
    location = weights if isinstance(weights, str | os.PathLike) else None
    return preparation_texts(texts, location, of_pictures=takes_pictures, of_outputs=not fresh)


def _loaded(module: Module, weights: Any, seed: int | None, fresh: Selection) -> dict[str, Array]:
    if not fresh:
        return state_for(module, weights, seed)
    if not module.has_plan:
        raise ShapewrightError(
            "E_UNSUPPORTED",
            "a network that has no plan cannot initialise fresh layers",
            fix="put new arrays into its state_dict(), and pass that as weights=",
        )
    from shapewright.weights.loading import load_state

    return load_state(module.plan, weights, seed, fresh=fresh.globs)


def _with_frozen(module: Module, is_frozen: Callable[[str], bool]) -> Module:
    """A tensor is frozen if any of its names is."""
    owners = {key: entry.tied_to or key for key, entry in module.state.items()}
    fixed = {owner for key, owner in owners.items() if is_frozen(key)}
    state = {
        key: entry._replace(trainable=False) if owners[key] in fixed else entry
        for key, entry in module.state.items()
    }

    def lower(step: Training | None) -> Program:
        if step:
            step.is_frozen = is_frozen
        return module.lower(step)

    return replace(module, state=state, lower=lower)


def _never_learnt(program: Program) -> Collection[str]:
    """An imported graph does not tell parameters from running statistics and unnamed constants."""
    nodes = post_order(program.roots)
    norms = (n for n in nodes if n.op is Op.COMPOSITE and n.attrs["name"] == "batch_norm")
    statistics = [each.node for n in norms for each in arguments(n)[0][1:3] if each is not None]
    sources = (post_order([each]) for each in statistics)
    stored = (nodes for nodes in sources if all(node.op is not Op.INPUT for node in nodes))
    names = {node.attrs["name"] for nodes in stored for node in nodes if node.op is Op.WEIGHT}
    return names | {key for key in program.weights if key.startswith("constant.")}


def _adapted_keys(module: Module, lora: LoRA, fresh: Selection) -> list[str]:
    matrices = [key for key, e in module.state.items() if e.trainable and len(e.shape) > 1]
    chosen = Selection(tuple(lora.targets)).among(matrices, "targets", "weight of two or more axes")
    owners = dict.fromkeys(module.state[key].tied_to or key for key in chosen)
    if not (keys := [key for key in owners if key not in fresh]):
        which = f"{layer_name(chosen[0])} is fresh" if chosen else "targets is empty"
        raise ShapewrightError("E_ARGUMENT", f"LoRA has no weight to adapt: {which}")
    return keys
