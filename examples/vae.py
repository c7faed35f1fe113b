"""Trains a variational autoencoder on handwritten digits, and draws new ones."""

import common
import numpy as np

import shapewright as sw

BATCH, SIDE, LATENT = 128, 28, 20
DECODER = f"""
def decode(z):
    gelu(linear(z, 400, name="hidden"))
    linear({SIDE * SIDE}, name="pixels")
    return reshape(1, {SIDE}, {SIDE})
"""
NETWORK = f"""
input(picture=[B, 1, {SIDE}, {SIDE}], noise=[B, {LATENT}])
output(logits=..., mean=..., log_variance=...)
{DECODER}
h = gelu(linear(flatten(picture), 400, name="hidden"))
mean = linear(h, name="mean")
log_variance = linear(h, name="log_variance")
logits = decode(mean + exp(log_variance * 0.5) * noise, name="decoder")
"""


def negative_elbo(output, picture):
    mean, log_variance = output["mean"], output["log_variance"]
    error = sw.tensor.binary_cross_entropy(output["logits"], picture) * SIDE * SIDE
    divergence = 0.5 * (mean**2 + log_variance.exp() - log_variance - 1).sum(1).mean()
    return error + divergence


def make_trainer(**options):
    return sw.Trainer(sw.resolve(NETWORK), negative_elbo, sw.Adam(1e-3), seed=0, **options)


def batches():
    (pictures, _), rng = common.digits(SIDE), np.random.default_rng(0)
    while True:
        x = rng.choice(pictures, BATCH)
        yield (x, rng.standard_normal((BATCH, LATENT), np.float32)), x


if __name__ == "__main__":
    given, trainer = common.options(__doc__, steps=3000, out="vae.png"), make_trainer()
    common.fit(trainer, batches(), given.steps)
    source = f'{DECODER}\nsigmoid(decode(x, name="decoder"))'
    decoder, state = sw.resolve(source, input_shape=("B", LATENT)), trainer.state_dict()
    draw = sw.compile(decoder, {key: state[key] for key in decoder.state})
    z = np.random.default_rng(1).standard_normal((64, LATENT), np.float32)
    common.save_sheet(draw(z), given.out)
