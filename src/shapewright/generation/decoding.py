"""The loop that feeds a language model its own tokens. Every back end shares it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import MAX_SIZE, Symbol
from shapewright.generation.sampling import Sampler
from shapewright.generation.stepping import refusal
from shapewright.generation.steps import Step, derive_step, length_symbol, position_limit
from shapewright.ir.arrays import NUMPY_DTYPES, Array, materialised
from shapewright.ir.nodes import DType, Op, post_order
from shapewright.module import Module, Port, Signature
from shapewright.module.signature import format_sizes
from shapewright.plan import Plan
from shapewright.tensor import DTYPES

DEFAULT_NEW_TOKENS = 32

Feed = Callable[[Mapping[str, Array]], Array]
"""Continues one batch of sequences with these inputs, and gives the last position's logits."""


class Options(TypedDict, total=False):
    """The keywords of `generate` and `stream`."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop_tokens: int | Iterable[int] | None
    inputs: Mapping[str, Any] | None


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
    length: Symbol
    max_positions: int
    step: Step
    table_rows: int | None

    @staticmethod
    def of(network: Plan | Module) -> LanguageModel:
        tokens, length = sequence_of(network)
        step = derive_step(network, length, last_only=True)
        ids = step.program.inputs[tokens]
        tables = [
            node.operands[0].shape[0]
            for node in post_order(step.program.roots)
            if node.op is Op.GATHER and node.operands[1] is ids
        ]
        rows = min((size for size in tables if isinstance(size, int)), default=None)
        limit = position_limit(network, length)
        return LanguageModel(network.signature, tokens, length, limit, step, rows)

    def stream(
        self,
        start: Callable[[], Feed],
        ids: Any,
        max_new_tokens: int,
        *,
        stop_tokens: int | Iterable[int] | None = None,
        inputs: Mapping[str, Any] | None = None,
        **sampling: Any,
    ) -> Iterator[Array]:
        """Each new token of every sequence, as `[B]`. Arguments are checked before `start` runs."""
        for name in sampling.keys() - Options.__annotations__.keys():
            fix = f"it has max_new_tokens, {listed(list(Options.__annotations__))}"
            raise ShapewrightError("E_ARGUMENT", f"generating has no option {name}", fix=fix)
        sampler, stops = Sampler(**sampling), _stop_tokens(stop_tokens)
        prompt = self._prompt(ids, {} if inputs is None else inputs)
        count = checked_number("max_new_tokens", max_new_tokens, int, least=0)
        check_room(prompt[self.tokens].shape[1], count, self.max_positions)
        self.signature.match({name: array.shape for name, array in prompt.items()})
        return self._decode(start, prompt, count, sampler, stops)

    def _decode(
        self,
        start: Callable[[], Feed],
        prompt: dict[str, Array],
        count: int,
        sampler: Sampler,
        stops: Array,
    ) -> Iterator[Array]:
        ids = prompt[self.tokens]
        if not (count and len(ids)):
            return
        feed = start()
        logits = self._prefill(feed, prompt)
        following = prompt | {name: np.ones((len(ids), 1), bool) for name in self._growing()}
        tokens, has_stopped = ids[:, -1], np.zeros(len(ids), bool)
        for left in reversed(range(count)):
            tokens = np.where(has_stopped, tokens, sampler(logits))
            has_stopped = (tokens[:, None] == stops).any(1)
            following[self.tokens] = tokens[:, None].astype(ids.dtype)
            yield tokens.copy()
            if not left or has_stopped.all():
                return
            self._check_ids(tokens)
            logits = feed(following)

    def _prefill(self, feed: Feed, prompt: dict[str, Array]) -> Array:
        """Fill the KV caches and states from the prompt, in chunks, and give the last logits."""
        size, growing = self.step.most_at_once, self._growing()
        for first in range(0, prompt[self.tokens].shape[1], size):
            chunk = {name: prompt[name][:, first : first + size] for name in growing}
            logits = feed(prompt | chunk)
        return logits

    def _growing(self) -> list[str]:
        return [
            name for name, port in self.signature.inputs.items() if self.length.expr in port.sizes
        ]

    def _prompt(self, ids: Any, others: Mapping[str, Any]) -> dict[str, Array]:
        """Every input of the network, in order. A padding mask is all True unless it is given."""
        ports, tokens = self.signature.inputs, _as_ids(ids)
        self._check_ids(tokens)
        given = {self.tokens: tokens.astype(NUMPY_DTYPES[ports[self.tokens].dtype])}
        for name in self._growing():
            if name == self.tokens:
                continue
            if ports[name] != Port(DType.BOOL, ports[self.tokens].sizes):
                message = f"generating cannot continue the input {name}, which is not a mask [B, T]"
                raise ShapewrightError("E_UNSUPPORTED", message)
            given[name] = np.ones(tokens.shape, bool)
        rest = [name for name in ports if name != self.tokens]
        if (
            not isinstance(others, Mapping)
            or ports.keys() - given - others.keys()
            or others.keys() - rest
        ):
            wanted = f"a dict of {listed(rest)}" if rest else "left out: the network has no others"
            raise ShapewrightError("E_BINDING", f"inputs must be {wanted}")
        given |= {name: np.asarray(materialised(x)) for name, x in others.items()}
        return {name: given[name] for name in ports}

    def _check_ids(self, ids: Array) -> None:
        if (
            self.table_rows is not None
            and (outside := ids[(ids < 0) | (ids >= self.table_rows)]).size
        ):
            raise ShapewrightError(
                "E_RUNTIME",
                f"the token id {outside[0]} is outside the table of {self.table_rows} tokens",
                fix=f"ids must lie in 0..{self.table_rows - 1}; use the checkpoint's own tokenizer",
            )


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


def collect(steps: Iterable[Array], batch: int) -> Array:
    """What `stream` yields, as `[B, n]`."""
    columns = list(steps)
    return np.stack(columns, 1) if columns else np.empty((batch, 0), np.int64)


def _described(port: Port) -> str:
    names = {dtype: name for name, dtype in DTYPES.items()}
    return f"{names.get(port.dtype, port.dtype.value)} {format_sizes(port.sizes)}"


def _as_ids(given: Any) -> Array:
    try:
        ids = np.asarray(materialised(given))
    except (RuntimeError, TypeError, ValueError):
        raise ShapewrightError(
            "E_RUNTIME",
            "the prompts must form an array [B, T] of token ids",
            fix="generate from prompts of different lengths one by one",
        ) from None
    if ids.ndim != 2 or ids.dtype.kind not in "iu" or not ids.shape[1]:
        raise ShapewrightError(
            "E_RUNTIME",
            "the prompts must be token ids [B, T], at least one each, "
            f"not {ids.dtype.name} of shape {list(ids.shape)}",
            fix="pass a lone prompt as [ids]" if ids.ndim == 1 else None,
        )
    return ids


def _stop_tokens(given: Any) -> Array:
    if hasattr(given, "tolist"):
        given = given.tolist()
    tokens = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    ids = [checked_number("each of stop_tokens", x, int, least=0, most=MAX_SIZE) for x in tokens]
    return np.array(ids, np.int64)
