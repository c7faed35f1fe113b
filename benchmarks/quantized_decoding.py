"""Tokens a second, accuracy and memory of SmolLM2 at 8 and 4 bits, beside llama.cpp.

The race is that of `benchmarks.decoding`. Accuracy is the KL divergence from float32.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import decoding, llama_cpp, report
from benchmarks.cases import CACHE
from benchmarks.decoding import OURS, Contestants, Decode, Runs
from benchmarks.measuring import MIB

SIZES = ("135M", "360M")
FLOAT = "bfloat16"
# llama.cpp's kind of file at each of our widths. We run its files too.
PEERS = {"int8": "Q8_0", "int4": "Q4_0", "Q8_0": "Q8_0", "Q4_0": "Q4_0", "Q4_K_M": "Q4_K_M"}
KL_TOKENS = 768


def checkpoint(size: str) -> str:
    return f"hf://HuggingFaceTB/SmolLM2-{size}-Instruct"


def our_file(size: str, form: str) -> str | Path:
    """Made once."""
    import shapewright as sw

    if form == FLOAT:
        return checkpoint(size)
    if form in PEERS.values():
        return llama_cpp.gguf_file(checkpoint(size), form)
    if not (path := CACHE / f"SmolLM2-{size}.{form}.safetensors").exists():
        sw.quantize(sw.load(checkpoint(size)), form).save(path)
    return path


def ours(size: str, form: str, threads: int, positions: int) -> Decode:
    import shapewright as sw

    return decoding.decode_with(sw.load(our_file(size, form), threads=threads))


def theirs(size: str, kind: str, flash_attention: bool, threads: int, positions: int) -> Decode:
    return llama_cpp.Decoder(our_file(size, kind), threads, positions, flash_attention)


def contestants(size: str, forms: list[str]) -> Contestants:
    return {f"{OURS} {form}": [partial(ours, size, form)] for form in (FLOAT, *forms)} | {
        f"llama.cpp {kind}": [partial(theirs, size, kind, flash) for flash in (False, True)]
        for kind in map(PEERS.get, forms)
    }


def divergence(exact: np.ndarray, close: np.ndarray) -> float:
    """The mean over the positions, given the logits of one sequence."""

    def at(position: int) -> float:
        p, q = (x[0, position].astype(np.float64) - x[0, position].max() for x in (exact, close))
        p, q = (x - np.log(np.exp(x).sum()) for x in (p, q))
        return np.exp(p) @ (p - q)

    return float(np.mean([at(position) for position in range(exact.shape[1])]))


def with_rounded_weights(model, kind: str):
    """The float model with the weights of such a file, whose embedding is Q8_0."""
    import gguf

    from shapewright.weights import widen

    def rounded(key: str, array: np.ndarray) -> np.ndarray:
        stored = gguf.GGMLQuantizationType["Q8_0" if "tokens" in key else kind]
        return gguf.dequantize(gguf.quantize(widen(array), stored), stored)

    table, held = model.module.state, model.stored_state
    owners = {key: held[key] for key in table if not table[key].tied_to}
    owners |= {key: rounded(key, array) for key, array in owners.items() if array.ndim == 2}
    state = {key: owners[entry.tied_to or key] for key, entry in table.items()}
    return type(model)(model.module, state, model.settings, model.varying)


def divergences(size: str, forms: list[str]) -> dict[str, float]:
    """By contestant. Those that do not depend on our quantised code are worked out once."""
    import shapewright as sw

    ids, model = decoding.prompt(KL_TOKENS, 0), sw.load(checkpoint(size))
    exact, path = model(ids), CACHE / f"SmolLM2-{size}.divergences.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    for kind in map(PEERS.get, forms):
        if (name := f"llama.cpp {kind}") not in known:
            known[name] = divergence(exact, llama_cpp.logits(our_file(size, kind), ids))
            if kind in ("Q8_0", "Q4_0"):
                known[kind] = divergence(exact, with_rounded_weights(model, kind)(ids))
            path.write_text(json.dumps(known))
    own = {f"{OURS} {x}": divergence(exact, sw.load(our_file(size, x))(ids)) for x in forms}
    return known | own


def figures(size: str, runs: Runs, agreed: Mapping[str, float], lost: Mapping[str, float]) -> str:
    rows = []
    for name, each in runs.items():
        speeds, form = decoding.best_speeds(each), name.split()[1]
        held = our_file(size, form)
        rows = rows or [["Tokens/s", *speeds, "KL", "Same tokens", "File MiB", "MiB in use"]]
        rows.append(
            [
                name,
                *(f"{speed:.0f}" for speed in speeds.values()),
                f"{lost[name]:#.3g}" if name in lost else "",
                f"{agreed[name]:.0%}",
                f"{decoding.checkpoint_bytes(held) / MIB:.0f}",
                f"{decoding.final_memory(each, 'resident') / MIB:.0f}",
            ]
        )
    return report.table(rows)


def ratios(runs: Runs, forms: list[str]) -> str:
    speeds = {name: decoding.best_speeds(each) for name, each in runs.items()}

    def pairs() -> Iterator[tuple[str, str]]:
        yield from ((form, f"llama.cpp {PEERS[form]}") for form in forms)
        yield from ((form, f"{OURS} {FLOAT}") for form in forms if form not in PEERS.values())

    rows = [["Our speed", *speeds[f"{OURS} {FLOAT}"]]]
    for form, other in pairs():
        cells = (f"{x / speeds[other][title]:.2f}" for title, x in speeds[f"{OURS} {form}"].items())
        rows.append([f"{form} over {other}", *cells])
    return report.table(rows)


def results(options: argparse.Namespace) -> str:
    size, forms = options.size, options.forms
    runs = decoding.race("benchmarks.quantized_decoding", contestants(size, forms), options)
    agreed = decoding.agreements(runs, checkpoint(size))
    decoding.require_agreement(agreed)
    lost = {} if options.no_kl else divergences(size, forms)
    alone = ", ".join(f"{kind} {lost[kind]:#.3g}" for kind in ("Q8_0", "Q4_0") if kind in lost)
    facts = f"The KL of the weights alone, with float32 arithmetic: {alone}. " if alone else ""
    facts += f"llama.cpp is that of {llama_cpp.build()}."
    return "\n\n".join([figures(size, runs, agreed, lost), ratios(runs, forms), facts])


def main() -> None:
    parser = decoding.parser(__doc__)
    parser.set_defaults(prompts=[32, 512], rounds=2)
    parser.add_argument("--size", choices=SIZES, default=SIZES[0])
    parser.add_argument("--forms", nargs="+", choices=PEERS, default=["int8", "int4", "Q4_K_M"])
    parser.add_argument("--no-kl", action="store_true", help="only speed and memory")
    options = parser.parse_args()
    if options.worker:
        decoding.serve(contestants(options.size, options.forms), options)
        return
    decoding.prepare([decoding.PEER])
    for form in {*options.forms, *map(PEERS.get, options.forms)}:
        our_file(options.size, form)
    if not options.prepare:
        report.publish(f"quantized decoding {options.size}", results(options), options.write)
    elif not options.no_kl:
        print(divergences(options.size, options.forms))


if __name__ == "__main__":
    main()
