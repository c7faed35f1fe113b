"""Many layers of one form, of which each token runs only those that it chooses."""

from __future__ import annotations

from collections.abc import Callable

from shapewright.diagnostics import ShapewrightError
from shapewright.ir import build
from shapewright.ir.composites import require
from shapewright.ir.composites.routing import routed_linear
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.tensor import Tensor, stack
from shapewright.tensor.tracing import StockModule, call_module, join_path, recorder, submodule

MAX_EXPERTS = 8192  # Each is traced, and has state keys of its own.

# Every expert is called, if only on no rows, so that each has a gradient on every rank.
_EXPERTS = """
class Experts(nn.ModuleList):
    def forward(self, x, chosen):
        choices = chosen.flatten()
        places = [places_of(choices, index, len(self)) for index in range(len(self))]
        results = [run(x[at // chosen.shape[1]]) for run, at in zip(self, places)]
        ordered = torch.cat(results)[torch.cat(places).argsort()]
        return ordered.reshape(chosen.shape[0], chosen.shape[1], ordered.shape[1])


@torch.fx.wrap
def places_of(choices, index, count):
    if choices.is_meta:
        return torch.arange(choices.shape[0], device=choices.device)[index::count]
    return (choices == index).nonzero()[:, 0]
"""


def run_experts(
    path: str, count: int, expert: Callable[[Tensor], Tensor], x: Tensor, chosen: Tensor
) -> Tensor:
    """For each row of `x` `[N, D]`, the results `[N, k, D]` of its experts `chosen` `[N, k]`.

    `expert` is traced `count` times, under `path.0`, `path.1` and so on. It must map each row on
    its own, keep the width, and use its state only through `Linear` layers.
    """
    if count > MAX_EXPERTS:
        message = f"a layer has at most {MAX_EXPERTS:,} experts, not {count:,}"
        raise ShapewrightError("E_RESOURCE", message)
    current = recorder()
    located, rows = current.locate(path), x.unsqueeze(1).expand(*chosen.shape, x.shape[1])
    if current.keeps_modules:
        current.add(StockModule(located, "Experts", source=_EXPERTS))
    results = [submodule(join_path(path, str(index)), expert, rows) for index in range(count)]
    if current.keeps_modules:
        return call_module(located, [x, chosen], [(rows.dtype, rows.shape)])[0]
    return _merge(results, rows, chosen)


def _merge(results: list[Tensor], rows: Tensor, chosen: Tensor) -> Tensor:
    """One graph in place of several alike, in which each row picks the weights of one of them."""

    def operands(node: Node) -> tuple[Node, ...]:
        return () if node is rows.node else node.operands

    merged = {rows.node: rows.node}
    for alike in zip(*(post_order([each.node], operands) for each in results), strict=True):
        node = alike[0]
        if node.op is Op.WEIGHT:
            merged[node] = stack([Tensor(each) for each in alike]).node
        elif node.op is Op.COMPOSITE and node.attrs["name"] == "linear":
            x, *state = (Tensor(merged[each]) for each in node.operands)
            merged[node] = routed_linear(x, chosen, *state).node
        elif node not in merged:
            is_stateless = all(each.op is not Op.WEIGHT for each in node.operands)
            require(is_stateless, "an expert may use its state only through Linear layers")
            merged[node] = build.rebuild(node, [merged[each] for each in node.operands])
    return Tensor(merged[results[0].node])
