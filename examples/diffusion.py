"""Trains a small U-Net to predict the noise in handwritten digits (DDPM), and draws new ones."""

import common
import numpy as np

import shapewright as sw

BATCH, SIDE, TIMES = 32, 16, 200
BETAS = np.linspace(5e-4, 0.1, TIMES, dtype=np.float32)
SIGNAL = np.cumprod(1 - BETAS)  # The share of a picture's variance that is left at each time.
NETWORK = f"""
input(noisy=[B, 1, {SIDE}, {SIDE}], time=[B, 1])

def layer(h):
    silu(group_norm(h, 8, name="norm"))
    return conv(h.shape[1], kernel_size=3, padding=1, name="conv")

def block(h, when):
    change = layer(h, name="first") + linear(when, h.shape[1], name="when")[:, :, None, None]
    return h + layer(change, name="second")

when = silu(linear(sinusoidal_embed(time, 64), 64, name="when"))
fine = block(conv(noisy, 32, kernel_size=3, padding=1, name="stem"), when, name="before")
down = conv(fine, 64, kernel_size=4, stride=2, padding=1, name="down")
coarse = block(down, when, name="middle")
block(fine + deconv(coarse, 32, kernel_size=2, stride=2, name="up"), when, name="after")
conv(1, kernel_size=3, padding=1, name="noise")
"""


def make_trainer(**options):
    return sw.Trainer(sw.resolve(NETWORK), "mse", sw.AdamW(1e-3), seed=0, **options)


def batches():
    (pictures, _), rng = common.digits(SIDE), np.random.default_rng(0)
    while True:
        x, time = rng.choice(pictures, BATCH) * 2 - 1, rng.integers(TIMES, size=(BATCH, 1))
        noise, signal = rng.standard_normal(x.shape, np.float32), SIGNAL[time][..., None, None]
        yield (signal**0.5 * x + (1 - signal) ** 0.5 * noise, time.astype(np.float32)), noise


def draw(model, count=64):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((count, 1, SIDE, SIDE), np.float32)
    for time in reversed(range(TIMES)):
        noise, beta = model(x, np.full((count, 1), time, np.float32)), BETAS[time]
        x = (x - beta / (1 - SIGNAL[time]) ** 0.5 * noise) / (1 - beta) ** 0.5
        x += beta**0.5 * rng.standard_normal(x.shape, np.float32) if time else 0
    return (x + 1) / 2


if __name__ == "__main__":
    given, trainer = common.options(__doc__, steps=2000, out="diffusion.png"), make_trainer()
    common.fit(trainer, batches(), given.steps)
    common.save_sheet(draw(trainer.model({"B": 64})), given.out)
