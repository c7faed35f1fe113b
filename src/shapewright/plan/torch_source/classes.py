"""Arranges a trace's modules and state into classes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import dedent

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size
from shapewright.ir.nodes import DType, Node
from shapewright.plan.torch_source.context import DTYPE_MARKER
from shapewright.plan.torch_source.literals import TORCH_DTYPES, fresh_name, is_identifier, number
from shapewright.plan.torch_source.statements import function_body
from shapewright.tensor.init import Init
from shapewright.tensor.initialisation import POWER_ITERATIONS, spectral_partners
from shapewright.tensor.tracing import CALL, State, StockModule, Trace, TracedModule, join_path

FX_LEAF = "@torch.fx.wrap"

_IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn"

_RECOMPUTED = """def recomputed(module, *inputs):
    if not torch.is_grad_enabled():
        return module(*inputs)
    return torch.utils.checkpoint.checkpoint(module, *inputs, use_reentrant=False)"""

_SINGULAR_VECTORS = f"""@torch.no_grad()
def find_singular_vectors(weight, left, right, axis):
    matrix = weight.transpose(0, axis).flatten(1)
    right.normal_()
    for _ in range({POWER_ITERATIONS}):
        left.copy_(F.normalize(torch.mv(matrix, right), dim=0))
        right.copy_(F.normalize(torch.mv(matrix.t(), left), dim=0))"""

_KEEP_TIES = """def keeping_ties(module, change, *args, **kwargs):
    # PyTorch replaces each layer's tensors separately, which would part those that are tied.
    options = {'recurse': False, 'remove_duplicate': False}
    places = [
        (layer, name, tensor)
        for layer in module.modules()
        for named in (layer.named_parameters, layer.named_buffers)
        for name, tensor in named(**options)
    ]
    result = change(*args, **kwargs)
    now = [(old, getattr(layer, name)) for layer, name, old in places]
    replaced = {old: new for old, new in reversed(now) if new is not old}
    for layer, name, old in places:
        if old in replaced:
            setattr(layer, name, replaced[old])
    return result"""
_TIE_KEEPERS = {
    "_apply(self, *args, **kwargs)": "super()._apply, *args, **kwargs",
    "load_state_dict(self, state_dict, strict=True, assign=False)": (
        "super().load_state_dict, state_dict, strict, assign"
    ),
}


@dataclass(frozen=True, slots=True)
class RootOptions:
    """What the outermost class does besides its forward. Paths are those of the trace."""

    class_name: str = "Model"
    base: str = "nn.Module"
    output_names: Sequence[str] = ()
    """If there are several, the outputs are returned as a dict."""
    overrides: Mapping[str, Init] = field(default_factory=dict)
    ties: Mapping[str, str] = field(default_factory=dict)
    frozen: Sequence[str] = ()
    dtype: DType = DType.F32
    recomputed: Collection[str] = ()
    """Modules whose activations are recomputed in the backward pass."""
    supplied: Collection[str] = ()
    """Modules that come from the constructor's argument `supplied`, a function of the path."""


def module_source(trace: Trace, options: RootOptions) -> str:
    """A Python file with a class for each module of `trace`, which has one at the empty path."""
    source = _Source(trace, options)
    source.constructor("")
    imports = _IMPORTS + ("\nimport torch.utils.checkpoint" if options.recomputed else "")
    classes = [f"class {name}{body}" for (_, body), name in source.classes.items()]
    return "\n\n\n".join([imports, *source.helpers, *classes]) + "\n"


class _Source:
    """The tree of members, and the classes and helpers that were written for it so far."""

    def __init__(self, trace: Trace, options: RootOptions) -> None:
        self.options = options
        self.state = {each.path: each for each in trace.members if isinstance(each, State)}
        self.stock = {each.path: each for each in trace.members if isinstance(each, StockModule)}
        self.traced = {
            each.path: each
            for each in trace.members
            if isinstance(each, TracedModule) and not _is_just_a_layer(each)
        }
        self.children: dict[str, dict[str, None]] = defaultdict(dict)
        for member in trace.members:
            path = member.path
            while path:
                path, _, name = path.rpartition(".")
                self.children[path][name] = None
        self.lists = {path for path in list(self.children) if self._is_list(path)}
        self.helpers = {each.source.strip(): None for each in self.stock.values() if each.source}
        self.classes: dict[tuple[str, str], str] = {}
        self.sizes: dict[str, Sequence[Size]] = {}
        self._class_names = {options.class_name, options.base}

    def constructor(self, path: str) -> str:
        """The expression that makes the module at `path`."""
        if path in self.traced:
            wanted, body = self.traced[path].name, _Class(self, path).body()
            if (wanted, body) not in self.classes:
                name = self._class_name(wanted) if path else self.options.class_name
                self.classes[wanted, body] = name
            return f"{self.classes[wanted, body]}()"
        if path in self.options.supplied:
            return f"supplied({path!r})"
        if path in self.stock:
            return f"{self.stock[path].class_name}({self.stock[path].arguments})"
        return "nn.ModuleList()" if path in self.lists else "nn.Module()"

    def _class_name(self, wanted: str) -> str:
        stem = fresh_name("".join(word[:1].upper() + word[1:] for word in wanted.split("_")), ())
        name, count = stem, 1
        while name in self._class_names:
            count += 1
            name = f"{stem}_{count}"
        self._class_names.add(name)
        return name

    def _is_list(self, path: str) -> bool:
        names = list(self.children[path])
        is_plain = path not in self.traced and path not in self.stock
        return (
            is_plain
            and names == [str(index) for index in range(len(names))]
            and not any(join_path(path, name) in self.state for name in names)
        )


def _is_just_a_layer(module: TracedModule) -> bool:
    result = module.outputs[0]
    return (
        bool(module.path)
        and len(module.outputs) == 1
        and (result.attrs.get("name"), result.attrs.get("path")) == (CALL, module.path)
        and result.operands == tuple(module.inputs.values())
    )


class _Class:
    """Writes the class of one traced module."""

    def __init__(self, source: _Source, path: str) -> None:
        self._source = source
        self._path = path
        # Buffers are drawn after parameters, as by PyTorch's wrappers, so that a seed agrees.
        self._buffer_fills: list[str] = []

    def member(self, path: str) -> str:
        if self._path and not f"{path}.".startswith(f"{self._path}."):
            raise ShapewrightError(
                "E_REGISTRY", f"the submodule {self._path} uses {path}, which lies outside it"
            )
        if path == self._path:
            return "self"
        parent, _, name = path.rpartition(".")
        holder = self.member(parent)
        if parent in self._source.lists:
            return f"{holder}[{name}]"
        return f"{holder}.{name}" if is_identifier(name) else f"getattr({holder}, {name!r})"

    def callee(self, path: str) -> tuple[str, Sequence[Size]]:
        if path == self._path:
            return "super().forward({})", ()
        sizes = self._source.sizes.get(path, ())
        if path in self._source.options.recomputed:
            self._source.helpers[_RECOMPUTED] = None
            return f"recomputed({self.member(path)}, {{}})", sizes
        return f"{self.member(path)}({{}})", sizes

    def include(self, helper: str) -> None:
        self._source.helpers[f"{FX_LEAF}\n{dedent(helper).strip()}"] = None

    def body(self) -> str:
        """All of the class statement that follows its name."""
        options, stock = self._source.options, self._source.stock.get(self._path)
        base = stock.class_name if stock else "nn.Module" if self._path else options.base
        setup = list(self._members(self._path))
        setup += self._buffer_fills
        signature, forward = self._forward()
        if any(DTYPE_MARKER in line for line in forward):
            setup.append(
                f"self.register_buffer({DTYPE_MARKER!r}, torch.empty(0), persistent=False)"
            )
        if not self._path:
            setup += self._adjustments()
        methods = [_method(f"forward({signature})", forward)]
        if setup or stock:
            parameters = "self, supplied" if options.supplied and not self._path else "self"
            inherited = f"super().__init__({stock.arguments if stock else ''})"
            methods.insert(0, _method(f"__init__({parameters})", [inherited, *setup]))
        if options.ties and not self._path:
            self._source.helpers[_KEEP_TIES] = None
            for head, call in _TIE_KEEPERS.items():
                methods.append(_method(head, [f"return keeping_ties(self, {call})"]))
        return f"({base}):\n" + "\n\n".join(methods)

    def _forward(self) -> tuple[str, list[str]]:
        module = self._source.traced[self._path]
        inputs: dict[Node, str] = {}
        for name, node in module.inputs.items():
            inputs[node] = fresh_name(name, inputs.values())
        names = () if self._path else self._source.options.output_names
        ending = ", ".join(["{}"] * len(module.outputs))
        if len(names) > 1:
            keys = (re.sub(r"[{}$]", lambda c: f"\\x{ord(c[0]):x}", repr(name)) for name in names)
            ending = "{{" + ", ".join(f"{key}: {{}}" for key in keys) + "}}"
        body = function_body(self, inputs, module.outputs, f"return {ending}")
        if body.size_parameters and not self._path:
            size = next(iter(body.size_parameters))
            raise ShapewrightError("E_UNSUPPORTED", f"{size} can't be read off the inputs' shapes")
        self._source.sizes[self._path] = list(body.size_parameters)
        return ", ".join(["self", *inputs.values(), *body.size_parameters.values()]), body.lines

    def _members(self, parent: str) -> Iterator[str]:
        source = self._source
        for name in source.children.get(parent, ()):
            path = join_path(parent, name)
            if path in source.state:
                yield from self._state(source.state[path])
                continue
            stock = source.stock.get(parent)
            if stock and any(state.path.startswith(f"{path}.") for state in stock.provides):
                continue
            made = source.constructor(path)
            is_listed = parent in source.lists
            yield f"{self.member(parent)}.append({made})" if is_listed else self._assign(path, made)
            if path not in source.traced:
                yield from self._members(path)

    def _assign(self, path: str, value: str) -> str:
        parent, _, name = path.rpartition(".")
        if is_identifier(name):
            return f"{self.member(path)} = {value}"
        return f"setattr({self.member(parent)}, {name!r}, {value})"

    def _state(self, state: State) -> Iterator[str]:
        parent, _, name = state.path.rpartition(".")
        stock = self._source.stock.get(parent)
        if stock and state in stock.provides:
            return
        dtype = "" if state.dtype is DType.F32 else f", dtype={TORCH_DTYPES[state.dtype]}"
        empty = f"torch.empty({state.shape}{dtype})"
        if state.is_parameter:
            yield self._assign(state.path, f"nn.Parameter({empty})")
            yield from self._fill(state.path, state.init)
        else:
            yield f"{self.member(parent)}.register_buffer({name!r}, {empty})"
            self._buffer_fills += self._fill(state.path, state.init)

    def _fill(self, path: str, init: Init) -> list[str]:
        target = self.member(path)
        if init.kind == "computed":
            ending = f"{target}.copy_({{}})"
            return function_body(self, {}, [init["node"]], ending, as_data=False).lines
        if init.kind == "singular_vectors":
            self._source.helpers[_SINGULAR_VECTORS] = None
            weight, left = map(self.member, spectral_partners(path))
            return [f"find_singular_vectors({weight}, {left}, {target}, {init['axis']})"]
        function = {"truncated_normal": "trunc_normal"}.get(init.kind, init.kind)
        options = (
            ("" if key == "value" else f"{key}=") + number(value, DType.F32).strip("()")
            for key, value in init.options
        )
        return [f"nn.init.{function}_({target}, {', '.join(options)})"]

    def _adjustments(self) -> Iterator[str]:
        options = self._source.options
        for path, owner in options.ties.items():
            yield self._assign(path, self.member(owner))
        for path, init in options.overrides.items():
            yield from self._fill(path, init)
        for path in options.frozen:
            yield f"{self.member(path)}.requires_grad_(False)"
        if options.dtype is not DType.F32:
            yield f"self.to({TORCH_DTYPES[options.dtype]})"


def _method(signature: str, lines: Sequence[str]) -> str:
    return "\n".join([f"    def {signature}:", *(f"        {line}" for line in lines)])
