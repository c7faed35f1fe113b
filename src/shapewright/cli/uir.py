"""The `uir` commands. Their exit codes and first lines are the format's."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapewright.cli import uses_color
from shapewright.cli.networks import NumericsOption, Threads
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.ir.arrays import Array
    from shapewright.ir.nodes import DType

app = typer.Typer(help="Run, check, simplify and render .uir programs.", no_args_is_help=True)

NO_BUFFERS = "note: no assert failed; only buffers are printed, and this program has no buffers"


class Backend(StrEnum):
    NATIVE = "native"
    INTERPRETER = "interpreter"
    CUDA = "cuda"


File = Annotated[Path, typer.Argument(help="A .uir file.", show_default=False)]
BackendOption = Annotated[Backend, typer.Option(help="Machine code, NumPy, or an NVIDIA GPU.")]
SourceBytes = Annotated[int, typer.Option(min=0, help="The limit on the text's length.")]
MemoryBytes = Annotated[int, typer.Option(min=0, help="The limit on buffers and values.")]
Nodes = Annotated[int, typer.Option(min=0, help="The limit on nodes, with calls inlined.")]


@app.command()
def run(
    file: File,
    backend: BackendOption = Backend.NATIVE,
    numerics: NumericsOption = Numerics.EXACT,
    threads: Threads = None,
    arrays: Annotated[
        list[Path] | None,
        typer.Option(help="A .npz or .safetensors of an extended program's inputs or weights."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save results to a .npz; print nothing.")
    ] = None,
    max_source_bytes: SourceBytes = DEFAULT_LIMITS.source_bytes,
    max_memory_bytes: MemoryBytes = DEFAULT_LIMITS.memory_bytes,
    max_nodes: Nodes = DEFAULT_LIMITS.nodes,
) -> None:
    """Run a program and print its buffers. Exit 1 if an assert fails, 2 if it is invalid."""
    from shapewright import uir
    from shapewright.ir.nodes import format_shape
    from shapewright.uir.archives import read_arrays, write_arrays

    limits = Limits(max_source_bytes, max_memory_bytes, max_nodes)
    with _refusals():
        program = uir.parse_file(file, limits=limits)
        given = {name: array for path in arrays or () for name, array in read_arrays(path).items()}
        inputs, weights = (
            {name: given[name] for name in names if name in given}
            for names in (program.inputs, program.weights)
        )
        try:
            result = uir.Runner(
                program, weights, backend=backend, numerics=numerics, threads=threads, limits=limits
            )(inputs=inputs)
        except uir.AssertFailedError as error:
            _complain(f"assert failed: %{error.name}\n", error)
            raise typer.Exit(1) from None
        if output:
            slots = {f"slot{slot}": array for slot, array in result.buffers.items()}
            write_arrays(output, slots | result.outputs)
            return
    if not (result.buffers or result.outputs):
        print(NO_BUFFERS, file=sys.stderr)
    for buffer, (slot, array) in zip(program.buffers, result.buffers.items(), strict=True):
        print(f"slot {slot} {buffer.dtype.value}: {_literals(array, buffer.dtype)}")
    for name, array in result.outputs.items():
        dtype = program.outputs[name].dtype
        print(
            f"output {name!a} {dtype.value}{format_shape(array.shape)}: {_literals(array, dtype)}"
        )


@app.command()
def check(
    files: Annotated[list[str], typer.Argument(help="Files that each end in their only assert.")],
    backend: BackendOption = Backend.INTERPRETER,
    week: Annotated[
        int | None,
        typer.Option(min=1, max=1, help="1 allows only the ops and budget of the course's week 1."),
    ] = None,
    max_source_bytes: SourceBytes = DEFAULT_LIMITS.source_bytes,
    max_memory_bytes: MemoryBytes = DEFAULT_LIMITS.memory_bytes,
    max_nodes: Nodes = DEFAULT_LIMITS.nodes,
) -> None:
    """Print MATCH, MISMATCH or REJECTED for each file, with the reasons on stderr. Exit 0."""
    from shapewright import uir

    limits = Limits(max_source_bytes, max_memory_bytes, max_nodes)
    for file in files:
        word, reason = uir.check_claim(file, backend=backend, week=week, limits=limits)
        print(word, file, flush=True)
        if reason:
            _complain("invalid: " if word == "REJECTED" else "", reason)


@app.command()
def simplify(
    file: File,
    max_source_bytes: SourceBytes = DEFAULT_LIMITS.source_bytes,
    max_memory_bytes: MemoryBytes = DEFAULT_LIMITS.memory_bytes,
    max_nodes: Nodes = DEFAULT_LIMITS.nodes,
) -> None:
    """Print a program whose %out has the same bits and fewer ops."""
    from shapewright import uir

    limits = Limits(max_source_bytes, max_memory_bytes, max_nodes)
    with _refusals():
        print(uir.simplify(uir.parse_file(file, limits=limits), limits=limits), end="")


@app.command()
def render(
    file: File,
    max_source_bytes: SourceBytes = DEFAULT_LIMITS.source_bytes,
    max_memory_bytes: MemoryBytes = DEFAULT_LIMITS.memory_bytes,
    max_nodes: Nodes = DEFAULT_LIMITS.nodes,
) -> None:
    """Print C11 that defines kernel(), with one pointer for each buffer."""
    from shapewright import uir

    limits = Limits(max_source_bytes, max_memory_bytes, max_nodes)
    with _refusals():
        print(uir.render(uir.parse_file(file, limits=limits)), end="")


@app.command()
def render_cuda(
    file: File,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Define the UIR_ macros, so that nvcc builds it.")
    ] = False,
    max_source_bytes: SourceBytes = DEFAULT_LIMITS.source_bytes,
    max_memory_bytes: MemoryBytes = DEFAULT_LIMITS.memory_bytes,
    max_nodes: Nodes = DEFAULT_LIMITS.nodes,
) -> None:
    """Print CUDA with a kernel for each global loop. Exit 2 if there is work outside them."""
    from shapewright import uir

    limits = Limits(max_source_bytes, max_memory_bytes, max_nodes)
    with _refusals():
        print(uir.render_cuda(uir.parse_file(file, limits=limits), standalone=standalone), end="")


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except ShapewrightError as error:
        _complain("invalid: ", error)
        raise typer.Exit(2) from None


def _complain(prefix: str, error: ShapewrightError) -> None:
    print(prefix + error.render(color=uses_color()), file=sys.stderr)


def _literals(array: Array, dtype: DType) -> str:
    from shapewright.ir.format.literals import format_elements

    return " ".join(format_elements(array, dtype))
