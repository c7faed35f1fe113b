"""Classifies digits with two Swin blocks: attention within windows, then within shifted ones."""

import common
import numpy as np

import shapewright as sw

BATCH, SIDE, HELD_OUT = 32, 32, 300
NETWORK = f"""
input([B, 1, {SIDE}, {SIDE}])
output([B, 10])
WINDOW = 4

def windows(h):
    return rearrange(h, "b (y p) (x q) c -> (b y x) (p q) c", p=WINDOW, q=WINDOW)

def seams(h, shift):
    "Scores that keep the cells which the shift wrapped around apart from their new neighbours."
    side = h.shape[1]
    kept, wrapped = constant(h, side - shift, side, 1), constant(h, shift, side, 1, value=1.0)
    rows = concat(kept, wrapped, axis=1)
    region = windows(rows + 2 * transpose(rows, 1, 2))
    return (-100 * abs(region - transpose(region, 1, 2)))[:, None]

def block(h, shift):
    cells = layer_norm(h, name="norm1")
    if shift:
        cells = windows(roll(cells, (-shift, -shift), (1, 2)))
        attention(cells, 3, score_bias=seams(h, shift), relative_position_bias=True,
                  spatial_shape=(WINDOW, WINDOW), name="attn")
    else:
        attention(windows(cells), 3, relative_position_bias=True,
                  spatial_shape=(WINDOW, WINDOW), name="attn")
    across = h.shape[1] // WINDOW
    rearrange("(b y x) (p q) c -> b (y p) (x q) c", y=across, x=across, p=WINDOW)
    h = h + roll((shift, shift), (1, 2))
    return h + feed_forward(layer_norm(h, name="norm2"), 4 * h.shape[-1], name="ffn")

h = rearrange(conv(48, kernel_size=4, stride=4, name="patches"), "b c y x -> b y x c")
h = block(h, 0, name="plain")
h = block(h, WINDOW // 2, name="shifted")
mean(rearrange(layer_norm(h, name="norm"), "b y x c -> b (y x) c"), 1)
linear(name="head")
"""


def make_trainer(**options):
    return sw.Trainer(sw.resolve(NETWORK), optimizer=sw.AdamW(2e-3), seed=0, **options)


def batches():
    (pictures, classes), rng = common.digits(SIDE), np.random.default_rng(0)
    while True:
        rows = rng.integers(HELD_OUT, len(pictures), BATCH)
        yield pictures[rows], classes[rows]


if __name__ == "__main__":
    given, trainer = common.options(__doc__, steps=2000), make_trainer()
    common.fit(trainer, batches(), given.steps)
    pictures, classes = (each[:HELD_OUT] for each in common.digits(SIDE))
    is_right = trainer.evaluate(pictures, classes).output.argmax(1) == classes
    print(f"{is_right.mean():.1%} of the held-out digits are right")
