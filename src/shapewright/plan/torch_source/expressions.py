"""The PyTorch expression for each node."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Sequence

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.composites import COMPOSITES, arguments
from shapewright.ir.nodes import DType, Node, Op, Shape
from shapewright.ir.tensor import Tensor
from shapewright.ir.tensor.core import compact_operands
from shapewright.plan.torch_source.context import Context
from shapewright.plan.torch_source.literals import TORCH_DTYPES
from shapewright.plan.torch_source.preparation import SPLIT, UNBIND, torch_spelling
from shapewright.plan.torch_source.spellings import spelling_of
from shapewright.tensor.tracing import AGAIN, CALL

_METHODS = {
    Op.RECIP: "reciprocal",
    Op.DETACH: "detach",
    Op.SQRTF: "sqrt",
    Op.EXPF: "exp",
    Op.EXPM1F: "expm1",
    Op.LOGF: "log",
    Op.LOG1PF: "log1p",
    Op.SINF: "sin",
    Op.COSF: "cos",
    Op.TANHF: "tanh",
    Op.ERFF: "erf",
}
_OPERATORS = {
    Op.ADD: "+",
    Op.MUL: "*",
    Op.DIVF: "/",
    Op.DIV: "//",
    Op.MOD: "%",
    Op.CMPLT: "<",
    Op.XOR: "^",
}
_LOGICAL_OPERATORS = {Op.ADD: "|", Op.MAX: "|", Op.MUL: "&"}


def expression(context: Context, node: Node) -> str:
    """Python that computes `node` as a tensor from references to other nodes."""
    is_reshaped = node.op in (Op.EXPAND, Op.RESHAPE)
    if context.is_scalar(filler := _unbroadcast(node) if is_reshaped else node):
        shape, value = context.literal(node.shape, node), context.value(filler, node)
        if node.dtype is DType.BOOL and value in ("True", "False"):  # Tracing refuses a bool fill.
            value = str(int(value == "True"))
        return f"torch.full({shape}, {value}, {_placement(context, node.dtype)})"
    if node.op in _METHODS:
        return f"{context.tensor(node.operands[0])}.{_METHODS[node.op]}()"
    if node.op in _OPERATORS or node.op is Op.MAX:
        return _binary(context, node)
    if node.op not in _RULES:
        raise ShapewrightError("E_UNSUPPORTED", f"the op {node.op.value} has no PyTorch spelling")
    return _RULES[node.op](context, node)


def _placement(context: Context, dtype: DType) -> str:
    return f"dtype={TORCH_DTYPES[dtype]}, device={context.device}"


def _unbroadcast(node: Node) -> Node:
    """`node` without the steps that PyTorch's broadcasting does by itself."""
    while node.op is Op.EXPAND or (node.op is Op.RESHAPE and _adds_leading_ones(node)):
        node = node.operands[0]
    return node


def _adds_leading_ones(reshape: Node) -> bool:
    old = reshape.operands[0].shape
    return reshape.shape == (1,) * (len(reshape.shape) - len(old)) + old


def _spell_operands(context: Context, node: Node, operands: Sequence[Node]) -> list[str]:
    """Numbers where PyTorch takes them: anywhere but as every operand, or as bools."""
    are_numbers = [context.is_scalar(x) and x.dtype is not DType.BOOL for x in operands]
    if all(are_numbers):
        are_numbers[0] = False
    return [
        context.value(operand, node) if is_number else context.beside(operand, operands)
        for operand, is_number in zip(operands, are_numbers, strict=True)
    ]


def _is_constant(node: Node, value: float) -> bool:
    node = _unbroadcast(node)
    return node.op is Op.CONST and node.attrs["value"] == value


def _negated(context: Context, node: Node) -> Node | None:
    if node.op is Op.MUL and not context.is_scalar(node) and _is_constant(node.operands[1], -1):
        return node.operands[0]
    return None


def _binary(context: Context, node: Node) -> str:
    first, second = node.operands
    if node.op is Op.XOR and node.dtype is DType.BOOL and _is_constant(second, True):
        return f"~{context.tensor(first)}"
    if _negated(context, node):
        return f"-{context.tensor(first)}"
    operands, symbol = compact_operands(node, _unbroadcast), _OPERATORS.get(node.op)
    if node.dtype is DType.BOOL:
        symbol = _LOGICAL_OPERATORS.get(node.op, symbol)
    elif node.op is Op.ADD and (subtracted := _negated(context, operands[1])):
        operands, symbol = [operands[0], subtracted], "-"
    elif node.op is Op.ADD and (subtracted := _negated(context, operands[0])):
        operands, symbol = [operands[1], subtracted], "-"
    if symbol is None:
        operands.sort(key=context.is_scalar)
    a, b = _spell_operands(context, node, operands)
    if symbol is not None:
        return f"{a} {symbol} {b}"
    return f"{a}.clamp(min={b})" if context.is_scalar(operands[1]) else f"torch.maximum({a}, {b})"


def _where(context: Context, node: Node) -> str:
    operands = compact_operands(node, _unbroadcast)
    texts = _spell_operands(context, node, operands)
    call = f"torch.where({', '.join(texts)})"
    loses_dtype = node.dtype is DType.I32 and all(map(context.is_scalar, operands[1:]))
    return f"{call}.to(torch.int32)" if loses_dtype else call


def _reshape(context: Context, node: Node) -> str:
    (source,) = node.operands
    if source.op is Op.REDUCE and node.shape == _kept_shape(source):
        return _reduce(context, source, keepdim=True)
    old, new, x = source.shape, node.shape, context.tensor(source)
    for axis in range(len(new)):
        if new == (*old[:axis], 1, *old[axis:]):
            return f"{x}.unsqueeze({axis})"
        last = axis + len(old) - len(new)
        if last > axis and (old[:axis], old[last + 1 :]) == (new[:axis], new[axis + 1 :]):
            return f"{x}.flatten({axis}, {last})"
    return f"{x}.reshape({context.literal(new, node)})"


def _reduction(node: Node) -> tuple[Node, tuple[int, ...]]:
    """The source of a reduce and its axes, seen through a permute that only brings them forward."""
    (source,), count = node.operands, node.attrs["pop"]
    if source.op is Op.PERMUTE:
        folded, kept = source.attrs["order"][:count], source.attrs["order"][count:]
        if list(kept) == sorted(kept):
            return source.operands[0], folded
    return source, tuple(range(count))


def _kept_shape(node: Node) -> Shape:
    source, axes = _reduction(node)
    return tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))


def _reduce(context: Context, node: Node, *, keepdim: bool = False) -> str:
    source, axes = _reduction(node)
    method = {Op.ADD: "sum", Op.MAX: "amax"}[node.attrs["op"]]
    options = ", keepdim=True" if keepdim else ""
    if method == "sum" and node.dtype is DType.I32:
        options += ", dtype=torch.int32"
    return f"{context.tensor(source)}.{method}({axes[0] if len(axes) == 1 else axes}{options})"


def _expand(context: Context, node: Node) -> str:
    (source,) = node.operands
    old = source.shape or (1,) * len(node.shape)
    sizes = (-1 if source.shape and a == b else b for a, b in zip(old, node.shape, strict=True))
    return f"{context.tensor(source)}.expand({context.literal(tuple(sizes), node)})"


def _pad(context: Context, node: Node) -> str:
    pairs = list(node.attrs["pads"])
    while pairs[0] == (0, 0) and len(pairs) > 1:
        del pairs[0]
    amounts = context.literal(tuple(amount for pair in reversed(pairs) for amount in pair), node)
    value = f", value={context.literal(node.attrs['value'], node)}" if node.attrs["value"] else ""
    return f"F.pad({context.tensor(node.operands[0])}, {amounts}{value})"


def _shrink(context: Context, node: Node) -> str:
    source, *offsets = node.operands
    text = context.tensor(source)
    for axis, (offset, size) in enumerate(zip(offsets, node.shape, strict=True)):
        if size != source.shape[axis]:
            text += f".narrow({axis}, {context.value(offset, node)}, {context.literal(size, node)})"
    return text


def _window(context: Context, node: Node) -> str:
    x, attrs = context.tensor(node.operands[0]), node.attrs
    if attrs["size"] == 1:
        return f"{x}[{':, ' * attrs['axis']}::{attrs['stride']}].unsqueeze(-1)"
    span = context.literal((attrs["size"] - 1) * attrs["dilation"] + 1, node)
    windows = f"{x}.unfold({attrs['axis']}, {span}, {attrs['stride']})"
    return windows if attrs["dilation"] == 1 else f"{windows}[..., ::{attrs['dilation']}]"


def _parts(context: Context, node: Node) -> str:
    return f"[{', '.join(context.beside(part, node.operands) for part in node.operands)}]"


def _index(context: Context, node: Node) -> str:
    positions = ", ".join(context.value(position, node) for position in node.operands[1:])
    return f"{context.tensor(node.operands[0])}[{positions}]"


def _gather(context: Context, node: Node) -> str:
    table, indices = map(context.tensor, node.operands)
    is_matrix = len(node.operands[0].shape) == 2
    return f"F.embedding({indices}, {table})" if is_matrix else f"{table}[{indices}]"


def _composite(context: Context, node: Node) -> str:
    name, attrs = node.attrs["name"], node.attrs
    if name == CALL:
        start, sizes = context.owner.callee(attrs["path"])
        given = [*map(context.as_data, node.operands), *(context.literal(n, node) for n in sizes)]
        return start.format(", ".join(given))
    if name == AGAIN:
        return context.tensor(node.operands[0])
    if name == UNBIND:
        return f"{context.tensor(node.operands[0])}.unbind()"
    if name == SPLIT:
        sizes_text = context.literal(attrs["sizes"], node)
        return f"{context.tensor(node.operands[0])}.split({sizes_text}, {attrs['axis']})"
    return _fill_template(context, node)


def _fill_template(context: Context, node: Node) -> str:
    declared, template = COMPOSITES[node.attrs["name"]], torch_spelling(node)
    assert isinstance(template, str)
    tensors, attributes = arguments(node)
    given = declared.bind(*tensors, **attributes).arguments

    def spell(value: object) -> str:
        if isinstance(value, Tensor):
            return context.beside(value.node, node.operands)
        if isinstance(value, tuple) and any(isinstance(each, Tensor) for each in value):
            return f"[{', '.join(map(spell, value))}]"
        return context.literal(value, node)

    used = [field for _, field, _, _ in string.Formatter().parse(template) if field in given]
    helper = spelling_of(declared.name).helper or ""
    if any(
        re.search(rf"(?<![\w.]){name}\(", template) for name in re.findall(r"def (\w+)", helper)
    ):
        context.owner.include(helper)
    fields = {"device": context.device, "dtype": context.dtype}
    return template.format_map(fields | {field: spell(given[field]) for field in used if field})


_RULES: dict[Op, Callable[[Context, Node], str]] = {
    Op.WHERE: _where,
    Op.RESHAPE: _reshape,
    Op.REDUCE: _reduce,
    Op.EXPAND: _expand,
    Op.PAD: _pad,
    Op.SHRINK: _shrink,
    Op.WINDOW: _window,
    Op.INDEX: _index,
    Op.GATHER: _gather,
    Op.COMPOSITE: _composite,
    Op.RESULT: lambda c, node: f"{c.tensor(node.operands[0])}[{node.attrs['index']}]",
    Op.CAST: lambda c, node: f"{c.tensor(node.operands[0])}.to({TORCH_DTYPES[node.dtype]})",
    Op.PERMUTE: lambda c, node: f"{c.tensor(node.operands[0])}.permute{node.attrs['order']}",
    Op.FLIP: lambda c, node: f"{c.tensor(node.operands[0])}.flip({node.attrs['axis']})",
    Op.STACK: lambda c, node: f"torch.stack({_parts(c, node)})",
    Op.CONCAT: lambda c, node: f"torch.cat({_parts(c, node)}, {node.attrs['axis']})",
    Op.IOTA: lambda c, node: f"torch.arange({c.literal(node.shape[0], node)}, device={c.device})",
}
