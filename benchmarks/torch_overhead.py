"""Forward and backward time of a network's module, over that of the same one written by hand.

Both sides hold the same weights and must give the same gradients. They take turns, and the ratio
is the median over those pairs. The exit status is 1 if a ratio is above MAX_RATIO.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import report
from shapewright.torch import network

MAX_RATIO = 1.05
TURN_SECONDS = 0.02
LEAST_PAIRS = 8


class BasicBlock(nn.Module):
    def __init__(self, narrow: int, wide: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(narrow, wide, 3, stride, 1, bias=False)
        self.norm1 = nn.BatchNorm2d(wide)
        self.conv2 = nn.Conv2d(wide, wide, 3, 1, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(wide)
        self.shortcut = None
        if stride > 1:
            projection = nn.Conv2d(narrow, wide, 1, stride, bias=False)
            self.shortcut = nn.Sequential(projection, nn.BatchNorm2d(wide))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.norm2(self.conv2(functional.relu(self.norm1(self.conv1(x)))))
        return functional.relu(branch + (x if self.shortcut is None else self.shortcut(x)))


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm2 = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = (
            layer(h).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


def perceptron() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def resnet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(BasicBlock(16, 16, 1), BasicBlock(16, 32, 2), BasicBlock(32, 64, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )


def decoder() -> nn.Module:
    blocks = (DecoderBlock(128, 4) for _ in range(4))
    return nn.Sequential(nn.Embedding(512, 128), *blocks, nn.LayerNorm(128), nn.Linear(128, 512))


class Case(NamedTuple):
    source: str
    by_hand: Callable[[], nn.Module]
    shape: tuple[int, ...]
    dtype: str = "float32"


CASES = {
    "perceptron": Case(
        "linear(256); relu(); linear(128); relu(); linear(10)", perceptron, (64, 784)
    ),
    "lenet": Case(
        """
        for width in (6, 16):
            conv(width, kernel_size=5); relu(); max_pool(2)
        flatten(); linear(84); relu(); linear(10)
        """,
        lenet,
        (32, 1, 28, 28),
    ),
    "resnet": Case(
        """
        conv(16, kernel_size=3, padding=1, bias=False); batch_norm(); relu()
        resblock(16); resblock(32, stride=2); resblock(64, stride=2)
        global_avg_pool(); linear(10)
        """,
        resnet,
        (16, 3, 32, 32),
    ),
    "decoder": Case(
        """
        h = embedding(512, 128)
        for _ in range(4):
            h = add(h, attention(layer_norm(h), 4, causal=True))
            h = add(h, feed_forward(layer_norm(h), 512))
        layer_norm(h); linear(512)
        """,
        decoder,
        (4, 64),
        "int64",
    ),
}


def stepper(module: nn.Module, x: Tensor) -> Callable[[int], float]:
    """A function that runs some steps, and gives the seconds of one."""
    parameters = list(module.parameters())

    def run(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            for parameter in parameters:
                parameter.grad = None
            module(x).square().mean().backward()
        if x.is_cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    return run


def race(case: Case, seconds: float, device: str) -> list[tuple[float, float]]:
    """The seconds of a step, ours and by hand, in each pair of turns."""
    torch.manual_seed(0)
    shape = ("B", *case.shape[1:])
    ours = network(case.source, input_shape=shape, input_dtype=case.dtype, device=device)
    theirs = case.by_hand().to(device)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    x = torch.randint(512, case.shape) if case.dtype == "int64" else torch.randn(case.shape)
    sides = [stepper(module, x.to(device)) for module in (ours, theirs)]
    steps = max(1, round(TURN_SECONDS / min(side(3) for side in sides * 2)))
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (ours, theirs)))
    pairs: list[tuple[float, float]] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(pairs) < LEAST_PAIRS:
        for order in ((0, 1), (1, 0)):
            times = {side: sides[side](steps) for side in order}
            pairs.append((times[0], times[1]))
    return pairs


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="for each network")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.networks) - CASES.keys():
        parser.error(f"there is no network {min(unknown)}")
    if options.write and options.networks:
        report.require_whole(options.networks, CASES, parser)
    torch.set_num_threads(options.threads)
    title = f"On {options.device}, {options.threads} thread(s)"
    rows = [[title, "Ours, ms", "By hand, ms", "Ratio", "Its quartiles"]]
    worst = 0.0
    for name in options.networks or CASES:
        pairs = race(CASES[name], options.seconds, options.device)
        ours, theirs = (1e3 * statistics.median(side) for side in zip(*pairs, strict=True))
        low, ratio, high = statistics.quantiles(a / b for a, b in pairs)
        rows.append(
            [name, *(f"{x:.3f}" for x in (ours, theirs, ratio)), f"{low:.3f} to {high:.3f}"]
        )
        worst = max(worst, ratio)
    report.publish("module overhead", report.table(rows), options.write)
    return int(worst > MAX_RATIO)


if __name__ == "__main__":
    raise SystemExit(main())
