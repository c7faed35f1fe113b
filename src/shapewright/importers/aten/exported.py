"""A program of `torch.export` as one module with its weights."""

from __future__ import annotations

import copy
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export._trace import _ignore_backend_decomps
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import MAX_SIZE, Size
from shapewright.importers import segments
from shapewright.importers.aten.coverage import calls_in, cover, new_tracer
from shapewright.importers.aten.free_lengths import free_lengths
from shapewright.importers.aten.guards import require_guards
from shapewright.importers.aten.table import is_pick
from shapewright.importers.aten.tensors import constant, example, is_symbolic, numpy_dtype
from shapewright.importers.aten.translation import Translation, traced
from shapewright.importers.dtypes import port_dtype
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value, at_most, equal
from shapewright.importers.whole import WholeModule
from shapewright.ir.collector import collector_paused
from shapewright.ir.nodes import Node
from shapewright.ir.tensor import placeholder
from shapewright.weights.locations import Location, weight_files

_IN_EVAL_MODE = "if it is in training mode, call .eval() first"
_WITH_THE_BACK_END = 'torch.compile(module, backend="shapewright") can run it'


def exported(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    """PyTorch's errors say best why a module cannot be exported, so they are left as they are."""
    if isinstance(module, ExportedProgram):
        if args != () or kwargs or dynamic_shapes is not None:
            raise ShapewrightError("E_ARGUMENT", "an exported program has its example already")
        return module
    if not isinstance(module, torch.nn.Module):
        message = (
            f"from_torch takes an nn.Module or an ExportedProgram, not {type(module).__name__}"
        )
        raise ShapewrightError("E_ARGUMENT", message)
    if not isinstance(args, tuple):
        message = f"args must be a tuple of example inputs, not a {type(args).__name__}"
        raise ShapewrightError("E_ARGUMENT", message, fix="write from_torch(module, (x,))")
    if not isinstance(kwargs, Mapping | None):
        message = f"kwargs must map names to example inputs, not be a {type(kwargs).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    kwargs = dict(kwargs or {})
    if isinstance(dynamic_shapes, torch.export.ShapesCollection):  # It knows tensors by identity.
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    args, kwargs = _with_distinct_tensors((args, kwargs))
    with free_lengths():
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


def _with_distinct_tensors(examples: Any) -> Any:
    """If one tensor is the example of several inputs, PyTorch's graph reads only one of them."""
    leaves, spec = pytree.tree_flatten(examples)
    first: dict[int, int] = {}
    repeats = {
        number
        for number, x in enumerate(leaves)
        if isinstance(x, torch.Tensor) and first.setdefault(id(x), number) != number
    }
    distinct = (copy.copy(x) if number in repeats else x for number, x in enumerate(leaves))
    return pytree.tree_unflatten(distinct, spec) if repeats else examples


def read_program(location: Location) -> ExportedProgram:
    path = weight_files(location)[0]
    try:
        with path.open("rb") as file:
            zipfile.ZipFile(file)  # PyTorch would log a traceback first.
            file.seek(0)
            return torch.export.load(file)
    except MemoryError:
        raise
    except Exception as error:  # A damaged archive raises errors of every kind.
        message = f"cannot read {location} as an exported program: {error}"
        raise ShapewrightError("E_FILE", message, fix="write it with torch.export.save") from error


def translated(program: ExportedProgram) -> WholeModule:
    with warnings.catch_warnings(), free_lengths():
        warnings.simplefilter("ignore", FutureWarning)  # Of PyTorch's own calls.
        program = program.run_decompositions({})  # It leaves no operator that writes in place.
    _require_pure(program)
    # PyTorch's choice of a kernel would add guards.
    with _ignore_backend_decomps(), free_lengths():
        lacking = cover(program.graph_module)
    if lacking:
        counts = Counter(why for n, why in lacking.items() if not is_pick(n))
        lines = [why if count == 1 else f"{why}, {count} times" for why, count in counts.items()]
        message = "\n  ".join(["the module has what native code lacks:", *lines])
        raise ShapewrightError("E_UNSUPPORTED", message, fix=_WITH_THE_BACK_END)
    trace, translation = new_tracer(), Translation()
    with trace.active(), collector_paused():
        inputs = dict(_take_inputs(program, translation))
        translation.translate(calls_in(program.graph))
        mode = detect_fake_mode(list(map(traced, program.graph.find_nodes(op="placeholder"))))
        if mode and mode.shape_env:
            trace.sizes.asker = "the exported program"
            require_guards(mode.shape_env, translation.sizes)
        outputs = dict(_outputs(program, translation))
        if trace.draws:
            raise _refusal("draws random numbers", _IN_EVAL_MODE)
        if not (inputs and outputs):
            raise _refusal("takes no tensor, or gives none", _WITH_THE_BACK_END)
        module, _ = segments.cut(inputs, outputs, trace.sizes, {}, trace.weights)
    sizes = {name: trace.sizes.examples[name] for name in module.signature.symbols}
    return WholeModule(module, {key: trace.weights[key] for key in module.state}, sizes)


def _refusal(what: str, fix: str) -> ShapewrightError:
    return ShapewrightError("E_UNSUPPORTED", f"the module {what}, which a Model cannot", fix=fix)


def _require_pure(program: ExportedProgram) -> None:
    specs = program.graph_signature.output_specs
    if changed := [each.target or "state" for each in specs if each.kind != OutputKind.USER_OUTPUT]:
        names = [*changed[:3], "more"] if len(changed) > 4 else changed
        is_input = any(each.kind == OutputKind.USER_INPUT_MUTATION for each in specs)
        fix = "change a copy of the input, made with .clone()" if is_input else _IN_EVAL_MODE
        raise _refusal(f"changes {listed(names)} in place", fix)


def _take_inputs(program: ExportedProgram, translation: Translation) -> Iterator[tuple[str, Node]]:
    state: Mapping[Any, Any] = {**program.state_dict, **program.constants}
    by_memory: dict[object, Value] = {}  # Tied parameters are one weight.
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        x = traced(node)
        if spec.kind is not InputKind.USER_INPUT and node.users:
            x = state[spec.target]
            place = x.data_ptr(), x.dtype, x.shape, x.stride()
            by_memory[place] = by_memory.get(place) or constant(x, spec.target)
            translation.known[node] = by_memory[place]
        elif isinstance(x, torch.SymInt) or (
            isinstance(x, torch.Tensor) and 0 in map(example, x.shape)
        ):
            if spec.kind is InputKind.USER_INPUT:
                message = f"the input {node.name} is empty, or an integer that varies"
                raise ShapewrightError("E_UNSUPPORTED", message, fix=_WITH_THE_BACK_END)
        elif isinstance(x, torch.Tensor) and spec.kind is InputKind.USER_INPUT:
            names = (f"{node.name}_{axis}" for axis in range(x.ndim))
            shape = [_axis(*pair, translation) for pair in zip(x.shape, names, strict=True)]
            dtype = numpy_dtype(x.dtype)
            port = placeholder(node.name, shape, port_dtype(dtype))
            translation.known[node] = Value(port, dtype)
            yield node.name, port.node
    for expression, values in program.range_constraints.items():
        if (size := translation.sizes.get(expression)) is not None:
            # PyTorch states 2 for an axis that has no least size.
            at_most(int(values.lower) if values.lower > 2 else 1, size)
            at_most(size, int(min(values.upper, MAX_SIZE)))


def _axis(size: int | torch.SymInt, name: str, translation: Translation) -> Size:
    """An axis that varies is `scale * root + offset`, and several may have one root."""
    if not is_symbolic(size):
        return example(size)
    expression, known = size.node.expr, translation.sizes
    if expression not in known:
        own = known[expression] = tracer().sizes.new(name, example(size))
        offset, multiple = expression.as_coeff_Add()
        scale, root = multiple.as_coeff_Mul()
        root_size = known.setdefault(root, (own - int(offset)) // int(scale))
        equal(own, root_size * int(scale) + int(offset))
    return tracer().sizes.simplified(known[expression])


def _outputs(program: ExportedProgram, translation: Translation) -> Iterator[tuple[str, Node]]:
    """Each tensor is named by its keys and positions in what the module returns."""
    results: Any = program.graph.output_node().args[0]
    for name, result in zip(_leaf_names(program.call_spec.out_spec, ""), results, strict=True):
        if not (isinstance(result, fx.Node) and isinstance(traced(result), torch.Tensor)):
            continue
        name = name or "output"
        if (value := translation[result]).is_empty:
            raise _refusal(f"gives an empty tensor as {name}", _WITH_THE_BACK_END)
        yield name, value.at_port().node


def _leaf_names(spec: pytree.TreeSpec, path: str) -> Iterator[str]:
    if spec.is_leaf():
        yield path
        return
    keys: Any = getattr(spec.context, "_fields", spec.context)
    is_named = isinstance(keys, list | tuple) and [str] * spec.num_children == list(map(type, keys))
    for number in range(spec.num_children):
        key = keys[number] if is_named else number
        stem = path or ("" if is_named else "output")
        yield from _leaf_names(spec.child(number), f"{stem}.{key}" if stem else str(key))
