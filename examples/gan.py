"""Trains a DCGAN on handwritten digits. The updates of both networks are one native call."""

import common
import numpy as np

import shapewright as sw
from shapewright.tensor import binary_cross_entropy

BATCH, SIDE, LATENT = 64, 32, 64
GENERATOR = sw.resolve(f"""
input([B, {LATENT}])
output([B, 1, {SIDE}, {SIDE}])

linear(bias=False, name="project")  # Its width follows from the picture's size.
reshape(128)
for width in (64, 32, 1):
    relu(batch_norm(name="norm"))
    deconv(width, kernel_size=4, stride=2, padding=1, bias=width == 1, name="up")
sigmoid()
""")
CRITIC = sw.resolve(f"""
input([B, 1, {SIDE}, {SIDE}])

leaky_relu(conv(32, kernel_size=4, stride=2, padding=1, name="first"), 0.2)
for width in (64, 128):
    conv(width, kernel_size=4, stride=2, padding=1, bias=False, name="down")
    leaky_relu(batch_norm(name="norm"), 0.2)
linear(flatten(), 1, name="verdict")
""")
OPTIMIZER = sw.Adam(2e-4, betas=(0.5, 0.999))


def judged(parameters, buffers, pictures, verdict):
    """The critic's loss if the right answer is `verdict`, and its new batch-norm statistics."""
    logits, buffers = CRITIC.apply_training(parameters | buffers, 0, pictures)
    return binary_cross_entropy(logits, verdict), buffers


def step(generator, critic, real, noise):
    """Each player is its parameters, its buffers and its optimizer's state."""
    (g, g_buffers, g_moments), (c, c_buffers, c_moments) = generator, critic

    def critic_loss(c):
        fake, _ = GENERATOR.apply_training(g | g_buffers, 0, noise)
        on_real, buffers = judged(c, c_buffers, real, 1)
        on_fake, buffers = judged(c, buffers, fake, 0)
        return on_real + on_fake, buffers

    (c_loss, c_seen), slopes = sw.value_and_grad(critic_loss, has_aux=True)(c)
    c, c_moments = OPTIMIZER.update(c, slopes, c_moments)

    def generator_loss(g):
        fake, buffers = GENERATOR.apply_training(g | g_buffers, 0, noise)  # Computed only once.
        return judged(c, c_seen, fake, 1)[0], buffers

    (g_loss, g_seen), slopes = sw.value_and_grad(generator_loss, has_aux=True)(g)
    g, g_moments = OPTIMIZER.update(g, slopes, g_moments)
    return (g, g_seen, g_moments), (c, c_seen, c_moments), c_loss + g_loss


class Gan:
    def __init__(self, **options):
        self.compiled, self.players = sw.jit(step, donate_argnums=(0, 1), **options), []
        for seed, plan in enumerate((GENERATOR, CRITIC)):
            parameters, buffers = plan.split_state(sw.weights.load_state(plan, seed=seed))
            self.players.append((parameters, buffers, OPTIMIZER.init(parameters)))

    def __repr__(self):
        return f"<GAN of {GENERATOR.parameter_count + CRITIC.parameter_count:,} parameters>"

    def step(self, real, noise):
        *self.players, loss = self.compiled(*self.players, real, noise)
        return float(loss)


def batches():
    (pictures, _), rng = common.digits(SIDE), np.random.default_rng(0)
    while True:
        yield rng.choice(pictures, BATCH), rng.standard_normal((BATCH, LATENT), np.float32)


if __name__ == "__main__":
    given, gan = common.options(__doc__, steps=1500, out="gan.png"), Gan()
    common.fit(gan, batches(), given.steps)
    parameters, buffers, _ = gan.players[0]
    common.save_sheet(sw.compile(GENERATOR, parameters | buffers)(next(batches())[1]), given.out)
