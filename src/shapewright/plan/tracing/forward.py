"""Runs the `forward` of solved nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.nodes import DType
from shapewright.operators import Args, Operator
from shapewright.plan.nodes import PlanNode, Sizes, format_shape
from shapewright.solver import Requirements
from shapewright.tensor import DTYPES, Tensor, Trace, placeholder, trace


class Tracer:
    """Traces each distinct node once, on stand-ins for its inputs."""

    def __init__(self, requirements: Requirements, dtype: str) -> None:
        self._requirements = requirements
        self._dtype = dtype
        self._traces: dict[object, Trace] = {}

    def trace(self, node: PlanNode) -> Trace:
        """What the node computes, and its state. Shapes are checked against the solved ones."""
        parts = (node.arguments, node.input_sizes, node.dtypes)
        key = (node.operator, *(tuple(part.items()) for part in parts))
        if key not in self._traces:
            tensors = {
                port: placeholder(port, sizes, traced_dtype(node.dtypes[port], self._dtype))
                for port, sizes in node.input_sizes.items()
            }
            self._traces[key] = trace(lambda: apply(node, tensors, self._requirements))
        return self._traces[key]


def traced_dtype(name: str, compute: str) -> DType:
    """The IR's dtype for one of the language's. The plan's own is traced as float32."""
    return DType.F32 if name == compute else DTYPES[name]


def apply(
    node: PlanNode, tensors: Mapping[str, Tensor], requirements: Requirements | None = None
) -> tuple[Tensor, ...]:
    """The node's results, in exactly its solved shapes.

    A size can have several spellings, such as `H` and `2*(H // 2)`. Only with `requirements` can
    it be checked that those agree.
    """
    try:
        inputs = {port: _as(tensors[port], sizes) for port, sizes in node.input_sizes.items()}
        results = run_forward(node.operator, node.arguments, inputs)
        _check_results(node, results, requirements)
    except ShapewrightError as error:
        raise error.at(node.span, node.id) from None
    return tuple(map(_as, results, node.output_sizes.values()))


def run_forward(
    operator: Operator, arguments: Mapping[str, Any], inputs: Mapping[str, Tensor]
) -> Sequence[Tensor]:
    """Call `forward` with the arguments, then a tensor for each port, or None if it is unused."""
    if operator.forward is None:
        raise torch_only(operator)
    ports = list(inputs) if operator.variadic else [port.name for port in operator.inputs]
    result = operator.forward(Args(**arguments), *map(inputs.get, ports))
    return result if isinstance(result, Sequence) else (result,)


def torch_only(operator: Operator) -> ShapewrightError:
    """The error for asking anything but PyTorch to run an operator that has no `forward`."""
    return ShapewrightError(
        "E_UNSUPPORTED",
        f"only PyTorch can run {operator.alias}",
        fix="build the network with shapewright.torch. For native code, start from a "
        "definition in shapewright.zoo and load its checkpoint with compile(weights=...), "
        "or declare the operator with a forward",
    )


def _as(tensor: Tensor, sizes: Sizes) -> Tensor:
    return tensor if tensor.shape == sizes else tensor.reshape(*sizes)


def _check_results(
    node: PlanNode, results: Sequence[Tensor], requirements: Requirements | None
) -> None:
    def agree(traced: Sizes, solved: Sizes) -> bool:
        return len(traced) == len(solved) and all(
            requirements.agree(a, b) if requirements else a == b or not isinstance(a - b, int)
            for a, b in zip(traced, solved, strict=True)
        )

    alias = node.operator.alias
    if len(results) != len(node.outputs) or not all(isinstance(each, Tensor) for each in results):
        message = f"the forward of {alias} must return a tensor for each of {list(node.outputs)}"
        raise ShapewrightError("E_REGISTRY", message)
    for result, (port, solved) in zip(results, node.output_sizes.items(), strict=True):
        if not agree(result.shape, solved):
            raise ShapewrightError(
                "E_REGISTRY",
                f"the forward of {alias} gives {format_shape(result.shape)} for {port}, "
                f"but its shape rules give {format_shape(solved)}",
            )
