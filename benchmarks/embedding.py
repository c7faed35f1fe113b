"""Sentences to vectors: the contestants, and what they read. Run as a module, it writes that."""

from __future__ import annotations

import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.cases import Case
from benchmarks.entries import Entry, Settings, onnx_session, remembering
from benchmarks.workloads import all_workloads

_BATCH_SIZES = (8, 32)
_LONGEST_TEXT = 256


def shapewright(case: Case, threads: int) -> Settings:
    import shapewright as sw

    def build() -> Entry:
        embedder = sw.Embedder(f"hf://{case.workload.checkpoint}", threads=threads)
        return remembering(partial(embedder, _texts(case)))

    yield "default", build


def onnxruntime(case: Case, threads: int) -> Settings:
    for size in _BATCH_SIZES:
        yield f"batches of {size}", partial(_sorted_batches, case, threads, size)


def _sorted_batches(case: Case, threads: int, size: int) -> Entry:
    """Sorted by their count of tokens, which pads less than sentence-transformers' letters do."""
    from tokenizers import Tokenizer

    session, texts = onnx_session(case.folder / "model.onnx", threads), _texts(case)
    tokenizer = Tokenizer.from_file(str(case.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_LONGEST_TEXT)

    def embed() -> np.ndarray:
        tokens = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        lengths, parts = np.array(list(map(len, tokens))), []
        order = np.argsort(-lengths)
        for start in range(0, len(order), size):
            numbers = order[start : start + size]
            real = np.arange(lengths[numbers[0]]) < lengths[numbers, None]
            ids = np.zeros(real.shape, np.int64)
            ids[real] = [token for number in numbers for token in tokens[number]]
            feeds = {"input_ids": ids, "attention_mask": real.astype(np.int64)}
            states = session.run(None, feeds | {"token_type_ids": np.zeros_like(ids)})[0]
            parts.append(np.einsum("btc,bt->bc", states, real.astype(np.float32)))
        sums = np.concatenate(parts)[np.argsort(order)]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return remembering(embed)


def _texts(case: Case) -> list[str]:
    return json.loads((case.folder / "texts.json").read_text("utf-8"))


def sentences(count: int) -> list[str]:
    """Runs of words from Python's own manual: 12 in the median, and a few of over 50."""
    words = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))
    generator = np.random.default_rng(0)
    lengths = np.ceil(generator.lognormal(np.log(12), 0.6, count)).astype(int)
    starts = generator.integers(len(words) - lengths)
    return [" ".join(words[n : n + length]) for n, length in zip(starts, lengths, strict=True)]


def prepare(case: Case) -> None:
    """The peer runs the published graph, as ONNX Runtime's own optimiser for BERT fuses it."""
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(hf_hub_download(*case.workload.hub), "bert", opt_level=0)
    fused.save_model_to_file(str(case.folder / "model.onnx"))
    shutil.copy(hf_hub_download(case.workload.checkpoint, "tokenizer.json"), case.folder)
    (case.folder / "texts.json").write_text(json.dumps(sentences(case.workload.batch)), "utf-8")
    (peer := _sorted_batches(case, 1, _BATCH_SIZES[-1])).call()
    np.save(case.folder / "expected.npy", peer.output())


if __name__ == "__main__":
    prepare(Case(all_workloads()[sys.argv[1]], Path(sys.argv[2])))
