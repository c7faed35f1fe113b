"""Users' data as a network's inputs and targets: tables, archives of arrays and pictures."""

from shapewright.data.preparation import Preparation
from shapewright.data.tokenizer import Tokenizer

__all__ = ["Preparation", "Tokenizer"]


def __dir__() -> list[str]:
    return __all__
