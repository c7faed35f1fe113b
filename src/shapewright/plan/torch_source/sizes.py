"""Reads symbolic sizes off the shapes of tensors that are at hand."""

from __future__ import annotations

from collections.abc import Mapping

from shapewright.dims import Clamp, Expr, Quotient, Size, Symbol, divide_exactly
from shapewright.ir.nodes import Shape


class SizeReader:
    """Spells sizes in terms of the tensors in `shapes`, which are keyed by their own spelling."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self._known: dict[Expr, str] = {}
        for tensor, shape in shapes.items():
            for axis, extent in enumerate(shape):
                if isinstance(extent, Expr):
                    self._known.setdefault(extent, f"{tensor}.shape[{axis}]")
        while any(self._solve(extent) for extent in list(self._known)):
            pass

    def spell(self, size: Size) -> str | None:
        """Python for `size`, or None if those shapes do not reveal it."""
        if isinstance(size, int):
            return f"({size})" if size < 0 else str(size)
        if size in self._known:
            return self._known[size]
        terms = []
        for monomial, factor in size.terms.items():
            product = self._spell_product(Expr({monomial: 1}, 0))
            if product is None:
                return None
            terms.append((factor, product if abs(factor) == 1 else f"{abs(factor)} * {product}"))
        if size.constant:
            terms.append((size.constant, str(abs(size.constant))))
        text = "".join(f" {'-' if factor < 0 else '+'} {term}" for factor, term in terms)
        return f"({text.removeprefix(' +')})"

    def _spell_product(self, product: Expr) -> str | None:
        if product in self._known:
            return self._known[product]
        for known, text in self._known.items():
            rest = divide_exactly(product, known)
            if rest is not None and (other := self.spell(rest)):
                return f"({text} * {other})"
        ((atom, *others),) = product.terms
        inner = None if isinstance(atom, Symbol) else self.spell(atom[0])
        factor = self.spell(Expr({tuple(others): 1}, 0)) if inner and others else "1"
        if isinstance(atom, Symbol) or inner is None or factor is None:
            return None
        if isinstance(atom, Clamp):
            text = f"min(max({inner}, {atom.low}), {atom.high})"
        else:
            text = f"({inner} {'//' if isinstance(atom, Quotient) else '%'} {atom.divisor})"
        return f"({text} * {factor})" if others else text

    def _solve(self, extent: Expr) -> bool:
        """Learn the one part of a known extent that has no spelling yet, if there is one."""
        products = {Expr({monomial: 1}, 0): factor for monomial, factor in extent.terms.items()}
        missing = [product for product in products if self.spell(product) is None]
        if len(missing) == 1:
            (unknown,) = missing
            factor = products[unknown]
            rest = extent - unknown * factor
            text = self._known[extent]
            text = f"({text} - {self.spell(rest)})" if rest != 0 else text
            self._known[unknown] = text if factor == 1 else f"({text} // {self.spell(factor)})"
            return True
        for known, text in self._known.items():
            quotient = divide_exactly(extent, known)
            if isinstance(quotient, Expr) and self.spell(quotient) is None:
                self._known[quotient] = f"({self._known[extent]} // {text})"
                return True
        return False
