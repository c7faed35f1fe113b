"""Names the parts of Python that the language leaves out, and says what to write instead."""

from __future__ import annotations

import ast

from shapewright.diagnostics import ShapewrightError
from shapewright.language.syntax.operations import BINARY
from shapewright.language.syntax.parsing import Document

_LOOP = "write for i in range(count):"
_NAMES: dict[type[ast.AST], tuple[str, str | None]] = {
    ast.Assert: ("assert", "state a shape with an annotation, as in h: [B, 64]"),
    ast.Attribute: ("an attribute other than .shape and .T", None),
    ast.BinOp: ("this operation", f"the operations are {' '.join(s for s, _ in BINARY.values())}"),
    ast.ClassDef: ("a class", "define a macro with def"),
    ast.DictComp: ("a comprehension", _LOOP),
    ast.For: ("else after a loop", None),
    ast.FunctionDef: ("a macro inside a macro", "define it above the outer one"),
    ast.GeneratorExp: ("a comprehension", _LOOP),
    ast.Import: ("this import", "write from blocks import name, for a file blocks.hndl"),
    ast.ImportFrom: ("this import", "import each name, outside any loop, macro or condition"),
    ast.JoinedStr: ("an f-string", "in a loop, name= gains the loop's index by itself"),
    ast.Lambda: ("lambda", "define a macro with def"),
    ast.ListComp: ("a comprehension", _LOOP),
    ast.Pass: ("pass", "delete it"),
    ast.Return: ("return outside a macro", "assign the result to out"),
    ast.Starred: ("* before a value", "write each value out"),
    ast.While: ("while", _LOOP),
}


def explain(node: ast.stmt | ast.expr, document: Document) -> ShapewrightError:
    """The fault of writing `node`."""
    span = document.span(node)

    def fault(message: str, fix: str | None = None) -> ShapewrightError:
        return ShapewrightError("E_SYNTAX", message, span=span, fix=fix)

    match node:
        case ast.Expr(ast.Tuple([ast.Call(), *_])):
            return fault("calls are not separated by commas", "write one call on each line")
        case ast.Expr():
            return fault("this line has no effect", "call an operator; out = h selects the result")
        case ast.Assign():
            return fault("an assignment has one target", "write one assignment for each")
        case ast.AugAssign(_, operation) if type(operation) in BINARY:
            return fault("only a name can be assigned to")
    name, fix = _NAMES.get(type(node), ("this", None))
    return fault(f"{name} is not part of the language", fix)
