"""Turns a plan into a module: one program of tensor IR, with its signature and state."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from shapewright.diagnostics import Span
from shapewright.ir.nodes import Node, post_order
from shapewright.ir.program import Program
from shapewright.module import Module, Port, Signature, Weight
from shapewright.plan.graph import Ref
from shapewright.plan.limits import Limits
from shapewright.plan.plan import Plan
from shapewright.plan.state import state_key
from shapewright.plan.symbols import guards_of
from shapewright.plan.tracing.forward import apply, traced_dtype
from shapewright.tensor import DTYPES, Tensor, placeholder, trace
from shapewright.tensor.training import Training, in_training


def module_of(plan: Plan) -> Module:
    state = {k: Weight(e.dtype, e.shape, e.trainable, e.tied_to) for k, e in plan.state.items()}
    own, usual = plan.limits, Limits()
    has_limits = (own.max_dimension, own.max_elements) != (usual.max_dimension, usual.max_elements)
    # The semantic digest leaves out the source lines that kernels carry, and has only the name of
    # a user's operator.
    lines = [node.span and node.span.line for node in plan.nodes]
    digest = None if plan.has_custom_operators else f"{plan.semantic_digest} {lines}"
    return Module(plan.signature, state, partial(lower, plan), digest, lambda: plan, has_limits)


def signature_of(plan: Plan) -> Signature:
    inputs, outputs = (
        {name: Port(DTYPES[port.dtype], port.sizes) for name, port in ports.items()}
        for ports in (plan.inputs, plan.outputs)
    )
    signature = Signature(inputs, outputs, guards_of(plan.conditions), defaults=plan.defaults)
    return signature.solved(plan.conditions)


def lower(plan: Plan, step: Training | None = None) -> Program:
    """The network in eval mode, or as a part of a step of training.

    Tied tensors are one weight, named by the key of their owner.
    """
    state = plan.state

    def weight_name(node: str, path: str) -> str:
        key = state_key(node, path)
        return state[key].tied_to or key

    tensors = {
        port.ref: placeholder(name, port.sizes, traced_dtype(port.dtype, plan.dtype))
        for name, port in plan.inputs.items()
    }
    seen = {tensor.node for tensor in tensors.values()}
    origins: dict[Node, Span] = {}

    def unseen_operands(node: Node) -> Iterable[Node]:
        return (operand for operand in node.operands if operand not in seen)

    for node in plan.nodes:
        inputs = {port: tensors[ref] for port, ref in node.refs.items()}
        forward = partial(apply, node, inputs, plan.conditions)
        with in_training(step, node.id):
            results = trace(forward, state_key=partial(weight_name, node.id)).outputs
        for port, result in zip(node.outputs, results, strict=True):
            tensors[Ref(node.id, port)] = Tensor(result)
        made = post_order((result for result in results if result not in seen), unseen_operands)
        seen.update(made)
        if node.span is not None:
            origins.update(dict.fromkeys(made, node.span))
    return Program(
        inputs={name: tensors[port.ref].node for name, port in plan.inputs.items()},
        outputs={name: tensors[port.ref].node for name, port in plan.outputs.items()},
        origins=origins,
    )
