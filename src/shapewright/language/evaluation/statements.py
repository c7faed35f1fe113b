"""Evaluates the statements of a config: assignments, loops, conditions, macros and imports."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shapewright.diagnostics import Note, Round, ShapewrightError, closest, counted
from shapewright.dims import Expr
from shapewright.language.building.contract import Contract
from shapewright.language.building.values import (
    FAILED,
    SEQUENCES,
    Tensor,
    Value,
    constants_among,
    describe,
    frozen,
    has_failed,
    tensors_in,
)
from shapewright.language.evaluation import imports, lists
from shapewright.language.evaluation.arithmetic import not_fixed
from shapewright.language.evaluation.calls import CallEvaluator
from shapewright.language.evaluation.ends import Ends
from shapewright.language.evaluation.frames import Frame, Macro
from shapewright.language.evaluation.session import AbandonedError, Session
from shapewright.language.syntax.grammar import Checked, check, without_docstring
from shapewright.language.syntax.parsing import Located, parse
from shapewright.language.syntax.type_hints import hinted_types
from shapewright.plan import Annotation


class _Returned(NamedTuple):
    value: Value


class Evaluator(CallEvaluator):
    """Evaluates one file, and the macros that it calls."""

    def __init__(
        self,
        session: Session,
        file: Checked,
        directory: Path | None,
        given: Contract,
        sidecar: Contract,
    ) -> None:
        super().__init__(session, Frame(file))
        self.directory = directory
        self.ends = Ends(self, given, sidecar)
        session.faults += file.faults

    def run_file(self) -> None:
        """Evaluate every statement of a config."""
        file = self.frame.file
        if not file.declares_input:
            self.ends.use_contract_inputs()
        self._run(without_docstring(file.document.statements))

    def run_library(self, path: Path) -> None:
        """Evaluate the macros and constants of a file, but not its network."""
        self.session.importing.append(path)
        try:
            self._run(without_docstring(self.frame.file.document.statements))
        finally:
            self.session.importing.pop()

    def run_macro(self, definition: ast.FunctionDef) -> Value:
        for parameter in definition.args.args:
            self._annotate(self.frame.variables[parameter.arg], parameter.annotation)
        returned = self._run(without_docstring(definition.body))
        result = self._current() if returned is None else returned.value
        if returned is not None or hinted_types(definition.returns) != (type(None),):
            self._annotate(result, definition.returns)
        return result

    def _current(self) -> Value:
        return FAILED if self.session.importing else self.builder.current

    def _run(self, body: Iterable[ast.stmt]) -> _Returned | None:
        for statement in body:
            if statement in self.frame.file.faulty:
                self._skip(statement)
            elif not (self.session.importing and self._builds_network(statement)):
                try:
                    returned = self._execute(statement)
                except ShapewrightError as fault:
                    self.report(fault, statement)
                    self._skip(statement)
                else:
                    if returned is not None:
                        return returned
        return None

    def _execute(self, node: ast.stmt) -> _Returned | None:
        file = self.frame.file
        # Most lines are such calls, and class patterns are slow.
        if type(node) is ast.Expr and file.meanings.get(node.value) == "operator":
            self.evaluate(node.value)
            return None
        match node:
            case ast.Expr(value):
                self._expression_statement(value)
            case ast.Assign([ast.Name(name)], ast.Call() as call) if file.calls(call, "shared"):
                self.frame.macros[name] = self.shared(call.args[0])
            case ast.Assign(
                [ast.Tuple(names) | ast.List(names)], ast.Attribute(_, "shape") as shape
            ):
                self._unpack_shape(names, shape)
            case ast.Assign([target], value):
                self._assign(target, self.evaluate(value), node)
            case ast.AugAssign():
                self._update(node)
            case ast.AnnAssign(ast.Name() as target, annotation, value):
                result = self.evaluate(value or target)
                if value is not None:
                    self._assign(target, result, node)
                self._annotate(result, annotation)
            case ast.For():
                return self._loop(node)
            case ast.If(test, body, orelse):
                if (verdict := self.holds(test)) is not None:
                    return self._run(body if verdict else orelse)
                self._skip(node)
            case ast.FunctionDef():
                self._define(node)
            case ast.Return(value):
                return _Returned(self.evaluate(value) if value else self._current())
            case ast.ImportFrom():
                self._import(node)
        return None

    def _expression_statement(self, node: ast.expr) -> None:
        meaning = self.frame.file.meanings.get(node)
        match node, meaning:
            case ast.Call() as call, "arguments":
                for each in call.keywords:
                    self._assign(ast.Name(each.arg or "_"), self.evaluate(each.value), each)
            case ast.Call() as call, "input":
                self.ends.declare_inputs(call)
            case ast.Call() as call, "output":
                self.ends.declare_outputs(call)
            case ast.Call(_, [ast.Name(name) as macro]), "shared":
                self.frame.macros[name] = self.shared(macro)
            case _:
                value = self.evaluate(node)
                if not isinstance(node, ast.Call) and value is not FAILED and not tensors_in(value):
                    raise ShapewrightError("E_SYNTAX", "this line has no effect")

    def _skip(self, statement: ast.stmt) -> None:
        """Pass over a faulty statement so that later ones report nothing because of it."""
        match statement:
            case ast.FunctionDef(name):
                self.frame.macros[name] = None
            case ast.Import(names) | ast.ImportFrom(_, names):
                for alias in names:
                    self.frame.macros[alias.asname or alias.name] = None
                    self.frame.variables[alias.asname or alias.name] = FAILED
            case ast.Expr(ast.Call(_, _, keywords) as call) if self.frame.file.calls(
                call, "arguments"
            ):
                self.frame.variables.update({each.arg: FAILED for each in keywords if each.arg})
            case _:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        self.frame.variables[node.id] = FAILED
                        self.frame.macros.setdefault(node.id, None)
                if self.session.importing:
                    return
                if not self.builder.inputs and self.frame.file.calls(
                    getattr(statement, "value", None), "input"
                ):
                    raise AbandonedError
                self.builder.placeholder((), self.span(statement))

    def _annotate(self, value: Value, annotation: ast.expr | None) -> None:
        if annotation is not None and annotation not in self.frame.file.faulty:
            try:
                self.ends.annotate(value, annotation)
            except ShapewrightError as fault:
                self.report(fault, annotation)

    def _assign(self, target: ast.expr, value: Value, statement: Located) -> None:
        for name, part in _unpack(target, value):
            self._bind(name, part, statement)
            if name.isupper() and not tensors_in(part) and part is not FAILED:
                self.frame.constants[name] = statement

    def _update(self, node: ast.AugAssign) -> None:
        """`h += f(h)` is `h = h + f(h)`, except that a list changes in place, as in Python."""
        old, operand = self.evaluate(node.target), self.evaluate(node.value)
        new = self._combine(node, node.op, old, operand)
        if type(old) is list and type(new) is list:
            old.clear()
            lists.extend(old, new)
            new = old
        self._assign(node.target, new, node)

    def _bind(self, name: str, value: Value, statement: Located) -> None:
        if name.isupper() and name in self.frame.constants:
            self.report(self._rebound(name), statement)
            return
        is_constant = name.isupper() and not tensors_in(value)
        self.frame.variables[name] = frozen(value) if is_constant else value
        if type(value) is Tensor and value.ref.node is not None:
            self.builder.variables.setdefault(value.ref, name)

    def _rebound(self, name: str) -> ShapewrightError:
        first = self.frame.constants[name]
        assert isinstance(first, Located)
        return ShapewrightError(
            "E_BINDING",
            f"the constant {name} is set twice",
            notes=[Note("first set here", self.frame.file.document.span(first))],
            fix="a lower-case name can be set again",
        )

    def _unpack_shape(self, names: Sequence[ast.expr], node: ast.Attribute) -> None:
        """`b, t, d = h.shape` states the rank, so it need not be known yet."""
        tensor: Value = FAILED if node in self.frame.file.faulty else self.evaluate(node.value)
        sizes = self.axes(node, tensor, range(len(names)))
        if not has_failed(tensor):
            shape = (None,) * len(names)
            self.builder.annotations.append(Annotation(tensor.ref, shape, None, self.span(node)))
        self.frame.variables.update(_unpack(ast.Tuple(list(names)), sizes))

    def _loop(self, node: ast.For) -> _Returned | None:
        items = self._items(node.iter)
        if items is None:
            self._skip(node)
            return None
        iterations, rounds = self.iterations, self.rounds
        end = self.span(node.iter)
        heading = replace(self.span(node), end_line=end.end_line, end_column=end.end_column)
        try:
            for index, item in enumerate(items):
                self.iterations = (*iterations, (index, len(items)))
                variables = _unpack(node.target, item)
                self.rounds = (*rounds, Round(heading, constants_among(variables)))
                faults = len(self.session.faults)
                for name, part in variables:
                    self._bind(name, part, node)
                returned = self._run(node.body)
                if returned is not None:
                    return returned
                if len(self.session.faults) > faults and index + 1 < len(items):
                    self._skip(node)  # The remaining rounds would say the same again.
                    break
        finally:
            self.iterations, self.rounds = iterations, rounds
            for name, _ in _unpack(node.target, FAILED):
                self.frame.variables.pop(name, None)
        return None

    def _items(self, node: ast.expr) -> Sequence[Value] | None:
        items: Sequence[Value]
        if isinstance(node, ast.Call) and self.frame.file.calls(node, "range"):
            bounds = self.settled(tuple(map(self.evaluate, node.args)))
            if has_failed(bounds):
                return None
            items = self._range(node, bounds)
        elif type(value := self.evaluate(node)) in SEQUENCES:
            items = tuple(value)
        elif has_failed(value):
            return None
        else:
            message = f"a loop runs over range(count) or a tuple, not over {describe(value)}"
            raise ShapewrightError("E_SYNTAX", message, span=self.span(node))
        self.session.spend(len(items[: self.builder.limits.max_steps + 1]))
        return items

    def _range(self, node: ast.Call, bounds: tuple[Value, ...]) -> range:
        for bound, written in zip(bounds, node.args, strict=True):
            if isinstance(bound, Expr):
                raise not_fixed(bound).at(self.span(written))
            if type(bound) is not int:
                message = f"range takes integers, not {describe(bound)}"
                raise ShapewrightError("E_SYNTAX", message, span=self.span(written))
        match node.args, bounds:
            case [ast.Name(name)], (0,) if not name.isupper():
                pass
            case ([ast.Constant() | ast.UnaryOp() | ast.Name()], (count,)) if count < 1:
                message = f"the count of a loop is positive, not {count}"
                raise ShapewrightError("E_SYNTAX", message, span=self.span(node))
            case _, (_, _, 0):
                raise ShapewrightError("E_ARGUMENT", "the step cannot be 0", span=self.span(node))
        return range(*bounds)

    def _define(self, node: ast.FunctionDef) -> None:
        names = [parameter.arg for parameter in node.args.args]
        values = list(map(self.evaluate, node.args.defaults))
        defaults = dict(zip(names[len(names) - len(values) :], values, strict=True))
        for parameter in node.args.args:
            if parameter.arg.isupper() and parameter.arg in self.frame.constants:
                self.report(self._rebound(parameter.arg), parameter)
        macro = Macro(node, self.frame, defaults, dict(self.frame.constants))
        self._add_macro(node.name, replace(macro, owners={}) if node.decorator_list else macro)

    def _add_macro(self, name: str, macro: Macro | None) -> None:
        if (first := self.frame.macros.get(name)) not in (None, macro):
            assert first is not None
            defined = Note("first defined here", first.home.file.document.span(first.definition))
            raise ShapewrightError("E_NAME", f"the macro {name} is defined twice", notes=[defined])
        self.frame.macros[name] = macro

    def _builds_network(self, node: ast.stmt) -> bool:
        """Whether an imported file has `node` only for the sake of its own network."""
        if self.frame.expansion is not None or not isinstance(node, ast.Expr):
            return False
        return self.frame.file.meanings.get(node.value) not in ("arguments", "shared", "method")

    def _import(self, node: ast.ImportFrom) -> None:
        path = imports.locate(node, self.directory)
        library = self._library(path)
        for alias in node.names:
            name, local = alias.name, alias.asname or alias.name
            if name in library.macros:
                self._add_macro(local, library.macros[name])
            if name in library.variables and (
                library.variables[name] is not FAILED or self.session.faults
            ):
                self._assign(ast.Name(local), library.variables[name], node)
            elif name not in library.macros:
                near = closest(name, [*library.macros, *library.variables])
                message = f"{path} defines no macro or constant {name}"
                fix = near and f"did you mean {near}?"
                raise ShapewrightError("E_NAME", message, span=self.span(alias), fix=fix)

    def _library(self, path: Path) -> Frame:
        session, key = self.session, path.resolve()
        chain = [*session.root, *session.importing]
        if key in chain:
            cycle = " -> ".join(each.name for each in [*chain[chain.index(key) :], key])
            raise ShapewrightError("E_SYNTAX", f"these files import each other: {cycle}")
        if key not in session.imported:
            file = check(parse(imports.read_config(path, self.builder.limits)), session.registry)
            library = Evaluator(session, file, path.parent, Contract(), Contract())
            library.run_library(key)
            session.imported[key] = library.frame
        return session.imported[key]


def _unpack(target: ast.expr, value: Value) -> list[tuple[str, Value]]:
    """The names that `target` binds, each with its part of `value`."""
    if isinstance(target, ast.Name):
        return [(target.id, value)] if target.id != "_" else []
    assert isinstance(target, ast.Tuple | ast.List)
    count = len(target.elts)
    if type(value) not in SEQUENCES and has_failed(value):
        value = (value,) * count
    if type(value) not in SEQUENCES or len(value) != count:
        message = f"{counted(count, 'name')} cannot unpack {describe(value)}"
        raise ShapewrightError("E_OUTPUT_ARITY", message)
    return [pair for each in zip(target.elts, value, strict=True) for pair in _unpack(*each)]
