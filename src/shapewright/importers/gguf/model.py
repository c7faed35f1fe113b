"""A GGUF file as a `Model`: the zoo's definition, with each weight at the width that it has."""

from __future__ import annotations

import functools
import re
from typing import Any, TypeVar

import numpy as np

from shapewright.diagnostics import listed
from shapewright.importers.families.table import resolve_checkpoint
from shapewright.importers.gguf.blocks import BLOCK_TYPES, Blocks
from shapewright.importers.whole import WholeModule
from shapewright.ir.arrays import Array
from shapewright.ir.tensor import Tensor
from shapewright.native.networks import native_module
from shapewright.plan.state import state_key
from shapewright.quantization import with_quantized_weights
from shapewright.weights.files import STORED_DTYPES, file_bytes
from shapewright.weights.gguf.config import ROPE_DIVISORS, network
from shapewright.weights.gguf.header import Header, read_header
from shapewright.weights.locations import Location
from shapewright.weights.matching import match
from shapewright.weights.modules import as_computed

Rows = TypeVar("Rows", Array, Tensor)

_FLOATS = {name: STORED_DTYPES[name] for name in ("F32", "F16", "BF16")}
_NODES = {"token_embd": "tokens", "output_norm": "norm", "output": "head"}
_IN_A_BLOCK = {
    "attn_norm": "norm1",
    **{f"attn_{x}": f"attn.{x}_proj" for x in "qkv"},
    **{f"attn_{x}_norm": f"attn.{x}_norm" for x in "qk"},
    "attn_output": "attn.o_proj",
    "ffn_norm": "norm2",
    **{f"ffn_{x}": f"ffn.{x}" for x in ("gate", "up", "down")},
}


def read_gguf(location: Location, **options: Any) -> WholeModule:
    """The options are those of `resolve_checkpoint`."""
    header = read_header(location)
    config = network(header)
    _check_types(header)
    plan = resolve_checkpoint(location, **options)
    tensors = {_key(name): each for name, each in header.tensors.items() if name != ROPE_DIVISORS}
    shapes = {key: np.broadcast_to(np.float32(0), each.shape) for key, each in tensors.items()}
    match(plan.state, shapes, [], str(header.path))

    files = {path: file_bytes(path) for path in {each.path for each in tensors.values()}}
    state, blocks = {}, {}
    for key, each in tensors.items():
        rows, reorder = each.rows(files[each.path]), None
        if config["model_type"] == "llama" and re.search(r"\.[qk]_proj\.", key):
            reorder = functools.partial(_in_halves, head=config["head_dim"])
        if each.type in BLOCK_TYPES:
            blocks[key] = Blocks(BLOCK_TYPES[each.type], rows, reorder)
        else:
            array = rows.view(_FLOATS[each.type])
            state[key] = np.require(reorder(array) if reorder else array, requirements=["C", "A"])
    module = native_module(plan, "load")
    state = as_computed(module.state, state)
    if blocks:
        return WholeModule(*with_quantized_weights(module, state, blocks))
    return WholeModule(module, {key: state[x.tied_to or key] for key, x in module.state.items()})


def _check_types(header: Header) -> None:
    known = [*_FLOATS, *BLOCK_TYPES]
    others = {each.type: name for name, each in header.tensors.items() if each.type not in known}
    if others:
        raise header.unsupported(
            f"has tensors of {listed(sorted(others))}, such as {next(iter(others.values())):.100}",
            f"the types that load are {listed(known)}: take a Q4_K_M, Q6_K or Q8_0 file",
        )


def _key(name: str) -> str:
    """The state key of a tensor. A name that has none stays, to be reported."""
    layer, _, part = name.rpartition(".")
    if (found := re.fullmatch(r"blk\.(\d+)\.(\w+)", layer)) and found[2] in _IN_A_BLOCK:
        return state_key(f"block{found[1]}", f"{_IN_A_BLOCK[found[2]]}.{part}")
    return state_key(_NODES[layer], part) if layer in _NODES else name


def _in_halves(rows: Rows, head: int) -> Rows:
    """llama.cpp rotates adjacent features of a head, where we pair one half with the other."""
    pairs = rows.reshape(-1, head // 2, 2, *rows.shape[1:])
    parted = pairs.transpose(1, 2) if isinstance(pairs, Tensor) else pairs.swapaxes(1, 2)
    return parted.reshape(*rows.shape)
