"""The commands' work on a network that has no plan: an ONNX, .pt2 or GGUF file, or one saved."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from shapewright.cli import networks
from shapewright.cli.definitions import FOREIGN_FORMATS

if TYPE_CHECKING:
    from shapewright.ir.arrays import Array
    from shapewright.module import Module
    from shapewright.native import Model


def has_no_plan(net: str, **options: object) -> bool:
    """If it has none, any of `options` that was given is refused."""
    if Path(net).suffix == ".safetensors":
        from shapewright.weights.saved import read_saved

        if read_saved(net).has_plan:
            return False
    elif Path(net).suffix.lower() not in (*FOREIGN_FORMATS, ".gguf"):
        return False
    for name, value in options.items():
        if value not in (None, False):
            message = f"it is for a network in the language, which {net} is not"
            raise typer.BadParameter(message, param_hint=f"--{name}")
    return True


class Imported:
    """`sizes` are those of `--size`. Nothing is compiled until `model` is asked for."""

    def __init__(
        self,
        net: str,
        sizes: Sequence[str] | None,
        threads: int | None = None,
        numerics: str = "fast",
    ) -> None:
        from shapewright.importers.loading import is_onnx, read_whole
        from shapewright.importers.onnx.network import Network
        from shapewright.native.settings import Settings
        from shapewright.weights.saved import read_saved

        self.sizes = networks.read_sizes(sizes)
        self._net, self._threads, self._numerics = net, threads, numerics
        self._graph, self._whole = None, read_whole(net)
        self.optional: Collection[str] = ()
        if is_onnx(net):
            self._graph = Network(net, Settings.of(numerics, threads), self.sizes)
            self.inputs, self.outputs = self._graph.inputs, self._graph.outputs
        else:
            from shapewright.module import as_module

            whole = self._whole
            self._module = whole.module if whole else as_module(read_saved(net).network())
            signature = self._module.signature
            self.inputs, self.outputs = list(signature.inputs), list(signature.outputs)
            self.optional = signature.defaults.keys()

    def model(self) -> Model:
        from shapewright import native
        from shapewright.importers.model import ImportedModel
        from shapewright.native.settings import Settings

        if self._graph:
            return ImportedModel(self._graph)
        if self._whole:
            return self._whole.model(Settings.of(self._numerics, self._threads), self.sizes)
        return native.load(
            self._net, threads=self._threads, numerics=self._numerics, hints=self.sizes
        )

    def whole(self) -> tuple[Module, Mapping[str, Array]]:
        """The network as one module with the given sizes fixed, and its weights."""
        from shapewright.weights.modules import state_for

        sizes = self.sizes
        if self._graph:
            module, state = self._graph.whole()
            # The trace was made at those sizes, and may already have fixed some.
            sizes = {name: size for name, size in sizes.items() if name in module.signature.symbols}
        elif self._whole:
            module, state, _ = self._whole
        else:
            module, state = self._module, state_for(self._module, self._net, keep_bfloat16=True)
        return module.bind(sizes) if sizes else module, state

    def typical_sizes(self, module: Module) -> dict[str, int]:
        from shapewright import dims
        from shapewright.native.varying import Varying

        given = {name: self.sizes[name] for name in module.signature.symbols if name in self.sizes}
        varying = Varying.of(module, given)
        sizes = {name: dims.typical(varying.forms[name]) for name in varying.ranges} | given
        if sizes.keys() - given.keys():
            networks.note_assumed(sizes)
        return sizes

    def random_inputs(self) -> dict[str, Array]:
        """Floats are normal draws, and all else is 1, which serves as an id, a mask or a length."""
        import numpy as np

        from shapewright import dims
        from shapewright.ir.arrays import NUMPY_DTYPES

        if self._graph:
            shapes = self._graph.typical_shapes()
            ports = {n: (p.dtype, shapes[n]) for n, p in self._graph.interface.inputs.items()}
        else:
            signature = self._module.bind(self.typical_sizes(self._module)).signature
            ports = {
                name: (NUMPY_DTYPES[dtype], tuple(map(dims.typical, sizes)))
                for name, (dtype, sizes) in signature.inputs.items()
            }
        draw = np.random.default_rng(0).standard_normal
        return {
            name: np.asarray(draw(shape) if dtype.kind == "f" else np.ones(shape), dtype)
            for name, (dtype, shape) in ports.items()
        }

    def source_lines(self) -> dict[int, str]:
        """The node that each line of a kernel stands for."""
        return dict(enumerate(self._graph.parsed().listing.lines, 1)) if self._graph else {}

    def describe(self) -> str:
        return self._graph.describe() if self._graph else str(self.whole()[0])

    def run(
        self,
        arguments: Sequence[str],
        out: Path | None,
        as_json: bool,
        adapted: Callable[[Model], Model],
    ) -> None:
        from shapewright.cli import results
        from shapewright.cli.inputs import ARRAY_SUFFIXES, array_batches

        for argument in arguments:
            if Path(argument).suffix.lower() not in ARRAY_SUFFIXES:
                raise typer.BadParameter(f"{self._net} takes .npy or .npz files, not {argument}")
        if out is not None:
            results.check_destination(out, self.outputs)
        model, calls = adapted(self.model()), list[dict[str, Any]]()
        for batch in array_batches(self.inputs, arguments, self.optional):
            result = model(batch.arrays)
            calls.append(result if isinstance(result, dict) else {self.outputs[0]: result})
        if out is not None:
            results.save(out, calls)
        if as_json or out is None:
            results.report(({"outputs": each} for each in calls), as_json=as_json)
