"""The NET argument and the options that every command on a network shares."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli.definitions import (
    SAVED_SUFFIXES,
    ZOO_PREFIX,
    is_checkpoint,
    resolved,
    saved_plan,
    split_arguments,
)
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.numerics import Numerics

if TYPE_CHECKING:
    from shapewright.plan import Plan


Net = Annotated[
    str,
    typer.Argument(
        metavar="NET",
        help="A .hndl or .onnx file, zoo:NAME, hf://owner/repo, a folder, a plan or a saved model.",
    ),
]
InputShapes = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="SHAPE",
        help="The input's shape: B,3,8,8. For several, repeat as ids=int64:B,T.",
    ),
]
OutputShapes = Annotated[
    list[str] | None, typer.Option("--output", metavar="SHAPE", help="The output's shape: B,10.")
]
Sidecar = Annotated[
    Path | None, typer.Option(metavar="JSON", help="The shapes. Default: net.json for net.hndl.")
]
Sizes = Annotated[
    list[str] | None, typer.Option("--size", metavar="T=128", help="Fix a size that varies.")
]
Weights = Annotated[
    str | None, typer.Option(metavar="W", help="A checkpoint's file or folder, or hf://owner/repo.")
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="How many to run on. Default: every core.")
]
NumericsOption = Annotated[
    Numerics,
    typer.Option(help="accurate fuses multiply-adds and reorders sums; fast adds Winograd."),
]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="A table's decimal mark, if it is ambiguous.")
]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header", help="Whether a table has one. If not, its columns are 1, 2, ..."
    ),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="A file's, such as cp1252. Default: UTF-8.")
]
DateFormat = Annotated[
    str | None, typer.Option(metavar="%d/%m/%Y", help="A table's dates, if they are ambiguous.")
]
Impute = Annotated[bool, typer.Option("--impute", help="Fill in the features that a table lacks.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_SHAPE = re.compile(r"(?:(?P<port>\w+)=)?(?:(?P<dtype>\w+):)?[\[(]?(?P<sizes>[^\])]*)[\])]?")
_SIZE = re.compile(r"(\w+)=([0-9]{1,18})")


def load_plan(
    net: str,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    sidecar: Path | None = None,
    sizes: Sequence[str] | None = None,
) -> Plan:
    """The plan that the command line describes."""
    stated, fixed = contract(inputs, outputs), read_sizes(sizes)
    if stated or sidecar:
        require_definition(net, "--size fixes one that varies")
    if Path(net).suffix in SAVED_SUFFIXES:
        plan = saved_plan(Path(net))
    else:
        plan = resolved(net, sidecar=sidecar, **stated)
    return plan.bind(**fixed) if fixed else plan


def require_definition(net: str, advice: str) -> None:
    """Refuse a saved plan or model, to which no shapes can be given."""
    if Path(net).suffix in SAVED_SUFFIXES:
        raise typer.BadParameter(f"{net} has its shapes already; {advice}")


def name_of(net: str) -> str:
    """Without its place, suffix and arguments. A checkpoint's folder has no suffix."""
    net, _ = split_arguments(net)
    path = Path(net.removeprefix(ZOO_PREFIX))
    is_folder = is_checkpoint(net) and path.suffix.lower() != ".gguf"
    return path.absolute().name if is_folder else path.stem


def weights_of(net: str, weights: str | None) -> str | None:
    """The checkpoint to load: a saved model or a model's folder brings its own."""
    net, _ = split_arguments(net)
    return weights or (net if Path(net).suffix == ".safetensors" or is_checkpoint(net) else None)


def weights_option(net: str) -> str:
    """The option that loads trained weights: for a network of the zoo, its published ones."""
    from shapewright.zoo import CHECKPOINTS

    published = {f"{ZOO_PREFIX}{name}": where for name, where in CHECKPOINTS.items()}
    return f"--weights {published.get(net, 'FILE')}"


def warn_of_random_weights(net: str) -> None:
    advice = f"trained ones come with {weights_option(net)}"
    print(f"warning: the weights are random; {advice}", file=sys.stderr)


def contract(inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> dict[str, Any]:
    """The keywords of `resolve` that `--input` and `--output` state."""
    input_shape, input_dtype = _ports(inputs or (), "--input")
    output_shape, output_dtype = _ports(outputs or (), "--output")
    if output_dtype:
        raise typer.BadParameter("an output's dtype is inferred", param_hint="--output")
    stated = {"input_shape": input_shape, "input_dtype": input_dtype, "output_shape": output_shape}
    return {name: value for name, value in stated.items() if value}


def read_sizes(texts: Sequence[str] | None, option: str = "--size") -> dict[str, int]:
    """The values that `--size` gives, one at a time or joined by commas."""
    sizes = {}
    for item in (item for text in texts or () for item in text.replace(" ", "").split(",")):
        if (match := _SIZE.fullmatch(item)) is None:
            raise typer.BadParameter(f"{item!r} is not like T=128", param_hint=option)
        sizes[match[1]] = int(match[2])
    return sizes


def note_assumed(sizes: Mapping[str, int]) -> None:
    stated = ",".join(f"{name}={size}" for name, size in sizes.items())
    print(f"note: assuming --size {stated}", file=sys.stderr)


def require_folder_of(path: Path) -> None:
    """Refuse, before any work is done, a result's path that lies in no folder."""
    if not os.path.isdir(path.parent):  # noqa: PTH112 (Path's raises for a long name)
        raise ShapewrightError("E_FILE", f"cannot write {path}: there is no folder {path.parent}")


def write_text(text: str, path: Path | None) -> None:
    """Print a command's result, or save it if there is a path."""
    text = text.removesuffix("\n")
    if path is None:
        print(text)
        return
    try:
        path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise ShapewrightError("E_FILE", f"cannot write {path}: {error.strerror}") from None


def _ports(texts: Sequence[str], option: str) -> tuple[Any, Any]:
    """The shapes and the dtypes: of a lone port, or else by name."""
    shapes: dict[str | None, list[int | str]] = {}
    dtypes = {}
    for text in texts:
        match = _SHAPE.fullmatch(re.sub(r"[\s\"']", "", text))
        sizes = match["sizes"].removesuffix(",").split(",") if match else []
        if match is None or not all(sizes):
            raise typer.BadParameter(f"{text!r} is not a shape like B,3,8,8", param_hint=option)
        if match["port"] in shapes or (len(texts) > 1 and not match["port"]):
            raise typer.BadParameter("give each a name, as in ids=B,T", param_hint=option)
        shapes[match["port"]] = [int(s) if re.fullmatch(r"-?\d{1,30}", s) else s for s in sizes]
        if match["dtype"]:
            dtypes[match["port"]] = match["dtype"]
    return shapes.get(None, shapes), dtypes.get(None, dtypes)
