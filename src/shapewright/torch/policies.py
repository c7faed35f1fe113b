"""Training choices that follow from what the nodes compute, whatever their operators are called."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

import torch
from torch import nn

from shapewright.diagnostics import ShapewrightError, closest
from shapewright.ir.flops import own_multiply_adds
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.plan import Plan
from shapewright.plan.graph import Ref
from shapewright.plan.nodes import PlanNode
from shapewright.plan.state import state_key
from shapewright.plan.torch_source.network import module_path


def recomputed_nodes(plan: Plan, checkpoint: object) -> list[str]:
    """The ids that the option `checkpoint` stands for."""
    if isinstance(checkpoint, bool):
        return [node.id for node in plan.nodes if checkpoint and _mixes_positions(plan, node)]
    if isinstance(checkpoint, str) or not isinstance(checkpoint, Collection):
        message = f"checkpoint must be True, False or a list of node ids, not {checkpoint!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message)
    for name in checkpoint:
        if not isinstance(name, str) or name not in plan:
            near = closest(str(name), [node.id for node in plan.nodes])
            raise ShapewrightError(
                "E_ARGUMENT",
                f"checkpoint names {name!r:.60}, which is not a node",
                fix=f"did you mean {near}?" if near else None,
            )
    return [plan[name].id for name in checkpoint]


def undecayed_keys(plan: Plan) -> set[str]:
    """The state that no contraction reads: tables, tokens and gains of any rank."""
    keys: set[str] = set()
    for node in plan.nodes:
        if node.operator.forward is not None:
            fixed = [x for _, others in _contractions(plan, node) for x in others]
            read = {each.attrs["name"] for each in post_order(fixed) if each.op is Op.WEIGHT}
            paths = (state.path for state in plan.tracer.trace(node).state)
            keys.update(state_key(node.id, path) for path in paths if path not in read)
    return keys


def scale_residual_branches(plan: Plan, module: nn.Module) -> None:
    """Divide the last weight of each of the `n` residual branches by `sqrt(2n)`."""
    positions = {None: -1} | {node.id: index for index, node in enumerate(plan.nodes)}

    def sources(node: PlanNode) -> list[Ref]:
        return sorted(node.refs.values(), key=lambda ref: positions[ref.node])

    joins = [node for node in plan.nodes if _is_sum(plan, node)]
    weights: set[nn.Parameter] = set()
    for join in joins:
        skip, branch = sources(join)
        while (position := positions[branch.node]) > positions[skip.node]:
            node = plan.nodes[position]
            layer = module.get_submodule(module_path(node.id))
            if found := _last_weights(plan, node, branch.port, layer):
                weights.update(found)
                break
            branch = sources(node)[-1]
    with torch.no_grad():
        for weight in weights:
            weight.div_(math.sqrt(2 * len(joins)))


def _last_weights(plan: Plan, node: PlanNode, port: str, layer: nn.Module) -> list[nn.Parameter]:
    """The parameters called `weight` that an output reads last: one, or one of each expert."""
    named = layer.named_parameters(remove_duplicate=False)
    weights = {path: value for path, value in named if path.rpartition(".")[2] == "weight"}
    if node.operator.forward is None:
        # There is no trace to follow. A module that comes frozen has been trained already.
        return list(weights.values())[-1:] if node.operator.trainable else []
    result = _outputs(plan, node)[list(node.outputs).index(port)]
    for reader in reversed(post_order([result])):
        paths = (each.attrs["name"] for each in reader.operands if each.op is Op.WEIGHT)
        if found := [weights[path] for path in paths if path in weights]:
            return found
    return []


def _outputs(plan: Plan, node: PlanNode) -> tuple[Node, ...]:
    return () if node.operator.forward is None else plan.tracer.trace(node).outputs


def _is_sum(plan: Plan, node: PlanNode) -> bool:
    return len(node.refs) == 2 and any(
        result.op is Op.ADD and all(operand.op is Op.INPUT for operand in result.operands)
        for result in _outputs(plan, node)
    )


def _mixes_positions(plan: Plan, node: PlanNode) -> bool:
    """Attention, routing and scans multiply activations together, and keep large ones."""
    return any(len(varying) > 1 for varying, _ in _contractions(plan, node))


def _contractions(plan: Plan, node: PlanNode) -> Iterator[tuple[list[Node], list[Node]]]:
    """For each contraction, its operands that depend on the node's inputs, and the others."""
    varying: set[Node] = set()
    for each in post_order(_outputs(plan, node)):
        if each.op in (Op.INPUT, Op.CARRY) or not varying.isdisjoint(each.operands):
            varying.add(each)
        if own_multiply_adds(each) != 0:
            factors = each.operands
            while len(factors) == 1:  # A plain sum, over the product that is meant.
                factors = factors[0].operands
            yield [x for x in factors if x in varying], [x for x in factors if x not in varying]
