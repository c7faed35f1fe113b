"""The verdict on a file that makes one claim."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.format.files import read_program
from shapewright.ir.format.parser import parse_source
from shapewright.ir.format.syntax import Binding, bindings, names_in
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.program import Program
from shapewright.uir import first_week
from shapewright.uir.running import AssertFailedError, run


class Verdict(NamedTuple):
    """`MATCH`, or `MISMATCH`, `REJECTED` or `OVERBUDGET` with the reason."""

    word: str
    reason: ShapewrightError | None = None


def check_claim(
    path: str | os.PathLike[str],
    *,
    backend: str = "interpreter",
    week: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Verdict:
    """Judge a file, which must end in its only assert and bind nothing that this does not use.

    `week=1` allows only the ops of the course's first week, and sets a budget.
    """
    if week not in (None, 1):
        raise ShapewrightError("E_ARGUMENT", f"only week 1 has rules of its own, not {week!r}")
    try:
        source = read_program(Path(path), limits)
        if week:
            first_week.check_text(source)
        program = parse_source(source, Path(path).parent, limits)
        _require_one_claim(program, list(bindings(source)))
        if week:
            first_week.check_program(program)
        run(program, backend=backend, limits=limits)
    except AssertFailedError as error:
        return Verdict("MISMATCH", error)
    except ShapewrightError as error:
        return Verdict("OVERBUDGET" if week and error.code == "E_RESOURCE" else "REJECTED", error)
    return Verdict("MATCH")


def _require_one_claim(program: Program, written: list[Binding]) -> None:
    claims = [node for node in program.bindings.values() if node.op is Op.ASSERT]
    if len(claims) != 1 or list(program.bindings.values())[-1] is not claims[0]:
        raise ShapewrightError(
            "E_UIR_ASSERT",
            "a checked file must hold exactly one assert, as its last binding",
            span=program.origins.get(claims[0]) if claims else None,
            fix="use `shapewright uir run` for other programs",
        )
    # A named shape, or the y of a gradient, is used although it leaves no node behind.
    used, mentioned = set(post_order(claims)), set[str]()
    for binding in reversed(written):
        name = binding.name.text[1:]
        if name not in mentioned and program.bindings[name] not in used:
            message = f"the assert does not use %{name}"
            raise ShapewrightError("E_UIR_ASSERT", message, span=binding.span)
        mentioned.update(names_in(binding.atoms))
