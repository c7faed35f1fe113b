"""Races the `torch.compile` back end against eager PyTorch and Inductor, on real models."""

from __future__ import annotations

import argparse
import gc
import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.cases import CACHE
from benchmarks.contestants import OURS
from benchmarks.measuring import BURST_SECONDS, burst
from benchmarks.preparation import calibrate
from benchmarks.processes import Process, Reply, replier
from benchmarks.training import CHECKED_STEPS

EAGER, INDUCTOR = "eager", "inductor"
MODES = {"infer": "Inference", "train": "Training"}
TOLERANCE = 1e-3
LR = 1e-5
CHECKED_ELEMENTS = 4096


class Network(NamedTuple):
    """A class of transformers, at the sizes of a published model. `batch` is for training."""

    kind: str
    config: Mapping[str, Any]
    batch: int
    tokens: int = 0


def _encoder(width: int, layers: int, heads: int) -> dict[str, int]:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return sizes | {"num_hidden_layers": layers, "num_attention_heads": heads}


_RESNET = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
_IMAGENET = {"num_labels": 1000}
NETWORKS = {
    "minilm": Network("BertForSequenceClassification", _encoder(384, 6, 12), 8, 128),
    "distilgpt2": Network("GPT2LMHeadModel", {"n_layer": 6, "use_cache": False}, 2, 128),
    "t5-small": Network(
        "T5ForConditionalGeneration", {"decoder_start_token_id": 0, "use_cache": False}, 4, 64
    ),
    "vit-tiny": Network("ViTForImageClassification", _encoder(192, 12, 3) | _IMAGENET, 4),
    "resnet18": Network("ResNetForImageClassification", _RESNET | _IMAGENET, 4),
    "mobilenet-v2": Network("MobileNetV2ForImageClassification", _IMAGENET, 4),
}


def built(network: Network, mode: str) -> tuple[Any, dict[str, Any]]:
    """The seeded module and its inputs. Without dropout, all contestants have the same losses."""
    import torch
    import transformers

    torch.manual_seed(0)
    kind, batch = getattr(transformers, network.kind), network.batch if mode == "train" else 1
    config = kind.config_class(**network.config)
    config.update({name: 0.0 for name in config.to_dict() if "drop" in name})
    module, labels = kind(config), torch.randint(2, (batch,))
    module.loss_type = module.loss_type or "ForCausalLM"  # Or GPT-2 logs, which breaks the graph.
    if not network.tokens:
        with torch.no_grad():
            calibrate(module, torch.randn(2, 3, 224, 224))
        inputs = {"pixel_values": torch.randn(batch, 3, 224, 224)}
    else:
        ids = torch.randint(1, config.vocab_size, (batch, network.tokens))
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        inputs |= {"decoder_input_ids": ids.flip(1)} if config.is_encoder_decoder else {}
        labels = labels if "Classification" in network.kind else ids.clone()
    return module.train(mode == "train"), inputs | ({"labels": labels} if mode == "train" else {})


def entry(name: str, network: Network, mode: str) -> tuple[Callable[[], Any], Reply]:
    """What is timed, with the numbers to check and the seconds that its first call took."""
    import torch

    module, inputs = built(network, mode)
    if name != OURS and network.kind.startswith(("ResNet", "MobileNet")):  # Their faster layout.
        module.to(memory_format=torch.channels_last)
        inputs["pixel_values"] = inputs["pixel_values"].to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(module.parameters(), LR, fused=True)
    start = time.perf_counter()
    if name != EAGER:
        options = {"freezing": True} if name == INDUCTOR and mode == "infer" else None
        module = torch.compile(module, backend=name, options=options, fullgraph=True)

    @torch.no_grad()
    def infer() -> Any:
        return module(**inputs).logits

    def step() -> float:
        optimizer.zero_grad()
        loss = module(**inputs).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    first = infer() if mode == "infer" else step()
    reply = {"first": time.perf_counter() - start}
    if mode == "train":
        return step, reply | {"numbers": [first, *(step() for _ in range(CHECKED_STEPS - 1))]}
    return infer, reply | {"numbers": first.flatten()[-CHECKED_ELEMENTS:].tolist()}


def serve(name: str, network: Network, threads: int) -> None:
    """A request is a mode to set up, or the seconds of a burst."""
    import torch

    reply = replier()
    torch.set_num_threads(threads)
    reply({})
    for request in map(json.loads, sys.stdin):
        if request in MODES:
            call, ready = entry(name, network, request)
            gc.freeze()
            reply(ready)
        else:
            reply({"least": min(burst(call, request))})


def _folder(network: str, name: str) -> Path:
    return CACHE / "torch_compile" / network / name


def _started(stack: ExitStack, name: str, network: str, threads: int) -> Callable[[Any], Reply]:
    folder = _folder(network, name)
    caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "SHAPEWRIGHT_CACHE"), str(folder))
    pools = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    arguments = [network, "--threads", str(threads), "--worker", name]
    process = Process("benchmarks.torch_compile", arguments, caches | pools)
    stack.enter_context(closing(process)).listen()

    def ask(request: Any) -> Reply:
        if "failure" in (reply := process.ask(request)):
            raise SystemExit(f"{name} failed on {network}: {reply['failure']}")
        return reply

    return ask


def prepare(network: str, name: str, threads: int) -> None:
    """Empty a compiler's caches and fill them again, noting what its first inference takes."""
    folder = _folder(network, name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        ask = _started(stack, name, network, threads)
        (folder / "first.json").write_text(json.dumps(seconds := ask("infer")["first"]))
        print(f"{network}, {name}: the first call took {seconds:.1f} s", file=sys.stderr)
        ask("train")


def race(network: str, names: Sequence[str], options: argparse.Namespace) -> dict[str, dict]:
    """By mode and contestant, the least seconds of a call."""
    results = {}
    with ExitStack() as stack:
        workers = {name: _started(stack, name, network, options.threads) for name in names}
        for mode in MODES:
            numbers = {name: np.array(ask(mode)["numbers"]) for name, ask in workers.items()}
            for name, found in numbers.items():
                error = abs(found - numbers[EAGER]).max() / abs(numbers[EAGER]).max()
                if not error < TOLERANCE:
                    raise SystemExit(f"{name} is off by {error:.0e} on {network}, {mode}")
            rounds = [
                [ask(BURST_SECONDS)["least"] for ask in workers.values()]
                for _ in range(options.rounds)
            ]
            results[mode] = dict(zip(names, np.min(rounds, 0).tolist(), strict=True))
            print(f"{network}, {mode}: {results[mode]}", file=sys.stderr)
    firsts = {name: _folder(network, name) / "first.json" for name in names}
    if INDUCTOR in names and firsts[OURS].exists() and firsts[INDUCTOR].exists():
        results["first"] = {name: json.loads(firsts[name].read_text()) for name in (OURS, INDUCTOR)}
    return results


def _table(title: str, times: Mapping[str, Mapping[str, float]], unit: float) -> str:
    names = list(next(iter(times.values())))
    ratios = [min(t[name] for name in names[1:]) / t[OURS] for t in times.values()]
    rows = [
        [network, *(f"{seconds / unit:.1f}" for seconds in each.values()), f"{ratio:.2f}"]
        for (network, each), ratio in zip(times.items(), ratios, strict=True)
    ]
    mean = ["Geometric mean", *[""] * len(names), f"{statistics.geometric_mean(ratios):.2f}"]
    return report.table([[title, *names, "Ratio"], *rows, mean])


def main() -> None:
    parser = report.parser(__doc__)
    add = parser.add_argument
    add("networks", nargs="*", help=f"of {', '.join(NETWORKS)}")
    add("--prepare", action="store_true", help="compile with empty caches, and time that")
    add("--quick", action="store_true", help="leave Inductor out")
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=2)
    add("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    networks = options.networks or list(NETWORKS)
    if unknown := set(networks) - set(NETWORKS):
        parser.error(f"no network is {min(unknown)}")
    names = [OURS, EAGER] if options.quick else [OURS, EAGER, INDUCTOR]
    if options.worker:
        serve(options.worker, NETWORKS[networks[0]], options.threads)
    elif options.prepare:
        for network in networks:
            for name in (name for name in names if name != EAGER):
                prepare(network, name, options.threads)
    else:
        results = {network: race(network, names, options) for network in networks}
        kinds = {mode: (f"{title}, ms", 1e-3) for mode, title in MODES.items()}
        tables = [
            _table(title, times, unit)
            for kind, (title, unit) in (kinds | {"first": ("First call, s", 1)}).items()
            if (times := {name: each[kind] for name, each in results.items() if kind in each})
        ]
        report.publish("torch.compile", "\n\n".join(tables), options.write)


if __name__ == "__main__":
    main()
