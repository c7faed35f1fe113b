"""What layers with an optional gain ask of their width."""

from collections.abc import Callable

from shapewright.operators import Shapes


def fixed_if_affine(size: str) -> Callable[[Shapes], None]:
    """The rule that this size of the pattern may vary at run time only without a learnt gain."""

    def relation(s: Shapes) -> None:
        if s["affine"]:
            s.fixed(s[size], "the width of the learnt gain")

    return relation
