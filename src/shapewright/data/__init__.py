"""Users' data as a network's inputs and targets: tables, archives of arrays and pictures."""

from shapewright.data.preparation import Preparation

__all__ = ["Preparation"]


def __dir__() -> list[str]:
    return __all__
