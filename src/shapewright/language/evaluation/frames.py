"""The names that a config can see at one point, and the macros among them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from shapewright.diagnostics import Expansion
from shapewright.language.building.values import Value
from shapewright.language.syntax.grammar import Checked

# A call in the text, and how many times one use of a shared block had reached it before.
Site = tuple[ast.Call, int]


@dataclass(frozen=True, slots=True, eq=False)
class Macro:
    """A macro. If it is shared, `owners` holds the id of the first node made at each site.

    It may not rebind the `constants` that were set before it, but it can shadow later ones.
    """

    definition: ast.FunctionDef
    home: Frame
    defaults: dict[str, Value]
    constants: dict[str, ast.AST]
    owners: dict[Site, str] | None = None


@dataclass(slots=True, eq=False)
class Frame:
    """The names bound by a file, or by one call of a macro.

    A macro sees the names of its caller, as in HNDL, but only of callers in its own file: what an
    imported macro does cannot depend on the importer's variables.
    """

    file: Checked
    outer: Frame | None = None
    caller: Frame | None = None
    expansion: Expansion | None = None
    variables: dict[str, Value] = field(default_factory=dict)
    macros: dict[str, Macro | None] = field(default_factory=dict)
    constants: dict[str, ast.AST] = field(default_factory=dict)

    def visible(self) -> Iterator[Frame]:
        """The frames in which names are looked up, innermost first."""
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.outer

    def enter(self, macro: Macro, expansion: Expansion) -> Frame:
        """The frame of a call that is made from this one."""
        outer: Frame | None = self
        while outer is not None and outer.file is not macro.home.file:
            outer = outer.caller
        return Frame(
            macro.home.file, outer or macro.home, self, expansion, constants=dict(macro.constants)
        )
