"""llama.cpp as a peer, through the C interface of llama-cpp-python, on a Llama checkpoint."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.cases import CACHE


class Decoder:
    """Greedy decoding in a bare loop, with llama.cpp's defaults for all that is not given."""

    def __init__(self, path: Path, threads: int, positions: int, flash_attention: bool) -> None:
        self._llama = llama = _library()
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        settings = llama.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = threads
        settings.n_ctx = settings.n_batch = positions
        settings.flash_attn_type = (
            llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
            if flash_attention
            else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self._context = llama.llama_init_from_model(model, settings)

    def __call__(
        self, ids: np.ndarray, count: int, continues: bool = False
    ) -> Iterator[tuple[int, float]]:
        llama, context, tokens = self._llama, self._context, ids[0].tolist()
        if not continues:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
        for _ in range(count):
            held = (llama.llama_token * len(tokens))(*tokens)
            if status := llama.llama_decode(context, llama.llama_batch_get_one(held, len(held))):
                raise RuntimeError(f"llama_decode gave {status}")
            logits = llama.llama_get_logits_ith(context, -1)
            tokens = [int(np.ctypeslib.as_array(logits, [self._vocabulary]).argmax())]
            yield tokens[0], time.perf_counter()


def logits(path: Path, ids: np.ndarray) -> np.ndarray:
    """Those of every position of one sequence."""
    count = ids.shape[1]
    model = _library().Llama(
        str(path), n_ctx=count, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    model.eval(ids[0].tolist())
    return np.array(model.scores[None, :count])


def tokens(path: Path, texts: list[str]) -> list[list[int]]:
    model = _library().Llama(str(path), vocab_only=True, verbose=False)
    return [model.tokenize(text.encode(), special=True) for text in texts]


def build() -> str:
    """Its version, and the instructions that it was built to use."""
    llama = _library()
    facts = llama.llama_print_system_info().decode().partition(":")[2].split("|")
    features = (fact.split()[0] for fact in facts if fact.strip().endswith("= 1"))
    return f"llama-cpp-python {llama.__version__}, built with {' '.join(features)}"


def gguf_file(checkpoint: str, kind: str) -> Path:
    """Made once. The smaller kinds come from f16, by llama.cpp's own quantiser."""
    path = CACHE / f"{checkpoint.rpartition('/')[2]}.{kind}.gguf"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "f16":
            from benchmarks.gguf_files import convert

            convert(checkpoint, partial)
        else:
            quantise(gguf_file(checkpoint, "f16"), kind, partial)
        partial.replace(path)
    return path


def _library():
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def quantise(source: Path, kind: str, path: Path) -> None:
    llama = _library()
    settings = llama.llama_model_quantize_default_params()
    settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)):
        raise SystemExit(f"llama.cpp could not quantise {source} to {kind}")
