"""Evaluates the expressions of a config. A fault is recorded, and evaluation goes on."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from shapewright.diagnostics import Note, Round, ShapewrightError, Span
from shapewright.dims import Expr, Size
from shapewright.language.building.values import (
    FAILED,
    SEQUENCES,
    Tensor,
    Value,
    describe,
    frozen,
    has_failed,
    parts,
    tensors_in,
)
from shapewright.language.evaluation import arithmetic, tensor_syntax
from shapewright.language.evaluation.frames import Frame
from shapewright.language.evaluation.session import Session
from shapewright.language.syntax import spelling
from shapewright.language.syntax.parsing import Located
from shapewright.operators.registry import unshadowed


class ExpressionEvaluator(ABC):
    """Evaluates everything but calls, which can lead back to statements."""

    def __init__(self, session: Session, frame: Frame) -> None:
        self.session = session
        self.builder = session.builder
        self.frame = frame
        self.iterations: tuple[tuple[int, int], ...] = ()
        self.rounds: tuple[Round, ...] = ()
        # Gives a meaning to names that are not variables, while a shape is being read.
        self.size_named: Callable[[str], Size | None] | None = None

    @abstractmethod
    def call(self, node: ast.Call) -> Value:
        """The result of a call."""

    def span(self, node: Located) -> Span:
        """Where `node` is written, and in which iteration and macro call we are."""
        frame = self.frame
        return frame.file.document.span(node, self.iterations, frame.expansion, self.rounds)

    def report(self, fault: ShapewrightError, node: Located) -> Value:
        """Record a fault of `node`, and return the value that it has instead."""
        self.session.report(fault.at(self.span(node)))
        return FAILED

    def evaluate(self, node: ast.expr) -> Value:
        """The value of `node`."""
        self.session.spend(1)
        if type(node) is ast.Call:
            return self.call(node)
        if node in self.frame.file.faulty:
            return FAILED
        try:
            return self._RULES[type(node)](self, node)
        except ShapewrightError as fault:
            return self.report(fault, node)

    def holds(self, node: ast.expr) -> bool | None:
        """Whether a condition is true; None if it is faulty."""
        verdict = self._truth(self.evaluate(node), node)
        return None if verdict is FAILED else bool(verdict)

    def settled(self, value: Value) -> Value:
        """`value`, with each size in it replaced by what the nodes so far make it."""
        if type(value) in SEQUENCES:
            return tuple(map(self.settled, frozen(value)))
        return self.session.sizes.settle(value) if isinstance(value, Expr) else frozen(value)

    def lookup(self, name: str) -> Value:
        """The value of a variable. Raises `KeyError` if there is none."""
        for frame in self.frame.visible():
            if name in frame.variables:
                return frame.variables[name]
        if self.size_named is not None and (size := self.size_named(name)) is not None:
            return size
        raise KeyError(name)

    def axes(self, node: ast.Attribute, tensor: Value, axes: range | tuple[int]) -> Value:
        """Some sizes of the `tensor` whose shape `node` reads."""
        if has_failed(tensor):
            return (FAILED,) * len(axes)
        if type(tensor) is not Tensor:
            raise ShapewrightError("E_SYNTAX", f"{describe(tensor)} has no shape")
        name = node.value.id if isinstance(node.value, ast.Name) else tensor.ref.node
        span = self.span(node)
        return tuple(
            self.session.sizes.size(tensor.ref, k, f"{name}.shape[{k}]", span) for k in axes
        )

    def _apply(self, node: Located, alias: str, *positional: Value, **keywords: Value) -> Tensor:
        operator = unshadowed(self.session.registry, alias)
        result = self.builder.call(operator, positional, keywords, self.span(node))
        assert isinstance(result, Tensor)
        return result

    def _truth(self, value: Value, node: ast.expr) -> Value:
        if has_failed(value):
            return FAILED
        try:
            return arithmetic.truth(len(value) if type(value) is list else self.settled(value))
        except ShapewrightError as fault:
            return self.report(fault, node)

    def _name(self, node: ast.Name) -> Value:
        if node.id in self.frame.variables:
            return self.frame.variables[node.id]
        try:
            return self.lookup(node.id)
        except KeyError:
            frames = list(self.frame.visible())
        if self.session.importing and not node.id.isupper():
            return FAILED  # Perhaps a tensor of the imported file's own network.
        if node.id in self.session.registry or any(node.id in each.macros for each in frames):
            raise spelling.uncalled("E_NAME", node.id, self.span(node))
        if assignment := self.frame.file.assignments.get(node.id):
            note = Note("assigned here", self.frame.file.document.span(assignment))
            fix = "assign it earlier; a macro's names and a loop's variable end with their block"
            message = f"{node.id} is not defined at this point"
            raise ShapewrightError("E_NAME", message, notes=[note], fix=fix)
        variables = [name for each in frames for name in each.variables]
        raise spelling.undefined_name(node.id, self.span(node), variables)

    def _constant(self, node: ast.Constant) -> Value:
        return node.value

    def _sequence(self, node: ast.Tuple | ast.List) -> Value:
        items = list(map(self.evaluate, node.elts))
        return self._weighed(items if isinstance(node, ast.List) else tuple(items))

    def _mapping(self, node: ast.Dict) -> Value:
        keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
        return self._weighed(dict(zip(keys, map(self.evaluate, node.values), strict=True)))

    def _weighed(self, value: Value) -> Value:
        self.session.spend(len(parts(value)) - 1)
        return arithmetic.bounded(value)

    def _binary(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        return self._combine(node, node.op, left, right)

    def _combine(self, node: Located, operation: ast.operator, left: Value, right: Value) -> Value:
        if left is FAILED or right is FAILED:
            return FAILED
        if type(left) is Tensor or type(right) is Tensor:
            if isinstance(operation, ast.Div | ast.Pow):
                left, right = self.settled(left), self.settled(right)
            if isinstance(operation, ast.MatMult) and self._are_matrices(left, right):
                return self._apply(node, "einsum", left, right, "ik,kj->ij")
            return tensor_syntax.combine(partial(self._apply, node), operation, left, right)
        if not arithmetic.is_defined(operation, left, right):
            left, right = self.settled(left), self.settled(right)
        return self._weighed(arithmetic.calculate(operation, left, right))

    def _are_matrices(self, *values: Value) -> bool:
        sizes = self.session.sizes
        return all(type(each) is Tensor and sizes.known_rank(each.ref) == 2 for each in values)

    def _unary(self, node: ast.UnaryOp) -> Value:
        operand = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            verdict = self._truth(operand, node.operand)
            return verdict if verdict is FAILED else not verdict
        if operand is not FAILED and type(operand) not in (int, float, Expr, Tensor):
            raise ShapewrightError("E_SYNTAX", f"{describe(operand)} cannot have a sign")
        if isinstance(node.op, ast.UAdd):
            return operand
        return self._combine(node, ast.Mult(), operand, -1)

    def _comparison(self, node: ast.Compare) -> Value:
        left = self.evaluate(node.left)
        for operation, comparator in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(comparator)
            self.session.spend(len(parts((left, right))))
            if has_failed((left, right)):
                return FAILED
            if not arithmetic.compare(operation, self.settled(left), self.settled(right)):
                return False
            left = right
        return True

    def _logical(self, node: ast.BoolOp) -> Value:
        for operand in node.values[:-1]:
            value = self.evaluate(operand)
            verdict = self._truth(value, operand)
            if verdict is FAILED:
                return FAILED
            if verdict == isinstance(node.op, ast.Or):
                return value
        return self.evaluate(node.values[-1])

    def _conditional(self, node: ast.IfExp) -> Value:
        verdict = self.holds(node.test)
        return FAILED if verdict is None else self.evaluate(node.body if verdict else node.orelse)

    def _attribute(self, node: ast.Attribute) -> Value:
        tensor = self.evaluate(node.value)
        if node.attr == "shape" or has_failed(tensor):
            return self._whole_shape(node, tensor)
        if type(tensor) is not Tensor:
            raise ShapewrightError("E_SYNTAX", f"{describe(tensor)} cannot be transposed")
        if (rank := self.session.sizes.known_rank(tensor.ref)) not in (None, 2):
            message = f".T transposes a matrix, not a tensor of rank {rank}"
            fix = f"write transpose({self.span(node.value).text}, -2, -1)" if rank != 1 else None
            raise ShapewrightError("E_CONSTRAINT", message, fix=fix)
        return self._apply(node, "rearrange", tensor, "i j -> j i")

    def _whole_shape(self, node: ast.Attribute, tensor: Value) -> Value:
        if has_failed(tensor):
            return FAILED
        rank = self.session.sizes.rank(tensor.ref) if type(tensor) is Tensor else 0
        return self.axes(node, tensor, range(rank))

    def _slice(self, node: ast.Slice) -> Value:
        ends = [end and self.evaluate(end) for end in (node.lower, node.upper, node.step)]
        if has_failed(tuple(ends)):
            return FAILED
        for end in ends:
            if end is not None and type(end) not in (int, Expr):
                raise ShapewrightError("E_ARGUMENT", f"a slice takes integers, not {describe(end)}")
        return slice(*ends)

    def _subscript(self, node: ast.Subscript) -> Value:
        faulty = self.frame.file.faulty
        if (
            isinstance(node.value, ast.Attribute)
            and node.value.attr == "shape"
            and node.value not in faulty
        ):
            tensor, index = self.evaluate(node.value.value), self.evaluate(node.slice)
            if type(index) is int:  # One size can be named before the rank is known.
                return self.axes(node.value, tensor, (index,))[0]
            value = self._whole_shape(node.value, tensor)
        else:
            value, index = self.evaluate(node.value), self.evaluate(node.slice)
        if value is FAILED or has_failed(index):
            return FAILED
        if type(value) is Tensor:
            if value.failed:
                return value
            indices = tuple(index) if type(index) in SEQUENCES else (index,)
            if count := tensor_syntax.unchecked_rank(indices):
                self.session.sizes.check_indices(value.ref, count)
            return tensor_syntax.index(partial(self._apply, node), value, indices)
        if type(value) not in (*SEQUENCES, dict) or tensors_in(index):
            raise ShapewrightError("E_SYNTAX", f"{describe(value)} cannot be indexed like this")
        try:
            return self._weighed(value[self.settled(index)])
        except ShapewrightError:
            raise
        except (LookupError, TypeError, ValueError):
            message = f"{describe(value)} has no item {self.span(node.slice).text}"
            raise ShapewrightError("E_ARGUMENT", message) from None

    _RULES: ClassVar[dict[type[ast.expr], Callable[[Any, Any], Value]]] = {
        ast.Attribute: _attribute,
        ast.BinOp: _binary,
        ast.BoolOp: _logical,
        ast.Compare: _comparison,
        ast.Constant: _constant,
        ast.Dict: _mapping,
        ast.IfExp: _conditional,
        ast.List: _sequence,
        ast.Name: _name,
        ast.Slice: _slice,
        ast.Subscript: _subscript,
        ast.Tuple: _sequence,
        ast.UnaryOp: _unary,
    }
