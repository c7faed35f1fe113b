"""What generating must know of a network: its inputs, its limits and its step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Symbol, ceil_div
from shapewright.generation.prompts import as_array
from shapewright.generation.stepping import refusal
from shapewright.generation.steps import Step, derive_step, length_symbol, position_limit
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import DType, Op, post_order
from shapewright.module import Module, Port, Signature
from shapewright.module.signature import format_sizes
from shapewright.plan import Plan
from shapewright.tensor import DTYPES

# Tokenizers give this with padded prompts. A network needs no such input to have its padding cut.
_PADDING_MASK = "attention_mask"

AsInput = Callable[[Any, DType, str], Array]
"""A back end's way to convert or refuse what is given for the input of this dtype and name."""


def sequence_of(network: Plan | Module) -> tuple[str, Symbol]:
    """The input of token ids and the symbol for its length, or else a refusal."""
    signature = network.signature
    tokens = signature.token_input
    if tokens is None:
        inputs = listed(map(_described, signature.inputs.values()))
        outputs = listed(format_sizes(port.sizes) for port in signature.outputs.values())
        raise ShapewrightError(
            "E_UNSUPPORTED",
            "generating needs a network from token ids [B, T] to logits [B, T, V], not from "
            f"{inputs} to {outputs}",
        )
    length, size = length_symbol(network), signature.inputs[tokens].sizes[1]
    if length is None or size != length.expr:
        error = refusal(f"the length of {tokens} is fixed at {size}")
        raise error.replace(fix='make it a symbol, as in input_shape=("B", "T")')
    return tokens, length


@dataclass(frozen=True)
class LanguageModel:
    """A network that maps token ids to logits, with its step."""

    signature: Signature
    tokens: str
    masks: tuple[str, ...]
    """The other inputs that grow with the ids."""
    length: Symbol
    max_positions: int
    step: Step
    table_rows: int | None

    @staticmethod
    def of(network: Plan | Module, page: int = 0) -> LanguageModel:
        """With a `page`, the step is that of native code, for masks that hide nothing."""
        tokens, length = sequence_of(network)
        masks = _masks_of(network.signature, tokens, length)
        step = derive_step(network, length, last_only=True, page=page, ones=masks if page else ())
        ids = step.program.inputs[tokens]
        tables = [
            node.operands[0].shape[0]
            for node in post_order(step.program.roots)
            if node.op is Op.GATHER and node.operands[1] is ids
        ]
        rows = min((size for size in tables if isinstance(size, int)), default=None)
        limit = position_limit(network, length)
        return LanguageModel(network.signature, tokens, masks, length, limit, step, rows)

    @cached_property
    def mask_names(self) -> frozenset[str]:
        """What users may call a mask of the prompts."""
        has_own = self.masks or _PADDING_MASK in self.signature.inputs
        return frozenset(self.masks if has_own else [_PADDING_MASK])

    @cached_property
    def fixed(self) -> tuple[str, ...]:
        """The inputs that stay the same at every step."""
        return tuple(x for x in self.signature.inputs if x not in (self.tokens, *self.masks))

    def checked_inputs(self, given: Any, as_input: AsInput | None) -> dict[str, Array]:
        """Copies of some of the other inputs."""
        if given is None:
            return {}
        if not isinstance(given, Mapping) or given.keys() - {*self.fixed, *self.mask_names}:
            raise self._wrong_inputs()
        return {
            name: as_input(x, self.signature.inputs[name].dtype, name).copy()
            if as_input and name in self.fixed
            else as_array(x, f"the input {name}").copy()
            for name, x in given.items()
            if x is not None
        }

    def batch_size(self, inputs: Mapping[str, Array]) -> int | None:
        """How many sequences these inputs are for, if they tell."""
        return next(
            (len(x) for name, x in inputs.items() if self._is_batched(name) and x.ndim), None
        )

    def completed(self, inputs: Mapping[str, Array], batch: int, length: int) -> dict[str, Array]:
        """All the fixed inputs, which must fit prompts of this shape."""
        signature, shapes = self.signature, {name: x.shape for name, x in inputs.items()}
        shapes |= dict.fromkeys((self.tokens, *self.masks), (batch, length))
        absent = [name for name in self.fixed if name not in inputs]
        if any(name not in signature.defaults for name in absent):
            raise self._wrong_inputs()
        filled = {}
        for name in absent:
            shape, dtype = signature.default_shape(name, shapes), signature.inputs[name].dtype
            filled[name] = np.full(shape, signature.defaults[name], NUMPY_DTYPES[dtype])
        signature.match(shapes | {name: x.shape for name, x in filled.items()})
        return {**inputs, **filled}

    def rows_of(self, inputs: Mapping[str, Array], rows: Sequence[int]) -> dict[str, Array]:
        """The fixed inputs of some of the sequences."""
        return {name: x[rows] if self._is_batched(name) else x for name, x in inputs.items()}

    def chunks(self, inputs: Mapping[str, Array]) -> Iterator[Mapping[str, Array]]:
        """The inputs that grow, in parts of about one size that each suit one call."""
        length = inputs[self.tokens].shape[1]
        size = ceil_div(length, ceil_div(length, self.step.most_at_once))
        for first in range(0, length, size):
            yield {name: x[:, first : first + size] for name, x in inputs.items()}

    def check_ids(self, rows: Sequence[Sequence[int]]) -> None:
        count = self.table_rows
        for token in (end(ids) for ids in rows if ids and count for end in (min, max)):
            if count and not 0 <= token < count:
                raise ShapewrightError(
                    "E_RUNTIME",
                    f"the token id {token} is outside the table of {count} tokens",
                    fix=f"ids must lie in 0..{count - 1}; use the checkpoint's own tokenizer",
                )

    def _is_batched(self, name: str) -> bool:
        ports = self.signature.inputs
        return ports[name].sizes[:1] == ports[self.tokens].sizes[:1]

    def _wrong_inputs(self) -> ShapewrightError:
        rest = [name for name in self.signature.inputs if name != self.tokens]
        wanted = f"a dict of {listed(rest)}" if rest else "left out: the network has no others"
        return ShapewrightError("E_BINDING", f"inputs must be {wanted}")


def check_room(given: int, count: int, limit: int) -> None:
    """Refuse unless a prompt and `count` new tokens fit. The last is never fed, so it is free."""
    if given > limit:
        message = f"the prompt has {given} tokens, but the network takes at most {limit} positions"
        raise ShapewrightError("E_RUNTIME", message, fix="shorten the prompt")
    if given + count - 1 > limit:
        raise ShapewrightError(
            "E_RUNTIME",
            f"a prompt of {given} tokens and {count} new ones pass the limit of {limit} positions",
            fix=f"ask for at most {limit - given + 1} new tokens, or shorten the prompt",
        )


def _masks_of(signature: Signature, tokens: str, length: Symbol) -> tuple[str, ...]:
    ports = signature.inputs
    names = [name for name in ports if name != tokens and length.expr in ports[name].sizes]
    for name in names:
        dtype, sizes = ports[name]
        is_mask = dtype is DType.BOOL or (dtype.is_integer and "mask" in name)
        if not is_mask or sizes != ports[tokens].sizes:
            message = f"generating cannot continue the input {name}, which is not a mask [B, T]"
            raise ShapewrightError("E_UNSUPPORTED", message)
    return tuple(names)


def _described(port: Port) -> str:
    names = {dtype: name for name, dtype in DTYPES.items()}
    return f"{names.get(port.dtype, port.dtype.value)} {format_sizes(port.sizes)}"
