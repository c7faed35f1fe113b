"""What the examples share: data that needs no download, a loop, and a sheet of pictures."""

import argparse
import itertools
from pathlib import Path

import numpy as np


def digits(side):
    """1,797 handwritten digits, enlarged to `[N, 1, side, side]` in 0..1, and their classes.

    They ship with scikit-learn, and are by E. Alpaydin and C. Kaynak (UCI repository).
    """
    from PIL import Image
    from sklearn.datasets import load_digits

    data = load_digits()
    pictures = (Image.fromarray(ink.astype(np.float32) / 16) for ink in data.images)
    enlarged = [each.resize((side, side), Image.Resampling.BILINEAR) for each in pictures]
    return np.array(enlarged)[:, None], data.target


def text(path=None):
    """A file's text, or else that of Python's language reference, which ships with Python."""
    from pydoc_data.topics import topics

    return Path(path).read_text("utf-8") if path else "\n".join(topics.values())


def windows(ids, batch, length):
    """Endless batches of random runs of `ids`, each with the ids that follow its own."""
    rng = np.random.default_rng(0)
    while True:
        places = rng.integers(len(ids) - length, size=(batch, 1)) + np.arange(length)
        yield ids[places], ids[places + 1]


def options(description, steps, **paths):
    """The command line: `--steps`, and an option for each of `paths`, which gives its default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps)
    for name, default in paths.items():
        parser.add_argument(f"--{name}", default=default, required=default is ...)
    return parser.parse_args()


def fit(trainer, batches, steps):
    print(trainer)
    for number, batch in enumerate(itertools.islice(batches, steps), 1):
        loss = trainer.step(*batch)
        if number == 1 or number % max(steps // 10, 1) == 0:
            print(f"step {number}: loss {loss:.4f}")


def save_sheet(pictures, path):
    """Write pictures `[64, 1, H, W]` in 0..1 as eight rows of eight."""
    from PIL import Image

    sheet = np.block([list(row) for row in np.split(pictures[:, 0], 8)])
    Image.fromarray((255 * (1 - sheet.clip(0, 1))).astype(np.uint8)).save(path)
    print(f"wrote {path}")
