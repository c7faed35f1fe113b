"""Fine-tunes ResNet-18 on a folder of pictures, which has one subfolder for each class."""

from dataclasses import replace
from pathlib import Path

import common
import numpy as np

import shapewright as sw

WEIGHTS = "hf://timm/resnet18.a1_in1k"
BATCH = 16


def make_trainer(classes=10, **options):
    return sw.Trainer(
        sw.zoo("resnet18", output_shape=("B", classes)),
        optimizer=sw.AdamW(3e-4),
        weights=WEIGHTS,
        fresh=["head"],
        freeze=["stem*", "stage[123]*"],
        groups={"head": {"lr": 3e-3}},
        seed=0,
        **options,
    )


def pictures_in(folder):
    """The files, and the names of their classes."""
    files = sorted(path for path in Path(folder).glob("*/[!.]*") if path.is_file())
    return files, sorted({path.parent.name for path in files})


def batches(folder):
    (files, classes), rng = pictures_in(folder), np.random.default_rng(0)
    preparation = sw.data.Preparation.for_weights(WEIGHTS)  # Resizes and normalises as timm does.
    while True:
        chosen = rng.choice(files, BATCH)
        labels = np.array([classes.index(path.parent.name) for path in chosen])
        yield np.concatenate([preparation.read_image(path) for path in chosen]), labels


if __name__ == "__main__":
    given = common.options(__doc__, steps=100, folder=..., out="finetuned.safetensors")
    _, classes = pictures_in(given.folder)
    trainer = make_trainer(len(classes))
    common.fit(trainer, batches(given.folder), given.steps)
    named = replace(sw.data.Preparation.for_weights(WEIGHTS), classes=tuple(classes))
    trainer.model().save(given.out, named.to_metadata())
    print(f"now try: shapewright run {given.out} PICTURE")
