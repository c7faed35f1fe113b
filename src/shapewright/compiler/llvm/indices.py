"""Sizes as LLVM integers, and offsets as pointers."""

from __future__ import annotations

from shapewright import dims
from shapewright.compiler.llvm.writer import Writer
from shapewright.dims import Atom, Clamp, Expr, Quotient, Remainder, Size, Symbol


class Indices:
    def __init__(self, writer: Writer, freezes: bool) -> None:
        self.names: dict[Symbol, str] = {}
        self._writer, self._freezes = writer, freezes

    def value(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        total = self._writer.recall(size)
        if total is None:
            total, *others = sorted(self._terms(size), key=self._writer.depth)
            for term in others:
                total = self._writer.pure("add i64 {}, {}", total, term)
            self._writer.remember(size, total)
        return total

    def pointer(self, base: str, kind: str, offset: Size) -> str:
        """One step for each term, so that an inner loop adds only its own to a fixed pointer.

        What a loop leaves fixed is frozen, or LLVM would spend most of its time regrouping it.
        That also hides which array a pointer is in, which LLVM must know to optimise a loop.
        """
        pure, depth = self._writer.pure, self._writer.depth
        step = f"getelementptr {kind}, ptr {{}}, i64 {{}}"
        fixed = offset if isinstance(offset, int) else offset.constant
        key = base, offset - fixed
        if (pointer := self._writer.recall(key)) is None:
            pointer = base
            for term in self._terms(offset - fixed):
                if self._freezes and depth(term) > depth(pointer):
                    pointer = pure("freeze ptr {}", pointer)
                elif self._freezes and depth(term) < depth(pointer):
                    term = pure("freeze i64 {}", term)
                pointer = pure(step, pointer, term)
            self._writer.remember(key, pointer)
        return pure(step, pointer, fixed) if fixed else pointer

    def clamp(self, name: str, low: int, high: Size) -> str:
        if high != dims.MAX_SIZE:
            name = self._writer.pure(
                "call i64 @llvm.smin.i64(i64 {}, i64 {})", name, self.value(high)
            )
        return self._writer.pure("call i64 @llvm.smax.i64(i64 {}, i64 {})", name, low)

    def unsigned_min(self, name: str, high: Size) -> str:
        return self._writer.pure("call i64 @llvm.umin.i64(i64 {}, i64 {})", name, self.value(high))

    def _terms(self, size: Size) -> list[str]:
        """Outer loops' terms first. The fixed ones come last, where an address can absorb them."""
        if isinstance(size, int):
            return [str(size)] * bool(size)
        groups = dims.by_counters(size - size.constant)
        fixed = groups.pop(())
        moving = [self._product(atoms, self.value(factor)) for atoms, factor in groups.items()]
        terms = sorted(moving, key=self._writer.depth)
        if isinstance(fixed, Expr) and groups:
            terms.append(self.value(fixed))
        elif isinstance(fixed, Expr):
            terms += [self._product(atoms, str(factor)) for atoms, factor in fixed.terms.items()]
        return terms + self._terms(size.constant)

    def _product(self, atoms: tuple[Atom, ...], factor: str) -> str:
        product, *others = map(self._atom, atoms)
        for other in others + [factor] * (factor != "1"):
            product = self._writer.pure("mul i64 {}, {}", product, other)
        return product

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.names[atom]
        if isinstance(atom, Clamp):
            return self.clamp(self.value(atom.value), atom.low, atom.high)
        return self._division(atom)

    def _division(self, atom: Quotient | Remainder) -> str:
        pure, dividend, divisor = self._writer.pure, self.value(atom.dividend), atom.divisor
        is_quotient = isinstance(atom, Quotient)
        if dims.bounds(atom.dividend)[0] >= 0:
            return pure(f"{'udiv' if is_quotient else 'urem'} i64 {{}}, {{}}", dividend, divisor)
        if divisor.bit_count() == 1:
            quotient = pure("ashr i64 {}, {}", dividend, divisor.bit_length() - 1)
        else:  # For a negative x, x // d is ~(~x // d).
            sign = pure("ashr i64 {}, 63", dividend)
            unsigned = pure("udiv i64 {}, {}", pure("xor i64 {}, {}", dividend, sign), divisor)
            quotient = pure("xor i64 {}, {}", unsigned, sign)
        if is_quotient:
            return quotient
        return pure("sub i64 {}, {}", dividend, pure("mul i64 {}, {}", quotient, divisor))
