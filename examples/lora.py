"""Adapts DistilGPT2 to a text with LoRA, merges the adapters, and continues a prompt."""

import common
import numpy as np

import shapewright as sw

WEIGHTS = "hf://distilbert/distilgpt2"
BATCH, LENGTH = 4, 64
LORA = sw.LoRA(rank=8, alpha=16, targets=["*.q_proj", "*.v_proj"])


def make_trainer(**options):
    plan, optimizer = sw.zoo("distilgpt2"), sw.AdamW(1e-3)
    return sw.Trainer(plan, optimizer=optimizer, weights=WEIGHTS, lora=LORA, seed=0, **options)


def batches(path=None):
    ids = sw.data.Tokenizer(WEIGHTS).encode(common.text(path))
    return common.windows(np.array(ids), BATCH, LENGTH)


if __name__ == "__main__":
    given = common.options(__doc__, steps=100, text=None, out="adapters.npz")
    trainer, tokenizer = make_trainer(), sw.data.Tokenizer(WEIGHTS)
    common.fit(trainer, batches(given.text), given.steps)
    np.savez(given.out, **trainer.adapters())
    prompt = tokenizer.encode("The class")
    (new,) = trainer.model().generate([prompt], 40, temperature=0.7, seed=0).tolist()
    print(tokenizer.decode(prompt + new))
