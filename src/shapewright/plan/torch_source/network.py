"""A plan as the source of a plain PyTorch module."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial

from shapewright.diagnostics import ShapewrightError
from shapewright.plan.graph import Ref
from shapewright.plan.nodes import PlanNode
from shapewright.plan.plan import Plan
from shapewright.plan.state import state_key
from shapewright.plan.torch_source.classes import RootOptions, module_source
from shapewright.plan.torch_source.literals import fresh_name
from shapewright.plan.tracing.forward import run_forward, traced_dtype
from shapewright.tensor import DTYPES, Tensor, placeholder, scope, trace
from shapewright.tensor.tracing import StockModule, call_module, recorder, trace_module


def module_path(node_id: str) -> str:
    """Where a node's module lies in the network's."""
    return state_key(node_id, "").removesuffix(".")


def python_source(plan: Plan, class_name: str = "Model") -> str:
    """A Python file that defines the network as `class_name`, and imports only torch."""
    if not isinstance(class_name, str) or fresh_name(class_name, ()) != class_name:
        raise ShapewrightError("E_ARGUMENT", f"{class_name!r:.60} can't be the name of the class")
    for node in plan.nodes:
        if node.operator.forward is None:
            message = f"{node.operator.alias} brings its own module, which can't be written out"
            raise ShapewrightError("E_UNSUPPORTED", message, span=node.span, node=node.id)
    return network_source(plan, class_name, "nn.Module")


def network_source(plan: Plan, class_name: str, base: str, recomputed: Collection[str] = ()) -> str:
    """The source of the network as a subclass of `base`.

    If some nodes bring their own modules, its constructor takes a function from path to module.
    The nodes named in `recomputed` keep no activations for the backward pass.
    """
    entries = plan.state.values()
    options = RootOptions(
        class_name,
        base,
        output_names=tuple(plan.outputs),
        overrides={
            entry.tied_to or entry.key: entry.init
            for entry in entries
            if entry.path in plan[entry.node].overrides.init
        },
        ties={entry.key: entry.tied_to for entry in entries if entry.tied_to},
        frozen=[entry.key for entry in entries if entry.is_parameter and not entry.trainable],
        dtype=DTYPES[plan.dtype],
        recomputed=set(map(module_path, recomputed)),
        supplied={module_path(node.id) for node in plan.nodes if node.operator.forward is None},
    )
    inputs = {
        name: placeholder(name, port.sizes, traced_dtype(port.dtype, plan.dtype))
        for name, port in plan.inputs.items()
    }
    whole = partial(trace_module, class_name, partial(_run_nodes, plan), inputs)
    return module_source(trace(whole, keep_modules=True), options)


def _run_nodes(plan: Plan, inputs: Mapping[str, Tensor]) -> list[Tensor]:
    recorder().add(StockModule("nodes", "nn.ModuleDict"))
    values = {port.ref: inputs[name] for name, port in plan.inputs.items()}
    for node in plan.nodes:
        try:
            results = _call(plan, node, {port: values[ref] for port, ref in node.refs.items()})
        except ShapewrightError as error:
            raise error.at(node.span, node.id) from None
        values.update(zip((Ref(node.id, port) for port in node.outputs), results, strict=True))
    return [values[port.ref] for port in plan.outputs.values()]


def _call(plan: Plan, node: PlanNode, given: Mapping[str, Tensor]) -> list[Tensor]:
    path = module_path(node.id)
    dtypes = {port: traced_dtype(name, plan.dtype) for port, name in node.dtypes.items()}
    if node.operator.forward is None:
        recorder().add(StockModule(path, "nn.Module"))
    else:
        ports = {port: placeholder(port, node.input_sizes[port], dtypes[port]) for port in given}
        forward = partial(run_forward, node.operator, node.arguments)
        with scope(path):
            trace_module(node.operator.alias, forward, ports)
    types = [(dtypes[port], node.output_sizes[port]) for port in node.outputs]
    return call_module(path, list(given.values()), types)
