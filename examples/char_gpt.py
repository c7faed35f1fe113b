"""Trains a small GPT on the bytes of a text, and lets it write."""

import common
import numpy as np

import shapewright as sw

BATCH, LENGTH = 16, 64
NETWORK = f"""
input(ids=int64[B, T])
output([B, T, 256])

embedding(ids, 256, 128, name="tokens", init={{"weight": normal(std=0.02)}})
pos_embed({LENGTH}, name="positions")
for _ in range(4):
    transformer_block(4, causal=True, activation="gelu_tanh", name="block")
layer_norm(name="norm")
linear(bias=False, tie={{"weight": "tokens.weight"}}, name="head")
"""


def make_trainer(**options):
    undecayed = {("*.bias", "*norm*", "positions"): {"weight_decay": 0}}
    optimizer = sw.AdamW(1e-3, weight_decay=0.1)
    plan = sw.resolve(NETWORK)
    return sw.Trainer(plan, optimizer=optimizer, groups=undecayed, clip_norm=1, seed=0, **options)


def batches(path=None):
    ids = np.frombuffer(common.text(path).encode(), np.uint8).astype(np.int64)
    return common.windows(ids, BATCH, LENGTH)


if __name__ == "__main__":
    given, trainer = common.options(__doc__, steps=1000, text=None), make_trainer()
    common.fit(trainer, batches(given.text), given.steps)
    prompt = list(b"The ")
    new = trainer.model().generate([prompt] * 4, LENGTH - len(prompt), temperature=0.7, seed=0)
    for row in new.tolist():
        print(repr(bytes(prompt + row).decode(errors="replace")))
