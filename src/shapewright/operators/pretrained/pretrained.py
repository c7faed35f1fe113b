"""The `pretrained` operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from textwrap import dedent
from typing import TYPE_CHECKING, Any

from shapewright.diagnostics import counted
from shapewright.dims import Expr, Size
from shapewright.operators import Arg, Args, Example, Operator, Registry, Shapes
from shapewright.operators.pretrained._sources import Source, extra, failure, locate, reported
from shapewright.operators.providers import Provider
from shapewright.solver import BlockedError

if TYPE_CHECKING:
    from shapewright.operators.pretrained._libraries import Library


def _relation(s: Shapes) -> None:
    stated = s.call.args["revision"]
    args = Args(**{name: getattr(s.args, name) for name in s.call.args if name != "revision"})
    source = locate(args, None if stated is ... else stated)
    if stated not in (..., source.revision):
        s.fail("E_CONSTRAINT", f"the checkpoint's revision is {source.revision}, not {stated}")
    s.record("revision", source.revision)
    library = _library(args, source, s.problem.providers)
    _relate_input(s, library)
    shape = tuple(map(s.value, s.axes("x")))
    if library.shape_fn is None:
        from shapewright.operators.pretrained._probing import output_shapes

        shapes = output_shapes(library, shape, s.dtypes["x"])
    else:
        shapes = _declared_shapes(library, args, shape)
    if len(shapes) != len(s.outputs):
        raise failure(f"the model gives {counted(len(shapes), 'tensor')}, not {len(s.outputs)}")
    for port, sizes in zip(s.outputs, shapes, strict=True):
        s.set(port, sizes)


def _relate_input(s: Shapes, library: Library) -> None:
    dtype = s.dtypes["x"]
    if library.contract == "ids":
        if dtype not in ("int64", "int32"):
            fix = 'give the network input_dtype="int64"'
            s.fail("E_DTYPE", f"the model reads integer ids, not {dtype}", fix)
        s.axes("x", 2)
    elif dtype != s.dtypes[s.outputs[0]]:
        s.fail("E_DTYPE", f"the model reads {s.dtypes[s.outputs[0]]}, not {dtype}")
    if library.contract == "pixels":
        names = ("the number of channels", "the height", "the width")
        for axis, size, what in zip(s.axes("x", 4)[1:], library.image, names, strict=False):
            if size is not None:
                s.equal(axis, size, what)
                if s.peek(axis) not in (None, size):
                    raise BlockedError  # The solver reports that, and a trace would only fail too.


def _declared_shapes(library: Library, args: Args, shape: Sequence[Size]) -> list[list[Size]]:
    assert library.shape_fn is not None
    symbols = {str(size): size for size in shape if isinstance(size, Expr)}
    spelled = tuple(size if isinstance(size, int) else str(size) for size in shape)
    options = {name: getattr(args, name) for name in ("output", "layer", "readout", "layers")}
    with reported("the provider's shape_fn failed"):
        result = _call_with_what_it_takes(library.shape_fn, spelled, options)
        shapes = result if isinstance(result[0], tuple | list) else [result]
        # HNDL lets a number or None stand for a batch that varies.
        batches = symbols if isinstance(shape[0], Expr) else {}
        return [
            [
                batches.get(first, shape[0]) if batches or first is None else first,
                *(n if isinstance(n, int) else symbols[n] for n in rest),
            ]
            for first, *rest in shapes
        ]


def _call_with_what_it_takes(
    function: Callable[..., Any], shape: object, options: Mapping[str, Any]
) -> Any:
    """Pass the options that `function` names. A second parameter of another name gets `output`."""
    _, *parameters = inspect.signature(function).parameters.values()
    rest, leading = dict(options), [shape]
    if parameters and parameters[0].name not in options:
        second = parameters[0]
        if second.kind <= second.POSITIONAL_OR_KEYWORD and second.default is second.empty:
            leading.append(rest.pop("output"))
    if all(each.kind is not each.VAR_KEYWORD for each in parameters):
        rest = {each.name: rest[each.name] for each in parameters if each.name in rest}
    return function(*leading, **rest)


def _library(args: Args, source: Source, providers: Mapping[str, Provider]) -> Library:
    extra("torch", "torch")
    from shapewright.operators.pretrained._libraries import library_for

    with reported(f"cannot make sense of {args.source}"):
        return library_for(args, source, providers)


def _module(node: Any, registry: Registry) -> Any:
    args = Args(**node.arguments)
    source = locate(args, args.revision)
    if source.revision != args.revision:
        raise failure(f"{args.source} has changed since the plan was resolved", "resolve it again")
    library = _library(args, source, registry.providers)
    torch = extra("torch", "torch")
    is_weightless = torch.get_default_device().type == "meta"
    # A provider declares its shapes because its model cannot do without values.
    device = torch.device("cpu") if library.shape_fn else nullcontext()
    with reported(f"cannot load {args.source}"), device:
        module = library.wrapped(library.untrained() if is_weightless else library.loaded())
    overrides = node.overrides  # The mode depends on them. Single parameters are frozen later.
    module.requires_grad_(bool(overrides.trainable_default) or any(overrides.trainable.values()))
    return module.train()


pretrained = Operator(
    "pretrained",
    category="pretrained",
    shape="x:any -> out*",
    shape_text="The outputs follow from the input, by a trace without weights; not the reverse. "
    "Text models take integer `[B, T]`, and image models the `[B, C, H, W]` of their config.",
    summary="Runs a model from transformers, timm or your own code, with its trained weights.",
    doc=dedent("""\
        Only PyTorch can run it. For native code, start from a definition in the zoo and load the
        checkpoint into that. The state lies under `model.`. `source` is one of:

        - `hf://owner/repo`, perhaps with `@revision`; a folder with `config.json` and
          `.safetensors` files; or one such file, with `config`. A config with `model_type` needs
          the extra `transformers`, and one with `architecture` the extra `timm`. No code from the
          repository is run. Tensors that a transformers checkpoint lacks are named in a warning.
        - A `.pth` or `.pt` state dict, with its `sha256` and a `provider` that was registered by
          `registry.pretrained_provider(name, build)`. It must match the model exactly, and is
          read without unpickling code. `layer`, `layers` or `readout` picks the result.
          If the provider has a `shape_fn(shape)`, that gives the result's shape, and the model is
          never built on the meta device. It is also given whichever of `output`, `layer`,
          `layers` and `readout` it names.

        The parameters are frozen and the model stays in eval mode, unless `trainable` says
        otherwise. Gradients reach the input either way."""),
    args={
        "source": Arg(str, help="Where the checkpoint is."),
        "output": Arg(
            str,
            "features",
            help="`features`, `pooled`, `logits`, or in transformers `embeds` or a result's field.",
        ),
        "component": Arg(str, "", help="`vision` or `text`, for a model with two towers."),
        "config": Arg(str, "", help="The `config.json` of a lone `.safetensors` file."),
        "provider": Arg(str, "", help="The registered architecture of a state dict."),
        "sha256": Arg(str, "", help="The digest of a state dict's file."),
        "layer": Arg(str, "", help="The submodule whose output is the result."),
        "layers": Arg("strs", (), help="Submodules whose outputs are `out0`, `out1` and so on."),
        "readout": Arg(str, "", help="A registered `f(model, x)` that gives the result."),
        "revision": Arg(str, inferable=True, help="The hub's commit, or a digest of the files."),
    },
    positional=("source",),
    outputs_from="layers",
    relation=_relation,
    module=_module,
    trainable=False,
    examples=[
        Example(
            'pretrained("hf://sentence-transformers/all-MiniLM-L6-v2")\npool_tokens()\nlinear()',
            ("B", 16),
            ("B", 2),
            "A classifier on a frozen text encoder.",
            input_dtype="int64",
            network=True,
        )
    ],
)
