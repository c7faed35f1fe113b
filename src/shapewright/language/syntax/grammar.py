"""Holds a whole document to the language's grammar, including lines that are never reached."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from shapewright.diagnostics import ShapewrightError
from shapewright.language.syntax import spelling
from shapewright.language.syntax.operations import BINARY
from shapewright.language.syntax.parsing import Document, Located
from shapewright.language.syntax.type_hints import hinted_types
from shapewright.language.syntax.unsupported import explain
from shapewright.operators import NAME, Registry
from shapewright.tensor.init import SCHEMES

FORMS = ("arguments", "input", "output", "shared")
LIST_METHODS = ("append", "pop")
FUNCTIONS = ("len", "reversed", "enumerate", "zip", "int")
MAX_FAULTS = 100

# The operator that an unknown name was meant to be, given the rank of its tensor.
Guess = Callable[[int | None], str | None]


@dataclass
class Checked:
    """A document with what checking it found.

    `meanings` says of each call whether it is of an `operator`, `macro` or `initializer`, or is one
    of `FORMS`, or is a `function` or a list's `method`. Names are looked up where the call is
    written, so a later macro cannot change it.
    """

    document: Document
    faults: list[ShapewrightError]
    faulty: set[ast.AST] = field(default_factory=set)
    meanings: dict[ast.AST, str] = field(default_factory=dict)
    misspelt: dict[ast.Call, tuple[ShapewrightError, Guess]] = field(default_factory=dict)
    has_network: bool = False
    declares_input: bool = False

    @cached_property
    def assignments(self) -> dict[str, ast.Name]:
        """The last place where each variable is assigned."""
        nodes = (node for statement in self.document.statements for node in ast.walk(statement))
        names = (node for node in nodes if isinstance(node, ast.Name))
        return {name.id: name for name in names if isinstance(name.ctx, ast.Store)}

    def calls(self, node: ast.AST | None, meaning: str) -> bool:
        """Whether `node` is a call with that meaning."""
        return isinstance(node, ast.Call) and self.meanings.get(node) == meaning


def check(document: Document, registry: Registry) -> Checked:
    """Find everything in `document` that is outside the language."""
    checker = _Checker(Checked(document, list(document.faults)), registry)
    checker.block(without_docstring(document.statements), top=True)
    return checker.checked


def without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements of a file or a macro that do something."""
    match body:
        case [ast.Expr(ast.Constant(str())), *rest]:
            return rest
    return body


class _Checker:
    def __init__(self, checked: Checked, registry: Registry) -> None:
        self.checked = checked
        self.span = checked.document.span
        self.registry = registry
        self.macros: set[str] = set()
        self.defining: str | None = None
        self.declared: set[str] = set()
        self.operations = 0

    def refuse(self, node: Located, message: str, fix: str | None = None) -> None:
        self.report(node, ShapewrightError("E_SYNTAX", message, span=self.span(node), fix=fix))

    def report(self, node: ast.AST, fault: ShapewrightError) -> None:
        self.checked.faulty.add(node)
        if len(self.checked.faults) < MAX_FAULTS:
            self.checked.faults.append(fault)

    def block(self, body: Iterable[ast.stmt], *, top: bool = False) -> None:
        for statement in body:
            before = len(self.checked.faulty)
            if not self.statement(statement, top) and len(self.checked.faulty) > before:
                self.checked.faulty.add(statement)

    def statement(self, node: ast.stmt, top: bool) -> bool:
        """Check a statement, and tell whether it can be evaluated despite any faults within."""
        # Most lines are such calls, and class patterns are slow.
        call = node.value if type(node) is ast.Expr else None
        if (
            type(call) is ast.Call
            and type(call.func) is ast.Name
            and self.is_operator(call.func.id)
        ):
            self.operator_call(call)
            return True
        match node:
            case ast.Expr(ast.Call(ast.Name(name)) as call) if self.meaning(name) in FORMS:
                self.form(call, name, top)
            case ast.Expr(ast.Call() | ast.BinOp() | ast.UnaryOp() | ast.Subscript() | ast.IfExp()):
                self.expression(node.value)
                if not self.checked.calls(node.value, "method"):
                    self.checked.has_network |= self.defining is None
                return True
            case ast.Expr(ast.Name(name)) if self.meaning(name) in ("operator", "macro"):
                self.report(node, spelling.uncalled("E_SYNTAX", name, self.span(node)))
            case ast.Assign([ast.Name(alias)], ast.Call(ast.Name(name)) as call) if (
                self.meaning(name) == "shared"
            ):
                self.form(call, name, top)
                self.macros.add(alias)
            case ast.Assign([target], value):
                self.expression(value)
                return self.target(target)
            case ast.AugAssign(ast.Name() as target, operation, value) if type(operation) in BINARY:
                self.operations += 1
                self.expressions([target, value])
                return True
            case ast.AnnAssign(ast.Name(), annotation, value):
                self.annotations([annotation])
                self.expressions([value])
                return True
            case ast.For(orelse=[]):
                return self.loop(node)
            case ast.If(test, body, orelse):
                self.expression(test)
                self.block(body + orelse)
                return True
            case ast.FunctionDef() if self.defining is None:
                return self.definition(node)
            case ast.Return(value) if self.defining is not None:
                self.expressions([value])
                return True
            case ast.ImportFrom(str(), names) if top and names[0].name != "*":
                self.macros.update(alias.asname or alias.name for alias in names)
            case _:
                self.report(node, explain(node, self.checked.document))
        return False

    def is_operator(self, name: str) -> bool:
        return name not in self.macros and name != self.defining and name in self.registry

    def operator_call(self, node: ast.Call) -> None:
        self.operations += 1
        self.checked.meanings[node] = "operator"
        self.checked.has_network |= self.defining is None
        if node.args or node.keywords:
            self.arguments(node)

    def meaning(self, name: str) -> str | None:
        if name in self.macros:
            return "macro"
        return "operator" if name in self.registry else name if name in FORMS else None

    def form(self, call: ast.Call, name: str, top: bool) -> None:
        self.checked.meanings[call] = name
        if name == "shared":
            match call:
                case ast.Call(_, [ast.Name(macro)], []) if macro in self.macros:
                    return
            self.refuse(call, "shared takes the name of one macro", "define the macro first")
        elif not top or name in self.declared:
            self.refuse(call, f"{name} is declared once, outside any loop, macro or condition")
        elif name == "arguments":
            self.declared.add(name)
            if call.args or not call.keywords or self.checked.has_network:
                fix = "write arguments(layers=12, width=768) above input"
                self.refuse(call, "arguments gives names their defaults, before the network", fix)
            self.arguments(call)
            return
        elif name == "input" and self.checked.has_network:
            self.refuse(call, "input comes before the output and the first layer", "move it up")
        elif len(call.args) + bool(call.keywords) != 1:
            self.refuse(
                call,
                f"{name} takes one shape, or a named shape for each tensor",
                f"write {name}([B, 16]) or {name}(first=[B, 16], second=[B, 4])",
            )
        else:
            self.arguments(call)
        self.declared.add(name)
        self.checked.declares_input |= top and name == "input"
        self.checked.has_network = True

    def target(self, node: ast.expr) -> bool:
        items = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
        names = [item.id for item in items if isinstance(item, ast.Name)]
        kept = [name for name in names if name != "_"]
        if not names or len(names) < len(items):
            self.refuse(node, "only a name, or a flat tuple of names, can be assigned to")
        elif len(set(kept)) < len(kept):
            self.refuse(node, "a name appears twice here", "write _ for a value that is not needed")
        return node not in self.checked.faulty

    def loop(self, node: ast.For) -> bool:
        sound = self.target(node.target)
        match node.iter, node.target:
            case ast.Call(ast.Name("range"), [_, _, *_]) as call, ast.Name("_"):
                self.refuse(call, "a loop without a variable takes only a count")
                self.arguments(call)
            case ast.Call(ast.Name("range"), [_] | [_, _] | [_, _, _] as bounds, []), _:
                self.checked.meanings[node.iter] = "range"
                self.expressions(bounds)
            case _:
                self.expression(node.iter)
        self.body(node, node.body, "loop")
        return sound

    def definition(self, node: ast.FunctionDef) -> bool:
        before = len(self.checked.faulty)
        signature = node.args
        names = [parameter.arg for parameter in signature.args]
        if node.name == "range":
            self.refuse(node, "a macro cannot be called range")
        elif not NAME.fullmatch(node.name):
            message = f"{node.name} cannot name a macro, because node ids begin with it"
            fix = "use lower-case letters, digits and underscores"
            self.report(node, ShapewrightError("E_NAME", message, span=self.span(node), fix=fix))
        elif signature.vararg or signature.kwarg or signature.kwonlyargs or signature.posonlyargs:
            self.refuse(node, "a macro has plain parameters only, without * or /")
        elif len(set(names)) < len(names) or "_" in names:
            self.refuse(node, "each parameter needs a name of its own")
        for decorator in node.decorator_list:
            if not (isinstance(decorator, ast.Name) and self.meaning(decorator.id) == "shared"):
                self.refuse(decorator, "the only decorator is @shared")
        self.expressions(signature.defaults)
        self.annotations([*(parameter.annotation for parameter in signature.args), node.returns])
        sound = len(self.checked.faulty) == before
        outer, self.defining = set(self.macros) if _shares(node) else self.macros, node.name
        self.body(node, without_docstring(node.body), "macro")
        self.macros, self.defining = outer, None
        self.macros.add(node.name)
        return sound

    def body(self, owner: ast.stmt, body: Sequence[ast.stmt], kind: str) -> None:
        before = self.operations, len(self.checked.faulty)
        self.block(body)
        if (self.operations, len(self.checked.faulty)) == before:
            self.refuse(owner, f"this {kind} does nothing: its body has no call and no arithmetic")

    def annotations(self, nodes: Iterable[ast.expr | None]) -> None:
        self.expressions(node for node in nodes if not hinted_types(node))

    def expressions(self, nodes: Iterable[ast.expr | None]) -> None:
        for node in nodes:
            if node is not None and not (type(node) is ast.Constant and type(node.value) is int):
                self.expression(node)

    def expression(self, node: ast.expr) -> None:
        match node:
            case ast.Call():
                self.call(node)
            case ast.Constant(value) if not isinstance(value, bytes | complex):
                if isinstance(value, float) and not math.isfinite(value):
                    self.refuse(node, "this number is too large to be finite")
            case ast.Name(name):
                if name == "_":
                    self.refuse(node, "_ discards a value, so it cannot be read", "use a name")
            case ast.Tuple(items) | ast.List(items) | ast.BoolOp(_, items):
                self.expressions(items)
            case ast.BinOp(left, operation, right) if type(operation) in BINARY:
                self.operations += 1
                self.expression(left)
                self.expression(right)
            case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Not(), operand):
                self.operations += 1
                self.expression(operand)
            case ast.Compare(left, _, rights):
                self.operations += 1
                self.expressions([left, *rights])
            case ast.IfExp(test, body, orelse):
                self.expressions([test, body, orelse])
            case ast.Attribute(value, "shape" | "T"):
                self.operations += 1
                self.expression(value)
            case ast.Subscript(value, index):
                self.operations += 1
                self.expressions([value, index])
            case ast.Slice(lower, upper, step):
                self.expressions([lower, upper, step])
            case ast.Dict():
                self.mapping(node, initializers=True)
            case _:
                self.report(node, explain(node, self.checked.document))

    def mapping(self, node: ast.Dict, *, initializers: bool) -> None:
        keys = {key.value for key in node.keys if isinstance(key, ast.Constant)}
        if len(keys) < len(node.keys) or not all(isinstance(key, str) for key in keys):
            self.refuse(node, "the keys of a dict are distinct strings, written out")
        for value in node.values:
            match value:
                case ast.Call(ast.Name(name), positional) if initializers and name in SCHEMES:
                    self.checked.meanings[value] = "initializer"
                    self.arguments(value)
                    if positional:
                        self.refuse(value, f"{name} takes its arguments by name")
                case _:
                    self.expression(value)

    def call(self, node: ast.Call) -> None:
        if type(node.func) is ast.Name and self.is_operator(node.func.id):
            self.operator_call(node)
            return
        self.operations += 1
        match node.func:
            case ast.Name(name) if name == self.defining:
                self.refuse(node, f"the macro {name} cannot call itself", "repeat with a loop")
            case ast.Name(name) if name in self.macros:
                self.checked.meanings[node] = "macro"
            case ast.Call(ast.Name("shared")) as inner if self.meaning("shared") == "shared":
                self.form(inner, "shared", top=False)
                if inner not in self.checked.faulty:
                    self.checked.meanings[node] = "macro"
            case ast.Name(name) if name in FUNCTIONS:
                self.checked.meanings[node] = "function"
            case ast.Attribute(owner, name) if name in LIST_METHODS:
                self.checked.meanings[node] = "method"
                self.expression(owner)
            case ast.Name(name) if name in (*FORMS, *SCHEMES, "range"):
                self.refuse(node, f"{name} cannot be used here", _PLACES.get(name, _IN_INIT))
            case (
                ast.Name(name)
                | ast.Attribute(ast.Name("nn" | "F" | "torch" | "ops" | "layers"), name)
                | ast.Attribute(ast.Attribute(_, "nn" | "functional" | "layers"), name)
            ):
                self.unknown_callee(node, name)
            case _:
                self.report(node, spelling.applied(node, self.span(node), self.registry.aliases))
        if node not in self.checked.meanings:
            self.checked.faulty.add(node)
        if node.args or node.keywords:
            self.arguments(node)

    def unknown_callee(self, call: ast.Call, name: str) -> None:
        span = self.span(call.func)
        if len(self.checked.faults) >= MAX_FAULTS:
            return
        for later in self.checked.document.statements:
            if isinstance(later, ast.FunctionDef) and later.name == name:
                fix = f"move its definition, on line {self.span(later).line}, above this line"
                self.refuse(call.func, f"the macro {name} is not defined yet", fix)
                return
        known = {operator.identity: operator.alias for operator in self.registry.operators}
        known |= {each: each for each in (*self.registry.aliases, *sorted(self.macros))}
        fault = spelling.unknown_operator(span, spelling.meant_operator(name, known))
        self.checked.misspelt[call] = fault, partial(spelling.meant_operator, name, known)
        self.report(call, fault)

    def arguments(self, call: ast.Call) -> None:
        self.expressions(call.args)
        seen = set()
        for keyword in call.keywords:
            if keyword.arg is None or keyword.arg in seen:
                self.checked.faulty.add(call)
                doubled = f"{keyword.arg} is given twice"
                self.refuse(keyword, doubled if keyword.arg else "** is not part of the language")
            seen.add(keyword.arg)
            if isinstance(keyword.value, ast.Dict) and self.checked.calls(call, "operator"):
                self.mapping(keyword.value, initializers=keyword.arg == "init")
            else:
                self.expression(keyword.value)


def _shares(definition: ast.FunctionDef) -> bool:
    """Whether a macro names a shared block of its own, which the rest of the file cannot call."""
    return any(isinstance(node, ast.Name) and node.id == "shared" for node in ast.walk(definition))


_IN_INIT = 'an initialiser goes in a dict, as in init={"weight": normal(std=0.02)}'
_PLACES = {
    "arguments": "declare the arguments on a line of their own",
    "input": "declare the inputs on a line of their own",
    "output": "declare the outputs on a line of their own",
    "shared": "name the shared block, as in encoder = shared(block), and call that",
    "range": "write for i in range(count):",
}
