"""Each check raises `AssertionError`, or the error that the example itself runs into."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from shapewright.ir.interpreter import interpret
from shapewright.language import resolve
from shapewright.operators import Example, Operator, Registry
from shapewright.plan import Plan
from shapewright.testing.examples import (
    available_devices,
    example_cases,
    example_contract,
    one_or_several,
    random_inputs,
    with_small_sizes,
)
from shapewright.torch import GraphModule, build
from shapewright.torch.building import seeded

REDUCED_PRECISION = ("float16", "bfloat16")

_TOLERANCE = 1e-4


def check_operator(
    registry: Registry,
    alias: str,
    *,
    devices: str | Iterable[str] | None = None,
    dtypes: str | Iterable[str] | None = None,
    network: bool = False,
) -> None:
    """Run every check on each example. By default a GPU, if any, also runs half precision."""
    check_declaration(registry, registry.get(alias))
    chosen = None if dtypes is None else one_or_several(dtypes)
    places = available_devices() if devices is None else one_or_several(devices)
    for operator, example in example_cases(registry, [alias], network=network):
        plan = check_round_trip(registry, operator, example)
        check_back_ends(registry, operator, example, plan=plan)
        for device in places:
            usual = ["float32", *(() if device == "cpu" else REDUCED_PRECISION)]
            for dtype in usual if chosen is None else chosen:
                check_build_and_run(registry, operator, example, device=device, dtype=dtype)
            check_reference(registry, operator, example, device=device, plan=plan)


def check_declaration(registry: Registry, operator: Operator | str) -> None:
    """The operator is registered, and has all that its reference page needs."""
    operator = _operator(registry, operator)
    alias = operator.alias
    _require(registry.get(alias).key == operator.key, f"the registry has another {alias}")
    _require(operator.doc, f"{alias} has no description; write a docstring")
    _require(operator.examples, f"{alias} has no examples")
    for name, arg in operator.args.items():
        _require(arg.help, f"the argument {name} of {alias} has no help")


def check_round_trip(registry: Registry, operator: Operator | str, example: Example) -> Plan:
    """The example calls the operator, and its plan survives JSON. Returns the plan."""
    operator, plan = _operator(registry, operator), _resolve(registry, example)
    is_called = any(node.op == operator.key for node in plan.nodes)
    _require(is_called, f"the example {example.source!r} never calls {operator.alias}")
    loaded = Plan.from_json(plan.to_json(), registry=registry)
    _require(loaded.to_json() == plan.to_json(), f"{example.source!r} changes when saved as JSON")
    return plan


def check_build_and_run(
    registry: Registry,
    operator: Operator | str,
    example: Example,
    *,
    device: str = "cpu",
    dtype: str = "float32",
    batch: int = 2,
    plan: Plan | None = None,
) -> GraphModule:
    """The module gives finite results of the planned shapes, and gradients. Returns the module."""
    plan = plan or _resolve(registry, example, dtype)
    what, bound = f"{example.source!r} in {plan.dtype}", with_small_sizes(plan, batch)
    module, twin = (build(plan, device=device, initialization_seed=0) for _ in range(2))
    for (key, value), again in zip(module.named_parameters(), twin.parameters(), strict=True):
        _require(torch.equal(value, again), f"{what}: one seed gives two values of {key}")
    with seeded(0):
        inputs = random_inputs(bound, device)
        results = _tensors(module(*inputs))
    for (name, port), result in zip(bound.outputs.items(), results, strict=True):
        found = tuple(result.shape), str(result.dtype).removeprefix("torch.")
        planned = port.sizes, port.dtype
        _require(found == planned, f"{what}: {name} is {found}, but the plan says {planned}")
        _require(result.isfinite().all(), f"{what}: {name} is not finite")
    for gradient in _gradients(results, [*inputs, *module.parameters()]):
        _require(gradient.isfinite().all(), f"{what}: a gradient is not finite")
    return module


def check_reference(
    registry: Registry,
    operator: Operator | str,
    example: Example,
    *,
    device: str = "cpu",
    plan: Plan | None = None,
) -> bool:
    """Each node's module agrees with `reference(module)`, gradients too. False if there is none."""
    operator = _operator(registry, operator)
    if operator.reference is None:
        return False
    plan = plan or _resolve(registry, example)
    if operator.forward is not None:  # Or a layer might take sizes as well as its inputs.
        plan = with_small_sizes(plan)
    module = build(plan, device=device, initialization_seed=0).eval()
    calls: list[tuple[Any, Sequence[Any]]] = []
    own = [module[node.id] for node in plan.nodes if node.op == operator.key]
    hooks = [each.register_forward_pre_hook(lambda *call: calls.append(call)) for each in own]
    with seeded(0):
        module(*random_inputs(with_small_sizes(plan), device))
    for hook in hooks:
        hook.remove()
    for layer, given in calls:
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in given]
        found = []
        for function in (layer, operator.reference(layer)):
            results = _tensors(function(*inputs))
            found.append([*results, *_gradients(results, [*inputs, *layer.parameters()])])
        _require_close(found[0], found[1], f"{operator.alias} differs from its reference")
    return True


def check_back_ends(
    registry: Registry, operator: Operator | str, example: Example, *, plan: Plan | None = None
) -> bool:
    """PyTorch and native code agree with the interpreter. False if only PyTorch can run it."""
    plan = plan or _resolve(registry, example)
    if any(node.operator.forward is None for node in plan.nodes):
        return False
    from shapewright.native import compile

    module = build(plan, initialization_seed=0).eval()
    with seeded(0):
        inputs = [x.detach() for x in random_inputs(with_small_sizes(plan))]
    state = {key: value.numpy() for key, value in module.state_dict().items()}
    arrays = {name: x.numpy() for name, x in zip(plan.inputs, inputs, strict=True)}
    expected = _tensors(interpret(plan.lower(), state | arrays))
    native = compile(plan, weights=state, threads=1)(*arrays.values())
    for name, results in (("PyTorch", module(*inputs)), ("native code", native)):
        fault = f"{_operator(registry, operator).alias} on {name} differs from the interpreter"
        _require_close(_tensors(results), expected, fault)
    return True


def _operator(registry: Registry, operator: Operator | str) -> Operator:
    return registry.get(operator) if isinstance(operator, str) else operator


def _resolve(registry: Registry, example: Example, dtype: str = "float32") -> Plan:
    return resolve(example.source, **example_contract(example, registry=registry, dtype=dtype))


def _tensors(result: Any) -> list[torch.Tensor]:
    values = list(result.values()) if isinstance(result, Mapping) else result
    return list(map(torch.as_tensor, values if isinstance(values, tuple | list) else [values]))


def _gradients(
    results: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor]:
    leaves = [each for each in tensors if each.requires_grad]
    live = [each for each in results if each.requires_grad]
    if not (leaves and live):
        return [torch.zeros_like(each) for each in leaves]
    with seeded(0):  # Equal weights would hide the gradient of anything that sums to a constant.
        weights = [torch.randn(each.shape).to(each) for each in live]
    return torch.autograd.grad(live, leaves, weights, materialize_grads=True)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def _require_close(actual: Any, expected: Any, fault: str) -> None:
    torch.testing.assert_close(
        actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE, msg=lambda how: f"{fault}: {how}"
    )
