"""Evaluates calls of operators, macros and initialisers."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shapewright.diagnostics import Expansion, Note, ShapewrightError, closest, counted, listed
from shapewright.language.building.builder import numbered
from shapewright.language.building.values import (
    FAILED,
    Tensor,
    Value,
    constants_among,
    describe,
    frozen,
    has_failed,
    parts,
    tensors_in,
)
from shapewright.language.evaluation import arithmetic, lists
from shapewright.language.evaluation.argument_fixes import with_edits
from shapewright.language.evaluation.expressions import ExpressionEvaluator
from shapewright.language.evaluation.frames import Frame, Macro, Site
from shapewright.language.evaluation.session import Session
from shapewright.language.syntax.spelling import unknown_operator
from shapewright.tensor.init import SCHEMES


class _SharedCall(NamedTuple):
    """A call of a shared macro that is being expanded, within `depth` calls and `loops` loops."""

    macro: Macro
    owners: dict[Site, str]
    reached: Counter[ast.Call]
    depth: int
    loops: int


class CallEvaluator(ExpressionEvaluator):
    """Evaluates whole expressions. Only the body of a macro is left to a subclass."""

    def __init__(self, session: Session, frame: Frame) -> None:
        super().__init__(session, frame)
        # How many of the enclosing loops a named macro call has already put into the ids.
        self._loops_named = 0
        self._sharing: list[_SharedCall] = []
        self._callers: list[ast.Call] = []
        self._owners_by_route: dict[object, str] = {}
        self._active: set[ast.FunctionDef] = set()

    @abstractmethod
    def run_macro(self, definition: ast.FunctionDef) -> Value:
        """The result of a macro's body, whose parameters are bound in the current frame."""

    def call(self, node: ast.Call) -> Value:
        file = self.frame.file
        meaning = None if node in file.faulty else file.meanings[node]
        if meaning in ("function", "method"):
            return self._python_call(node)
        try:
            macro = self._callee(node.func) if meaning == "macro" else None
        except ShapewrightError as fault:
            macro = None
            self.report(fault, node)
        # A call is numbered before those in its arguments: f(f(x)) makes f_1's nodes first.
        number = self._next_number(macro) if macro else 0
        positional = tuple(map(self.evaluate, node.args)) if node.args else ()
        keywords = {}
        for each in node.keywords:
            keywords[each.arg or ""] = self.evaluate(each.value)
        operands = (*positional, *keywords.values())
        tainted = bool(self.session.faults) and has_failed(operands)
        try:
            if meaning == "initializer":
                return FAILED if tainted else _initializer(node, frozen(keywords))
            if macro is not None:
                return self._expand(node, macro, number, positional, keywords)
            if meaning == "operator" and not self.session.importing:
                return self._add_node(node, positional, keywords)
        except ShapewrightError as fault:
            if not tainted or fault.code == "E_RESOURCE":
                self.report(fault, node)
        if meaning == "initializer" or self.session.importing:
            return FAILED
        self._guess_again(node, tensors_in(operands))
        like = None
        if meaning == "operator" and isinstance(node.func, ast.Name) and FAILED not in operands[:1]:
            like = self.session.registry.get(node.func.id)
        return self.builder.placeholder(tensors_in(operands), self.span(node), like)

    def shared(self, name: ast.expr) -> Macro | None:
        """A copy of a macro, all calls of which use the parameters of the first."""
        macro = self._callee(name)
        return macro and replace(macro, owners={})

    def _python_call(self, node: ast.Call) -> Value:
        """The result of a list's method, or of a function such as `len`."""
        callee = node.func
        items = self.evaluate(callee.value) if isinstance(callee, ast.Attribute) else []
        values = [self.evaluate(each) for each in _written(node)]
        name = callee.attr if isinstance(callee, ast.Attribute) else ast.unparse(callee)
        try:
            self.session.spend(len(parts((items, values))))
            if node.keywords:
                raise ShapewrightError("E_ARGUMENT", f"{name} takes no keywords")
            if name == "int":
                return self._weighed(arithmetic.truncated(self.settled(values)))
            if isinstance(callee, ast.Name):
                return self._weighed(lists.apply_function(name, values))
            return lists.apply_method(
                name, items, self.settled(values) if name == "pop" else values
            )
        except ShapewrightError as fault:
            # After a fault, a list may lack what a skipped line would have appended.
            is_explained = has_failed((items, values)) or (name == "pop" and self.session.faults)
            return FAILED if is_explained else self.report(fault, node)

    def _guess_again(self, node: ast.Call, tensors: Sequence[Tensor]) -> None:
        """Advise on an unknown operator anew, now that the rank of its tensor is known."""
        fault, guess = self.frame.file.misspelt.pop(node, (None, None))
        tensor, faults = tensors[0] if tensors else self.builder.current, self.session.faults
        if fault and fault.span and guess and tensor and fault in faults:
            meant = guess(self.session.sizes.likely_rank(tensor.ref))
            faults[faults.index(fault)] = unknown_operator(fault.span, meant)

    def _callee(self, callee: ast.expr) -> Macro | None:
        """The macro that is called; None if its definition or import was faulty."""
        if isinstance(callee, ast.Call):
            name, made = f"shared({ast.unparse(callee.args[0])})", list(self.frame.visible())[-1]
            if name not in made.macros:
                made.macros[name] = self.shared(callee.args[0])
            return made.macros[name]
        assert isinstance(callee, ast.Name)
        for frame in self.frame.visible():
            if callee.id in frame.macros:
                return frame.macros[callee.id]
        raise ShapewrightError("E_SYNTAX", f"{callee.id} is not a macro", span=self.span(callee))

    def _add_node(
        self, node: ast.Call, positional: tuple[Value, ...], keywords: dict[str, Value]
    ) -> Value:
        assert isinstance(node.func, ast.Name)
        operator = self.session.registry.get(node.func.id)
        # A list that was built up may hold all the tensors, as in concat(features).
        is_spread = operator.variadic and positional and _is_list_of_tensors(positional[0])
        is_spread = is_spread and not isinstance(node.args[0], ast.List)
        has_containers = False
        for place, value in enumerate((*positional, *keywords.values())):
            if type(value) in (tuple, list, dict) and not (is_spread and place == 0):
                self._refuse_tensors(_written(node)[place], value)
                has_containers = True
        if is_spread:
            positional = (*positional[0], *positional[1:])
        if has_containers:
            positional, keywords = frozen(positional), frozen(keywords)
        sites, shares = [], None
        if self._sharing:
            sites = [(each.owners, (node, each.reached[node])) for each in self._sharing]
            shares = next((owners[site] for owners, site in sites if site in owners), None)
        try:
            result = self.builder.call(
                operator,
                positional,
                keywords,
                self.span(node),
                indices=self._indices() if "name" in keywords else (),
                shares=shares,
            )
        except ShapewrightError as fault:
            raise with_edits(fault, operator, node, self.span, positional) from None
        if sites:
            self._share(node)
        return result

    def _share(self, node: ast.Call) -> None:
        """Record the last node in each shared call, and whether an `if` has shifted its owner."""
        made = next(reversed(self.builder.nodes.values()))
        owner = made.shares or made.id
        for macro, owners, reached, depth, loops in self._sharing:
            owners.setdefault((node, reached[node]), owner)
            reached[node] += 1
            rounds = (index for index, _ in self.iterations[loops:])
            route = (macro, *self._callers[depth:], *rounds, node)
            if (earlier := self._owners_by_route.setdefault(route, owner)) != owner:
                self.session.shifted.setdefault(made.id, earlier)

    def _refuse_tensors(self, written: ast.expr, value: Value) -> None:
        if not isinstance(written, ast.Name | ast.Call) and tensors_in(value):
            raise ShapewrightError(
                "E_SYNTAX",
                "an argument's tuple, list or dict cannot hold tensors",
                span=self.span(written),
                fix="pass each tensor on its own, as in concat(a, b)",
            )

    def _indices(self) -> list[int]:
        return [index for index, _ in self.iterations[self._loops_named :]]

    def _next_number(self, macro: Macro) -> int:
        number = self.session.macro_calls[macro.definition.name]
        self.session.macro_calls[macro.definition.name] += not self.session.importing
        return number

    def _expand(
        self,
        node: ast.Call,
        macro: Macro,
        number: int,
        positional: Sequence[Value],
        keywords: dict[str, Value],
    ) -> Value:
        definition = macro.definition
        if definition in self._active:
            raise ShapewrightError("E_SYNTAX", f"the macro {definition.name} calls itself")
        prefix, loops_named = f"{definition.name}_{number}", self._loops_named
        options = keywords.keys() - {each.arg for each in definition.args.args}
        trainable = keywords.pop("trainable") if "trainable" in options else None
        if "trainable" in options and not isinstance(trainable, bool):
            message = f"trainable on a macro's call is True or False, not {describe(trainable)}"
            raise ShapewrightError("E_TRAINABILITY", message)
        if "name" in options:
            prefix = numbered(keywords.pop("name"), self._indices())
            loops_named = len(self.iterations)
        given = _bind_parameters(macro, positional, keywords)
        shown = constants_among(given.items())
        frame = self.frame.enter(macro, Expansion(definition.name, number, self.span(node), shown))
        frame.variables |= macro.defaults | given

        outer = self.frame, self._loops_named, self._sharing
        self.frame, self._loops_named = frame, loops_named
        self._callers.append(node)
        if macro.owners is not None:
            within = len(self._callers), len(self.iterations)
            self._sharing = [*self._sharing, _SharedCall(macro, macro.owners, Counter(), *within)]
        self._active.add(definition)
        try:
            with self.builder.scope(prefix, trainable=trainable):
                return self.run_macro(definition)
        finally:
            self._active.remove(definition)
            self._callers.pop()
            self.frame, self._loops_named, self._sharing = outer


def _is_list_of_tensors(value: Value) -> bool:
    return type(value) is list and all(type(item) is Tensor for item in value)


def _written(call: ast.Call) -> list[ast.expr]:
    return call.args + [keyword.value for keyword in call.keywords]


def _initializer(call: ast.Call, keywords: Mapping[str, Value]) -> Value:
    assert isinstance(call.func, ast.Name)
    name = call.func.id
    if any(type(value) is Tensor for value in keywords.values()):
        raise ShapewrightError("E_SYNTAX", f"{name} takes constants, not tensors")
    try:
        return SCHEMES[name](**keywords)
    except TypeError:
        options = listed(SCHEMES[name].__kwdefaults__ or (), "and")
        message = f"{name} takes {options}, not {listed(keywords, 'and')}"
        raise ShapewrightError("E_INITIALIZATION", message) from None


def _bind_parameters(
    macro: Macro, positional: Sequence[Value], keywords: Mapping[str, Value]
) -> dict[str, Value]:
    definition = macro.definition
    names = [parameter.arg for parameter in definition.args.args]

    def fault(problem: str, fix: str | None = None) -> ShapewrightError:
        defined = Note("defined here", macro.home.file.document.span(definition))
        return ShapewrightError(
            "E_ARGUMENT", f"{definition.name} {problem}", notes=[defined], fix=fix
        )

    if len(positional) > len(names):
        raise fault(f"takes {counted(len(names), 'argument')}, not {len(positional)}")
    values = dict(zip(names, positional, strict=False))
    for name, value in keywords.items():
        if name not in names:
            near = closest(name, names)
            raise fault(f"has no parameter {name}", near and f"did you mean {near}?")
        if name in values:
            raise fault(f"is given {name} twice: by position and by name")
        values[name] = value
    if missing := [name for name in names if name not in values and name not in macro.defaults]:
        raise fault(f"needs {listed(missing, 'and')}")
    return values
