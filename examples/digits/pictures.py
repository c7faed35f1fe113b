"""Writes real handwritten digits as pictures: `python pictures.py FOLDER`.

They are the 1,797 that scikit-learn ships, from "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak (UCI Machine Learning Repository). Every fifth goes to FOLDER/test and
the rest to FOLDER/train, in a folder for each class.
"""

import sys
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FULL_INK = 16

if __name__ == "__main__":
    digits = load_digits()
    for index, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = Path(sys.argv[1], "train" if index % 5 else "test", NAMES[digit])
        folder.mkdir(parents=True, exist_ok=True)
        paper = (255 * (1 - ink / FULL_INK)).round().astype("uint8")
        Image.fromarray(paper).save(folder / f"{index}.png")
