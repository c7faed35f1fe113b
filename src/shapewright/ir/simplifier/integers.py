"""Rules for integer arithmetic, which lean on intervals and on the algebra of sizes."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce

from shapewright.dims import Atom, Quotient, Remainder, Size, Symbol, bounds
from shapewright.ir import build
from shapewright.ir.build.scalars import INTEGERS
from shapewright.ir.formulas import Term
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.simplifier.patterns import Rule, filled, known_range, literal

WINDOW = 12
"""How many ops below a node are read at once. A bound keeps the whole pass linear."""


class _Translation:
    """Integer nodes as sizes, in which whatever is not understood is a symbol.

    A node equals its size modulo 2^bits, and so equals it outright if the size fits the dtype.
    """

    def __init__(self, model: Node) -> None:
        self.model = model
        self.least, self.most = WHOLE_RANGE[model.dtype]
        self.sizes: dict[Node, Size] = {}
        self.leaves: dict[Symbol, Node] = {}
        self.budget = WINDOW

    def fits(self, size: Size) -> bool:
        low, high = bounds(size)
        return self.least <= low and high <= self.most

    def is_exact(self, op: Op, dividend: Size, divisor: int) -> bool:
        """Whether wrapping the dividend leaves its quotient or remainder alone."""
        return self.fits(dividend) or (op is Op.MOD and self.least % divisor == 0)

    def read(self, node: Node) -> Size:
        if node not in self.sizes:
            size = self._understand(node)
            self.sizes[node] = self._leaf(node) if size is None else size
        return self.sizes[node]

    def _leaf(self, node: Node) -> Size:
        new = Symbol(f"x{len(self.leaves):02}", *known_range(node))
        symbol = next((each for each, leaf in self.leaves.items() if leaf is node), new)
        self.leaves[symbol] = node
        return symbol.expr

    def _understand(self, node: Node) -> Size | None:
        if (value := literal(node)) is not None:
            return int(value)
        if node.op not in (Op.ADD, Op.MUL, Op.DIV, Op.MOD) or not self.budget:
            return None
        left, right = node.operands
        factor = int(literal(right) or 0)
        if node.op is not Op.ADD and (factor == 0 or (factor < 0 and node.op is not Op.MUL)):
            return None
        self.budget -= 1
        size = self.read(left)
        if node.op in (Op.ADD, Op.MUL):
            return size + self.read(right) if node.op is Op.ADD else size * factor
        if not self.is_exact(node.op, size, factor):
            size = self._leaf(left)
        return size // factor if node.op is Op.DIV else size % factor

    def wrapped(self, value: int) -> int:
        return (value - self.least) % (-2 * self.least) + self.least

    def write(self, size: Size) -> Term:
        """Raises OverflowError if a division would not be exact."""
        if isinstance(size, int):
            return Term(filled(self.model, self.wrapped(size)))
        by_factor: dict[int, list[Term]] = defaultdict(list)
        for (atom,), factor in size.terms.items():
            if self.wrapped(factor):
                by_factor[self.wrapped(factor)].append(self._write_atom(atom))
        sums = {factor: reduce(Term.__add__, terms) for factor, terms in by_factor.items()}
        parts = [term if factor == 1 else term * factor for factor, term in sums.items()]
        if self.wrapped(size.constant) or not parts:
            parts.append(self.write(size.constant))
        return reduce(Term.__add__, parts)

    def _write_atom(self, atom: Atom) -> Term:
        if isinstance(atom, Symbol):
            return Term(self.leaves[atom])
        assert isinstance(atom, Quotient | Remainder)
        op = Op.DIV if isinstance(atom, Quotient) else Op.MOD
        if atom.divisor > self.most or not self.is_exact(op, atom.dividend, atom.divisor):
            raise OverflowError
        return self.write(atom.dividend).apply(op, atom.divisor)

    def cost(self, node: Node) -> int:
        """How many ops it takes to get from the leaves to `node`."""

        def is_counted(each: Node) -> bool:
            return each not in self.leaves.values() and literal(each) is None

        nodes = post_order([node], lambda each: each.operands if is_counted(each) else ())
        return sum(map(is_counted, nodes))


def _collect_terms(node: Node) -> Node | None:
    """Cancel and merge terms, and split or undo divisions, if that takes fewer ops."""
    if node.dtype not in INTEGERS:
        return None
    translation = _Translation(node)
    size = translation.read(node)
    try:
        result = translation.write(_with_remainders(size)).node
    except OverflowError:
        return None
    return result if translation.cost(result) < translation.cost(node) else None


def _with_remainders(size: Size) -> Size:
    """Write x - d * (x // d) as x % d."""
    if isinstance(size, int):
        return size
    for (atom,), factor in size.terms.items():
        if isinstance(atom, Quotient) and factor % atom.divisor == 0:
            x, divisor = atom.dividend, atom.divisor
            other = size + (x - x % divisor) * (factor // divisor) - x // divisor * factor
            if isinstance(other, int) or len(other.terms) < len(size.terms):
                return other
    return size


def _decided_order(node: Node) -> Node | None:
    """A `max` or `cmplt` whose operands always come in one order."""
    left, right = node.operands
    if left.dtype not in INTEGERS:
        return None
    (a, b), (c, d) = known_range(left), known_range(right)
    low, high = a - d, b - c
    translation = _Translation(left)
    first, second = translation.read(left), translation.read(right)
    if translation.fits(first) and translation.fits(second):
        least, most = bounds(first - second)
        low, high = max(low, least), min(high, most)
    if node.op is Op.MAX:
        return left if low >= 0 else right if high <= 0 else None
    return filled(node, high < 0) if high < 0 or low >= 0 else None


def _compare_before_scaling(node: Node) -> Node | None:
    """x + a < b is x < b - a, x * a < b is x < ceil(b / a), and x // a < b is x < a * b."""
    left, right = node.operands
    if left.dtype not in INTEGERS or left.op not in (Op.ADD, Op.MUL, Op.DIV):
        return None
    x, a, b = left.operands[0], literal(left.operands[1]), literal(right)
    least, most = WHOLE_RANGE[left.dtype]
    if a is None or b is None or (a <= 0 and left.op is not Op.ADD):
        return None
    if left.op is not Op.DIV and known_range(left) == (least, most):
        return None  # It may have wrapped.
    bound = b - a if left.op is Op.ADD else -(-b // a) if left.op is Op.MUL else a * b
    return (Term(x) < bound).node if least <= bound <= most else None


def _shift_as_product(node: Node) -> Node | None:
    x, count = node.operands[0], literal(node.operands[1])
    bits = node.dtype.itemsize * 8
    if count is None or count % bits == bits - 1:
        return None
    return (Term(x) * (1 << int(count) % bits)).node


def _special_divisor(node: Node) -> Node | None:
    x, divisor = node.operands
    if node.op is Op.DIV:
        value = literal(divisor)
        return filled(node, -1) if value == 0 else (-Term(x)).node if value == -1 else None
    (low, high), (least, most) = known_range(x), known_range(divisor)
    is_remainder = (low >= 0 and high < least) or (high <= 0 and most < low)
    return x if is_remainder or least == most == 0 else None


def _common_factor(node: Node) -> Node | None:
    """a * b + a * c is a * (b + c)."""
    left, right = node.operands
    if node.dtype.is_float or not left.op is right.op is Op.MUL:
        return None
    for a, b in (left.operands, left.operands[::-1]):
        for other, c in (right.operands, right.operands[::-1]):
            if a is other and literal(a) is None:
                return build.elementwise(Op.MUL, a, build.elementwise(Op.ADD, b, c))
    return None


RULES: tuple[Rule, ...] = (
    ({Op.SHL}, _shift_as_product),
    ({Op.DIV, Op.MOD}, _special_divisor),
    ({Op.ADD, Op.MUL, Op.DIV, Op.MOD}, _collect_terms),
    ({Op.ADD}, _common_factor),
    ({Op.MAX, Op.CMPLT}, _decided_order),
    ({Op.CMPLT}, _compare_before_scaling),
)
