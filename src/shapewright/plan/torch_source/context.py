"""How the expressions of one function refer to tensors, scalars and sizes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr, Size
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.scans import Nesting, Scan, is_scan_result
from shapewright.plan.torch_source.literals import number
from shapewright.plan.torch_source.sizes import SizeReader
from shapewright.tensor.tracing import CALL

REFERENCE = re.compile(r"\$(\d+)\$")
"""Stands for a value in an expression, until that value has a variable."""

DTYPE_MARKER = "dtype_marker"
"""An empty buffer that follows `module.to(dtype)`, for modules with no other way to know it."""

_SCALAR_OPERATORS = {Op.ADD: "+", Op.MUL: "*", Op.DIV: "//", Op.MOD: "%"}


class Owner(Protocol):
    """The module that a function belongs to."""

    def member(self, path: str) -> str:
        """The expression for the state at `path`."""

    def callee(self, path: str) -> tuple[str, Sequence[Size]]:
        """A call of the module at `path` with `{}` for arguments, and the sizes that it needs."""

    def include(self, helper: str) -> None:
        """Make the function with this source available."""


class Context:
    """The names in scope in a function that computes `roots` from `parameters`."""

    def __init__(self, owner: Owner, parameters: Mapping[Node, str], roots: Sequence[Node]) -> None:
        self.owner = owner
        self.nodes: list[Node] = []
        self.size_parameters: dict[Size, str] = {}
        self._numbers: dict[Node, int] = {}
        self._parameters = parameters
        self._shapes = {name: node.shape for node, name in parameters.items()}
        self._sizes = SizeReader(self._shapes)
        self._data: set[Node] = set()
        self._scalars: set[Node] = set()
        nodes = post_order(roots)
        self.nesting = Nesting(nodes)
        for node in nodes:
            self._classify(node)
        self.dtype = f"self.{DTYPE_MARKER}.dtype"
        self.device = next((f"{name}.device" for name in parameters.values()), "None")

    def tensor(self, node: Node) -> str:
        """A reference to `node` as a tensor."""
        if node.op is Op.WEIGHT:
            return self.owner.member(node.attrs["name"])
        if node.op is Op.INPUT:
            if node not in self._parameters:
                message = "a submodule reads a tensor that is not among its arguments"
                raise ShapewrightError("E_REGISTRY", message)
            return self._parameters[node]
        if node not in self._numbers:
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return f"${self._numbers[node]}$"

    def beside(self, node: Node, peers: Sequence[Node]) -> str:
        """A reference to `node`, in the dtype of the data among `peers` if it is exact."""
        if self._is_exact(node):
            for peer in peers:
                if peer.dtype is DType.F32 and peer in self._data:
                    return f"{self.tensor(node)}.to({self.tensor(peer)}.dtype)"
        return self.tensor(node)

    def as_data(self, node: Node) -> str:
        """A reference to `node`, in the module's dtype if it is exact."""
        return self.tensor(node) + (f".to({self.dtype})" if self._is_exact(node) else "")

    def is_scalar(self, node: Node) -> bool:
        """Whether `node` can be a plain Python number."""
        return node in self._scalars

    def value(self, node: Node, user: Node) -> str:
        """`node` as a Python number if it can be one, else as a tensor."""
        if not self.is_scalar(node):
            return self.tensor(node)
        match node.op:
            case Op.CONST:
                return number(node.attrs["value"], node.dtype)
            case Op.SIZE:
                return self.literal(node.attrs["size"], user)
            case Op.STEP:
                return f"step{len(self.nesting.steps(node)) - 1 or ''}"
        operands = [self.value(operand, user) for operand in node.operands]
        if node.op is Op.CAST:
            return f"({operands[0]} * 1.0)" if node.dtype.is_float else operands[0]
        return f"({operands[0]} {_SCALAR_OPERATORS[node.op]} {operands[1]})"

    def literal(self, value: Any, user: Node) -> str:
        """An attribute of `user`: a number, a word, a size, or a tuple of those."""
        if isinstance(value, tuple):
            return f"({''.join(f'{self.literal(each, user)}, ' for each in value)})"
        if not isinstance(value, Expr):
            return number(value)
        if text := self._sizes.spell(value):
            return text
        nearby = {
            self.tensor(operand): operand.shape
            for operand in user.operands
            if operand.free <= user.free and not operand.results
        }
        text = SizeReader(self._shapes | nearby).spell(value)
        return text or self.size_parameters.setdefault(value, f"size{len(self.size_parameters)}")

    def _is_exact(self, node: Node) -> bool:
        """Floats that owe nothing to float inputs or state are float32 in a module of any dtype."""
        return node.dtype is DType.F32 and node not in self._data

    def _classify(self, node: Node) -> None:
        sources = node.operands
        if is_scan_result(node):
            sources = (Scan.of(node.operands[0]).sources[node.attrs["index"]],)
        if (
            node.op in (Op.INPUT, Op.WEIGHT, Op.CARRY)
            or _is_composite(node, CALL, "convert")
            or any(each in self._data and (each.dtype.is_float or each.results) for each in sources)
        ):
            self._data.add(node)
        is_arithmetic = node.op in _SCALAR_OPERATORS or (
            node.op is Op.CAST and not node.operands[0].dtype.is_float
        )
        if node.op in (Op.CONST, Op.SIZE, Op.STEP) or (
            is_arithmetic
            and node.dtype in (DType.I32, DType.I64, DType.F32)
            and all(
                each in self._scalars and each.dtype is not DType.BOOL for each in node.operands
            )
        ):
            self._scalars.add(node)


def _is_composite(node: Node, *names: str) -> bool:
    return node.op is Op.COMPOSITE and node.attrs["name"] in names
