"""Learns features of digits without labels, as SimCLR does: two views of one picture must match."""

import common
import numpy as np

import shapewright as sw
from shapewright import tensor

BATCH, SIDE, TEMPERATURE = 128, 16, 0.2
NETWORK = f"""
input([B, 1, {SIDE}, {SIDE}])

for width, stride in ((16, 1), (32, 2), (64, 2)):
    conv(width, kernel_size=3, stride=stride, padding=1, bias=False, name="conv")
    silu(batch_norm(name="norm"))
silu(linear(flatten(), 128, name="hidden"))
l2_norm(linear(64, name="features"))
"""


def in_batch_loss(features, _):
    """Row `i` must pick its other view, half a batch away, from all the other rows."""
    count = features.shape[0]
    rows, scores = tensor.arange(count), features @ features.T / TEMPERATURE
    scores = tensor.where(tensor.equal(rows[:, None], rows), -1e9, scores)
    return tensor.cross_entropy(scores, (rows + count // 2) % count)


def make_trainer(**options):
    return sw.Trainer(sw.resolve(NETWORK), in_batch_loss, sw.AdamW(1e-3), seed=0, **options)


def batches():
    (pictures, _), rng = common.digits(SIDE), np.random.default_rng(0)
    while True:
        twice = np.tile(rng.choice(pictures, BATCH, replace=False), (2, 1, 1, 1))
        moved = np.array([np.roll(each, rng.integers(-2, 3, 2), (1, 2)) for each in twice])
        yield moved + 0.2 * rng.standard_normal(moved.shape, np.float32), None


if __name__ == "__main__":
    given, trainer = common.options(__doc__, steps=500), make_trainer()
    common.fit(trainer, batches(), given.steps)
    pictures, classes = common.digits(SIDE)
    features = trainer.model()(pictures)
    nearest = (features @ features.T).argsort()[:, -2]
    print(f"{(classes[nearest] == classes).mean():.1%} of nearest neighbours are the same digit")
