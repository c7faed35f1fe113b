"""Shapes that a config states: its inputs, its outputs, and annotations in between."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from shapewright.diagnostics import Note, ShapewrightError, Span
from shapewright.dims import Size, as_symbol, symbol, symbols_of
from shapewright.language.building.contract import Contract
from shapewright.language.building.values import Tensor, Value, describe, frozen, has_failed
from shapewright.language.evaluation.expressions import ExpressionEvaluator
from shapewright.language.evaluation.session import AbandonedError
from shapewright.language.syntax import spelling
from shapewright.language.syntax.type_hints import hinted_types
from shapewright.operators import COMPUTE_DTYPES, DTYPES
from shapewright.plan import Annotation, Input, Output, Stated, check_port_name, read_shape
from shapewright.plan.defaults import Default


class Ends:
    """Joins a config's declarations with the caller's contract, which overrides them.

    The sidecar's contract counts only for what neither of them states.
    """

    def __init__(self, evaluator: ExpressionEvaluator, given: Contract, sidecar: Contract) -> None:
        self._evaluator = evaluator
        self._builder = evaluator.builder
        self._file = evaluator.frame
        self._given = given
        self._contract = given.over(sidecar)
        self._outputs: dict[str, Input] | None = None
        self._has_named_outputs = isinstance(self._contract.output_shape, Mapping)
        self._contract_sizes: dict[str, Size] = {}
        self.defaults: dict[str, Default] = {}
        self.dtype = self._contract.dtype if self._contract.dtype is not None else "float32"

    def use_contract_inputs(self) -> None:
        """Bind the inputs of a config that declares none."""
        if self._contract.input_shape is not None:
            self._bind_inputs(self._contract.inputs())
            return
        self._evaluator.session.report(
            ShapewrightError(
                "E_SCHEMA",
                "the network's input has no shape",
                fix="begin the config with a line such as input([B, 3, 32, 32]), "
                "or give input_shape (--input on the command line, or in a sidecar)",
            )
        )
        self._bind_inputs({"x": Input((None, None))})
        self._file.variables["x"] = self._builder.placeholder((), self._end_of_file())

    def declare_inputs(self, call: ast.Call) -> None:
        """Evaluate `input(...)`."""
        declared = self._ports(call, "x")
        floats = [each.dtype for each in declared.values() if each.dtype in COMPUTE_DTYPES]
        if self._given.input_dtype is None:
            declared = self._contract.fill_dtypes(declared)
        if floats and self._given.dtype is None:
            self.dtype = floats[0]
        elif floats:  # The caller's precision replaces the file's.
            for name, each in declared.items():
                declared[name] = each._replace(dtype=None) if each.dtype in floats else each
        tensors = self._bind_inputs(self._given.inputs(declared))
        for name, each in declared.items():
            shape = self._builder.inputs[name].shape
            if len(shape) == len(each.shape) and shape != each.shape:
                self._follow_override(each.shape, tensors[name], self._evaluator.span(call))

    def declare_outputs(self, call: ast.Call) -> None:
        """Evaluate `output(...)`."""
        self._outputs = self._ports(call, "output")
        self._has_named_outputs = bool(call.keywords)

    def annotate(self, value: Value, annotation: ast.expr) -> None:
        """Demand that `value` has a shape, or a type such as `int`. New names take its sizes."""
        evaluator = self._evaluator
        if allowed := hinted_types(annotation):
            if type(value) not in allowed and not has_failed(value):
                message = f"expected {ast.unparse(annotation)}, not {describe(value)}"
                raise ShapewrightError("E_ARGUMENT", message)
            return
        if isinstance(annotation, ast.Name) and not self._is_variable(annotation.id):
            message = "an annotation is a shape such as [B, T, 64], or a type such as int"
            raise ShapewrightError("E_SYNTAX", message)
        if type(value) is not Tensor and not has_failed(value):
            raise ShapewrightError("E_ARGUMENT", f"{describe(value)} has no shape")
        span = evaluator.span(annotation)
        dtype, written = _split_dtype(annotation)
        for axis, item in enumerate(getattr(written, "elts", ())):
            if isinstance(item, ast.Name) and not self._is_size(item.id):
                size = value
                if type(value) is Tensor:
                    size = evaluator.session.sizes.size(value.ref, axis, item.id, span)
                evaluator.frame.variables[item.id] = size
        shape = self._shape(annotation, self._contract_sizes.get)
        if shape is not None and type(value) is Tensor:
            self._builder.annotations.append(Annotation(value.ref, shape, dtype, span))

    def outputs(self) -> dict[str, Output]:
        """The outputs, once the whole config has been evaluated. Faulty ones are left out."""
        stated = (self._contract if self._outputs is None else self._given).output_shapes(
            self._outputs
        )
        declared = self._outputs or {}
        outputs = {}
        for name in declared or stated or ["output"]:
            port = Input(stated[name]) if name in stated else declared.get(name, Input(()))
            try:
                tensor = self._selected(name if self._has_named_outputs else "out", port.span)
            except ShapewrightError as fault:
                self._evaluator.session.report(fault)
                continue
            if tensor is not None:
                outputs[name] = Output(tensor.ref, port.shape or None, port.span)
                if port.dtype is not None:
                    shape = port.shape
                    self._builder.annotations.append(Annotation(tensor.ref, shape, *port[1:]))
        return outputs

    def _selected(self, name: str, span: Span | None) -> Tensor | None:
        variables = self._file.variables
        if name == "out" and name not in variables:
            try:
                return self._builder.require_current("the output")
            except ShapewrightError as fault:
                cleared = next((note.span for note in fault.notes), None)
                raise fault.replace(span=cleared, notes=()) from None
        if name not in variables:
            near = spelling.undefined_name(name, span or self._end_of_file(), variables)
            raise near.replace(
                code="E_OUTPUT",
                message=f"the output {name} is never assigned",
                fix=f"end the config with {name} = ...",
                edits=near.edits if span else (),
            )
        value = variables[name]
        if type(value) is Tensor:
            return value
        if has_failed(value):
            return None
        message = f"{name} is an output, so it must be one tensor, not {describe(value)}"
        file = self._file.file
        if name in file.assignments:
            span = file.document.span(file.assignments[name])
        raise ShapewrightError("E_OUTPUT", message, span=span)

    def _end_of_file(self) -> Span:
        document = self._file.file.document
        if document.statements:
            return document.span(document.statements[-1])
        return Span(document.source, 1, 1, 1, 1)

    def _bind_inputs(self, inputs: dict[str, Input]) -> dict[str, Tensor]:
        tensors = self._builder.declare(inputs)
        self._file.variables |= tensors
        for each in inputs.values():
            for extent in each.shape:
                self._contract_sizes |= {one.name: one.expr for one in symbols_of(extent or 1)}
        return tensors

    def _follow_override(self, declared: Stated, tensor: Tensor, span: Span) -> None:
        """Make each name in a declared shape mean what the caller put in its place."""
        for axis, extent in enumerate(declared):
            if extent is not None and (named := as_symbol(extent)) is not None:
                size = self._evaluator.session.sizes.size(tensor.ref, axis, named.name, span)
                if self._file.variables.get(named.name) == extent:
                    self._file.variables[named.name] = size

    def _ports(self, call: ast.Call, lone: str) -> dict[str, Input]:
        evaluator = self._evaluator
        written = dict(zip([lone], call.args, strict=False)) | {
            check_port_name(each.arg, evaluator.span(each)): each.value for each in call.keywords
        }
        ports = {}
        for name, node in written.items():
            if lone == "x" and (parts := _split_default(node)):
                node, value = parts[0], evaluator.evaluate(parts[1])
                if has_failed(value):
                    raise AbandonedError
                self.defaults[name] = Default(value, evaluator.span(parts[1]))
            dtype, _ = _split_dtype(node)
            is_free = lone == "output" and isinstance(node, ast.Constant) and node.value is ...
            shape = () if is_free else self._shape(node, lambda each: self._new_size(each, call))
            if shape is None:
                raise AbandonedError
            ports[name] = Input(shape, dtype, evaluator.span(node))
        return ports

    def _new_size(self, name: str, declaration: ast.Call) -> Size:
        self._file.constants[name] = declaration
        size = self._file.variables[name] = symbol(name)
        return size

    def _shape(self, node: ast.expr, size_named: Callable[[str], Size | None]) -> Stated | None:
        evaluator = self._evaluator
        dtype, node = _split_dtype(node)
        evaluator.size_named = size_named
        try:
            value = frozen(evaluator.evaluate(node))
        finally:
            evaluator.size_named = None
        if has_failed(value):
            return None
        span = evaluator.span(node)
        if dtype is not None and type(value) is not tuple:  # The one axis of int64[B].
            value = (value,)
        if type(value) is not tuple or any(type(extent) is Tensor for extent in value):
            culprit = "a tensor" if type(value) is tuple else describe(value)
            note = Note("a shape is a list of sizes, such as [B, 3, 32, 32] or int64[B, T]")
            raise ShapewrightError("E_SCHEMA", f"{culprit} is not a size", span=span, notes=[note])
        return read_shape(value, "this shape", span)

    def _is_variable(self, name: str) -> bool:
        return any(name in frame.variables for frame in self._evaluator.frame.visible())

    def _is_size(self, name: str) -> bool:
        """Whether `name` has a meaning already. A caller's own annotations do not count."""
        frames = list(self._evaluator.frame.visible())
        own = name in frames[0].variables or name in frames[-1].variables
        return own or name in self._contract_sizes


def _split_default(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The two parts of `int64[B, T] or 1`. In `GIVEN or [B, 4]`, the `or` is Python's."""
    match node:
        case ast.BoolOp(ast.Or(), [shape, default]):
            is_written_out = isinstance(shape, ast.List | ast.Tuple) or _split_dtype(shape)[0]
            if is_written_out or isinstance(default, ast.Constant | ast.UnaryOp):
                return shape, default
    return None


def _split_dtype(node: ast.expr) -> tuple[str | None, ast.expr]:
    """The two parts of `int64[B, T]`."""
    match node:
        case ast.Subscript(ast.Name(dtype), extents) if dtype in DTYPES:
            return dtype, extents
    return None, node
