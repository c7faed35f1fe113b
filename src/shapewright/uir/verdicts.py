"""The verdict on a file that makes one claim."""

from __future__ import annotations

import os
from typing import NamedTuple

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.text import parse_file
from shapewright.uir.running import AssertFailedError, run


class Verdict(NamedTuple):
    """`MATCH`, or `MISMATCH` or `REJECTED` with the reason."""

    word: str
    reason: ShapewrightError | None = None


def check_claim(
    path: str | os.PathLike[str], *, backend: str = "interpreter", limits: Limits = DEFAULT_LIMITS
) -> Verdict:
    """Judge a file, which must end in its only assert and bind nothing that this does not use."""
    try:
        program = parse_file(path, limits=limits)
        _require_one_claim(program)
        run(program, backend=backend, limits=limits)
    except AssertFailedError as error:
        return Verdict("MISMATCH", error)
    except ShapewrightError as error:
        return Verdict("REJECTED", error)
    return Verdict("MATCH")


def _require_one_claim(program: Program) -> None:
    claims = [node for node in program.bindings.values() if node.op is Op.ASSERT]
    if len(claims) != 1 or list(program.bindings.values())[-1] is not claims[0]:
        raise ShapewrightError(
            "E_UIR_ASSERT",
            "a checked file must hold exactly one assert, as its last binding",
            span=program.origins.get(claims[0]) if claims else None,
            fix="use `shapewright uir run` for other programs",
        )
    used = set(post_order(claims))
    for name, node in program.bindings.items():
        if node not in used:
            message = f"the assert does not use %{name}"
            raise ShapewrightError("E_UIR_ASSERT", message, span=program.origins.get(node))
