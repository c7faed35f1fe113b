"""What Dynamo calls with each graph that it captures."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.importers.aten.coverage import Lacking, calls_in, cover
from shapewright.importers.aten.dynamo.cuts import Rebuilt, cut_out, runs_between
from shapewright.importers.aten.dynamo.pieces import Piece
from shapewright.importers.aten.dynamo.training import JOINED, can_join, joined
from shapewright.importers.aten.table import is_pick
from shapewright.ir.collector import collector_paused
from shapewright.native.settings import Settings


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] = {},
) -> Callable[..., Any]:
    """`mode` chooses among the settings of PyTorch's own compiler, and has no effect here."""
    if unknown := options.keys() - {"numerics"}:
        message = f"the back end has no option {listed(sorted(unknown), 'or')}"
        raise ShapewrightError("E_ARGUMENT", message, fix='its only option is "numerics"')
    compiler = _Compiler(Settings.of(options.get("numerics", "fast"), 1).numerics)
    with collector_paused():  # Tracing makes many objects, and little garbage.
        return aot_autograd(
            inference_compiler=partial(compiler.compile, is_training=False),
            fw_compiler=partial(compiler.compile, is_training=True),
            partition_fn=compiler.partition,
        )(module, examples)


class _Compiler:
    def __init__(self, numerics: str) -> None:
        self._numerics = numerics
        self._reported: set[str] = set()

    def partition(
        self, joint: fx.GraphModule, examples: Any, *, num_fwd_outputs: int, **options: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        joint.graph.eliminate_dead_code()
        if can_join(joint):
            if not (lacking := cover(joint)):
                return joined(joint, num_fwd_outputs, self._numerics)
            self._report(lacking)
        return default_partition(joint, examples, num_fwd_outputs=num_fwd_outputs, **options)

    def compile(
        self, module: fx.GraphModule, _examples: object, *, is_training: bool
    ) -> Callable[..., Any]:
        if JOINED in module.meta:
            module.meta[JOINED]()
        else:
            module = self._in_pieces(module, is_training)
        forward = module.forward

        def boxed(arguments: list[Any]) -> Any:
            return forward(*arguments)

        boxed._boxed_call = True  # type: ignore[attr-defined]
        return boxed

    def _in_pieces(self, module: fx.GraphModule, is_training: bool) -> fx.GraphModule:
        self._report(lacking := cover(module))
        rebuilt = Rebuilt(module)
        for run in runs_between(calls_in(module.graph), lacking):
            if run[0] in lacking:
                rebuilt.copy(run)
                continue
            inside = set(run)
            cut = cut_out(run, [node for node in run if not inside.issuperset(node.users)])
            if cut.outputs:
                piece = Piece(cut, self._numerics, is_training=is_training)
                rebuilt.call(piece.run, cut.inputs, cut.outputs)
            rebuilt.copy(cut.replayed)
        return rebuilt.finish(module.graph.output_node().args[0])

    def _report(self, lacking: Lacking) -> None:
        reasons = (why for node, why in lacking.items() if not is_pick(node))
        if new := sorted(set(reasons) - self._reported):
            self._reported.update(new)
            warnings.warn(f"Shapewright leaves this to PyTorch: {'; '.join(new)}", stacklevel=1)
