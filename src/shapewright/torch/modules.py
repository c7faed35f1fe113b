"""What every network's module offers besides its generated `__init__` and `forward`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Any, ClassVar, Self, Unpack

import torch
from torch import nn

from shapewright.generation import DEFAULT_NEW_TOKENS, Options
from shapewright.plan import Plan
from shapewright.torch.cache import continue_sequence
from shapewright.torch.exporting import exportable
from shapewright.torch.generating import generate, stream
from shapewright.torch.inputs import check_inputs, order_inputs
from shapewright.torch.layers import layer_settings, note_failed_node, remember_origins
from shapewright.torch.outputs import OneOutput
from shapewright.torch.policies import undecayed_keys
from shapewright.torch.steps import structure_of


class GraphModule(nn.Module):
    """A plan's module. `nodes` holds a child for each node, named `n_<id>`.

    Inputs go by position or by name. One output comes back as a tensor and several as a dict; a
    call with keywords always gives a dict.
    """

    __jit_unused_properties__: ClassVar[list[str]] = ["build_receipt"]
    _keywords_give_dict: ClassVar[bool] = True

    nodes: nn.ModuleDict
    plan: Plan

    def adopt(self, plan: Plan, receipt: Mapping[str, Any], recomputed: Iterable[str]) -> None:
        """Record what this module was built from."""
        self.plan = plan
        self.checkpoint_nodes = frozenset(recomputed)
        self._receipt = dict(receipt)
        self._input_names = tuple(plan.inputs)
        self._output_names = tuple(plan.outputs)
        self._compute_dtype: torch.dtype = getattr(torch, plan.dtype)
        self._last_checked: list[Any] | None = None
        self._built_structure = structure_of(self)
        self._built_settings = layer_settings(plan, self.nodes)
        remember_origins(self.plan, self.nodes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        remember_origins(self.plan, self.nodes)

    @property
    def build_receipt(self) -> Mapping[str, Any]:
        """The PyTorch version, device, dtype, seed and state size of the build."""
        return MappingProxyType(self._receipt)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        # Checks live here, so that `forward` is the bare network for tracers to follow.
        cache = None if "cache" in self._input_names else named.pop("cache", None)
        if named or len(inputs) != len(self._input_names):
            inputs = order_inputs(self._input_names, inputs, named)
        if cache is None:
            result = self._checked_call(*inputs)
        else:
            result = continue_sequence(self, cache, inputs)
        if named and self._keywords_give_dict and len(self._output_names) == 1:
            outputs = {self._output_names[0]: result}
            return outputs if _is_traced() else OneOutput(outputs)
        return result

    def generate(
        self, ids: Any, max_new_tokens: int = DEFAULT_NEW_TOKENS, **options: Unpack[Options]
    ) -> torch.Tensor:
        """Continue the prompts `ids` `[B, T]`, and give the new ids `[B, n]`, as `Model` does."""
        return generate(self, ids, max_new_tokens, options)

    def stream(
        self, ids: Any, max_new_tokens: int = DEFAULT_NEW_TOKENS, **options: Unpack[Options]
    ) -> Iterator[torch.Tensor]:
        """As `generate`, but yield each step's ids `[B]` as soon as they are known."""
        return stream(self, ids, max_new_tokens, options)

    def _checked_call(self, *inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return super().__call__(*inputs)
        if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            with exportable():
                return super().__call__(*inputs)
        signature = [
            (x.shape, x.dtype, x.device) if type(x) is torch.Tensor else None for x in inputs
        ]
        if signature != self._last_checked:
            lasts = check_inputs(self, self.plan, self._compute_dtype, inputs)
            self._last_checked = signature if lasts else None
        try:
            return super().__call__(*inputs)
        except Exception as error:
            note_failed_node(self.plan, self.nodes, error)
            raise

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        if "plan" in vars(self):  # The constructor converts the module before it has one.
            self._compute_dtype = fn(torch.empty(0, dtype=self._compute_dtype)).dtype
            self._last_checked = None
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def __repr__(self) -> str:
        return str(self.plan)

    def __getitem__(self, key: str | int | slice) -> nn.Module:
        """A node's module by id or variable; in a chain, also by position or slice."""
        if isinstance(key, str):
            return self.nodes[f"n_{self.plan[key].id}"]
        if isinstance(key, slice):
            return nn.Sequential(OrderedDict(self._chain()[key]))
        return self._chain()[key][1]

    def __setitem__(self, key: str | int, module: nn.Module) -> None:
        """Replace a node's module."""
        name = f"n_{self.plan[key].id}" if isinstance(key, str) else self._chain()[key][0]
        self.nodes[name] = module

    def __contains__(self, name: object) -> bool:
        return name in self.plan if isinstance(name, str) else name in self.nodes.values()

    def __iter__(self) -> Iterator[nn.Module]:
        return (module for _, module in self._chain())

    def __len__(self) -> int:
        return len(self._chain())

    def __bool__(self) -> bool:
        return True

    def _chain(self) -> list[tuple[str, nn.Module]]:
        if not self.plan.is_chain:
            raise TypeError("this network branches, so its nodes have names but no positions")
        return list(self.nodes.items())

    def changed_nodes(self) -> list[str]:
        """The ids of the nodes whose layers no longer have the plan's classes and options."""
        now = layer_settings(self.plan, self.nodes)
        built = vars(self).get("_built_settings", now)  # An older pickle lacks them.
        return [name for name, settings in built.items() if now.get(name) != settings]

    def param_groups(self, weight_decay: float = 0.01) -> list[dict[str, Any]]:
        """Optimiser groups: the matrices to decay, then the gains, biases and embeddings."""
        keys = undecayed_keys(self.plan)
        exempt: set[torch.Tensor] = {
            parameter
            for key, parameter in self.named_parameters(remove_duplicate=False)
            if parameter.dim() < 2 or key in keys
        }
        exempt |= {each.weight for each in self.modules() if isinstance(each, nn.Embedding)}
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trainable if p not in exempt], "weight_decay": weight_decay},
            {"params": [p for p in trainable if p in exempt], "weight_decay": 0.0},
        ]
        return [group for group in groups if group["params"]]

    def allow_state_mutation(self) -> AbstractContextManager[Self]:
        """For programs written for HNDL. State may be added or removed at any time."""
        return nullcontext(self)

    def rebind_state(self) -> None:
        """For programs written for HNDL. Each call reads the state afresh."""


class Network(GraphModule):
    """The module that `network` gives. One output is a tensor however the inputs are passed."""

    _keywords_give_dict = False


def _is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
