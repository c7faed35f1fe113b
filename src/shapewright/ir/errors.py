"""The refusals of the IR."""

from __future__ import annotations

from collections.abc import Mapping

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.nodes import Node


class InvalidProgramError(ShapewrightError):
    """A broken rule, told in terms of nodes. Whoever knows their source lines adds the spans.

    `culprit` is the node at fault (None while it is being built), `related` says what other nodes
    have to do with it, and `unproved` is a node whose interval was too wide.
    """

    def __init__(
        self,
        code: str,
        message: str,
        culprit: Node | None = None,
        *,
        related: Mapping[Node, str] | None = None,
        unproved: Node | None = None,
        fix: str | None = None,
    ) -> None:
        super().__init__(code, message, fix=fix)
        self.culprit = culprit
        self.related = dict(related or {})
        self.unproved = unproved


def type_error(message: str, fix: str | None = None) -> InvalidProgramError:
    """An op was given operands or attributes that it does not take."""
    return InvalidProgramError("E_UIR_TYPE", message, fix=fix)
