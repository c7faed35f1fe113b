"""Builds the module of a plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch import nn

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.language import resolve, resolve_callable, resolve_file
from shapewright.operators import Args, Registry
from shapewright.plan import Limits, Plan
from shapewright.plan.torch_source.network import module_path, network_source
from shapewright.torch.generated import generated_class
from shapewright.torch.layers import show_arguments
from shapewright.torch.modules import GraphModule, Network
from shapewright.torch.policies import recomputed_nodes, scale_residual_branches
from shapewright.torch.supplied import supplied_module
from shapewright.weights import load_into

Built = TypeVar("Built", bound=GraphModule)
Device = str | int | torch.device

_BUILD_OPTIONS = ("device", "initialization_seed", "checkpoint", "init_policy", "weights")


def network(source: str, **options: Any) -> Network:
    """Resolve a config and build it. The options are those of `resolve` and of `build`."""
    return _resolve_and_build(resolve, source, options)


def network_file(path: str | os.PathLike[str], **options: Any) -> Network:
    """As `network`, for a `.hndl` file."""
    return _resolve_and_build(resolve_file, path, options)


def network_from_callable(fn: Callable[..., Any], **options: Any) -> Network:
    """As `network`, for a function written with `ops`."""
    return _resolve_and_build(resolve_callable, fn, options)


def build(
    plan: Plan,
    *,
    device: Device = "cpu",
    initialization_seed: int | None = None,
    checkpoint: bool | Collection[str] = False,
    init_policy: str = "default",
    weights: Any = None,
    registry: Registry | None = None,
    limits: Any = None,
) -> GraphModule:
    """The module of `plan`, with fresh parameters or else `weights`, as `compile` takes them.

    A seed gives the same values on every device, and leaves the global generator alone.
    `checkpoint` names nodes to recompute in the backward pass; True picks the sequence mixers.
    `init_policy="depth_scaled"` shrinks the last weight of each residual branch. A plan carries
    its operators, so `registry` is only checked to have them.
    """
    _check_plan("build", plan, registry, fix="for text, use network")
    if limits is not None:
        plan = replace(plan, limits=Limits.of(limits)).within_limits()
    return _build(GraphModule, plan, device, initialization_seed, checkpoint, init_policy, weights)


def parameter_counts(plan: Plan, *, registry: Registry | None = None) -> dict[str, int]:
    """The number of parameter elements of each node, by id. A shared one counts for each."""
    _check_plan("parameter_counts", plan, registry, fix="for text, use resolve first")
    counts = {node.id: 0 for node in plan.nodes}
    for entry in plan.state.values():
        if entry.is_parameter:
            counts[entry.node] += entry.size
    return counts


def _check_plan(caller: str, plan: object, registry: Registry | None, *, fix: str) -> None:
    if not isinstance(plan, Plan):
        raise ShapewrightError("E_ARGUMENT", f"{caller} takes a plan, not {plan!r:.60}", fix=fix)
    if registry is not None:
        for key in dict.fromkeys(node.op for node in plan.nodes):
            Registry.of(registry).by_identity(key)


def _resolve_and_build(
    resolver: Callable[..., Plan], what: Any, options: dict[str, Any]
) -> Network:
    chosen = {name: options.pop(name) for name in _BUILD_OPTIONS if name in options}
    return _build(Network, resolver(what, **options), **chosen)


def _build(
    kind: type[Built],
    plan: Plan,
    device: Device = "cpu",
    initialization_seed: int | None = None,
    checkpoint: bool | Collection[str] = False,
    init_policy: str = "default",
    weights: Any = None,
) -> Built:
    target, seed = _read_device(device), _read_seed(initialization_seed)
    if init_policy not in ("default", "depth_scaled"):
        message = f'init_policy must be "default" or "depth_scaled", not {init_policy!r:.60}'
        raise ShapewrightError("E_ARGUMENT", message)
    name = kind.__name__
    recomputed = recomputed_nodes(plan, checkpoint)
    source = network_source(plan, name, f"modules.{name}", recomputed)
    own = {module_path(node.id): node for node in plan.nodes if node.operator.forward is None}

    def supply(path: str) -> nn.Module:
        return supplied_module(plan, own[path])

    drawn_on = target if target.type == "meta" else torch.device("cpu")
    with seeded(seed), nullcontext() if drawn_on == torch.get_default_device() else drawn_on:
        module = cast(Built, generated_class(source, name)(*([supply] if own else [])))
    for node in plan.nodes:
        layer = module.nodes[f"n_{node.id}"]
        show_arguments(layer, node)
        for method, function in node.operator.methods.items():
            setattr(layer, method, partial(function, Args(**node.arguments)))
    if init_policy == "depth_scaled":
        scale_residual_branches(plan, module)
    module.to(target, getattr(torch, plan.dtype))
    state = (*module.parameters(), *module.buffers())
    receipt = {
        "torch_version": str(torch.__version__),
        "device": str(target),
        "dtype": plan.dtype,
        "initialization_seed": seed,
        "seed_mode": "caller" if seed is None else "isolated",
        "state_bytes": sum(tensor.nbytes for tensor in state),
    }
    module.adopt(plan, receipt, recomputed)
    return module if weights is None else load_into(module, weights)


def _read_device(device: Device) -> torch.device:
    try:
        target = torch.device(device)
    except (RuntimeError, TypeError):
        message = f'device must be a PyTorch device such as "cpu" or "cuda:0", not {device!r:.60}'
        raise ShapewrightError("E_SCHEMA", message) from None
    if target.type not in ("cpu", "meta"):
        backend = getattr(torch, target.type, None)
        count = backend.device_count() if backend and backend.is_available() else 0
        if (target.index or 0) >= count:
            raise ShapewrightError(
                "E_RUNTIME", f"the device {target} is not available", fix='use device="cpu"'
            )
    return target


def _read_seed(seed: object) -> int | None:
    if seed is None:
        return None
    return checked_number(
        "initialization_seed", seed, int, least=-(2**63), below=2**64, code="E_SCHEMA"
    )


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Draw on the CPU from `seed`, if there is one, and then restore the global generator."""
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield
