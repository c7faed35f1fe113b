"""Finds a foreign model's output shapes by running it without weights."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr, Size
from shapewright.operators.pretrained._libraries import Library
from shapewright.operators.pretrained._sources import failure, reported

_BATCHES = (2, 3, 5)
# Far apart and odd, so that a stride shows. The later ones are for models that take only less.
_LENGTHS = ((67, 131, 389), (5, 13, 61), (2, 3, 7))


def output_shapes(library: Library, shape: Sequence[Size], dtype: str) -> list[list[Size]]:
    """The shape of each output. An axis may follow one varying axis of the input linearly."""
    varying = [size for size in dict.fromkeys(shape) if isinstance(size, Expr)]
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        with reported("cannot build the model"):
            module = library.wrapped(library.untrained()).to("meta").eval()
        kind = getattr(torch, dtype)
        kind = torch.float32 if kind.is_floating_point else kind
        for lengths in _LENGTHS:
            points = [
                _point(shape[0], varying, *pair) for pair in zip(_BATCHES, lengths, strict=True)
            ]
            try:
                runs = [_run(module, shape, point, kind) for point in points]
                break
            except ShapewrightError:
                if lengths is _LENGTHS[-1] or all(size == shape[0] for size in varying):
                    raise
    return [
        [_following(extents, points) for extents in zip(*shapes, strict=True)]
        for shapes in zip(*runs, strict=True)
    ]


def _point(first: Size, varying: Sequence[Expr], batch: int, length: int) -> dict[Size, int]:
    others = [size for size in varying if size != first]
    point: dict[Size, int] = {size: length + k * batch**2 for k, size in enumerate(others)}
    return point | {first: batch} if isinstance(first, Expr) else point


def _run(
    module: nn.Module, shape: Sequence[Size], point: Mapping[Size, int], dtype: torch.dtype
) -> list[tuple[int, ...]]:
    extents = [size if isinstance(size, int) else point[size] for size in shape]
    with reported(f"the model cannot take {extents}"), torch.no_grad(), _faked():
        result = module(torch.zeros(extents, dtype=dtype))
    results = result if isinstance(result, tuple | list) else [result]
    if not all(isinstance(each, torch.Tensor) for each in results):
        raise failure(f"the model gives {result!r:.60}, not a tensor", "pick one with readout=")
    return [tuple(each.shape) for each in results]


@contextmanager
def _faked() -> Iterator[None]:
    """Libraries skip their checks of values for fake tensors, though not for plain meta ones."""
    log = logging.getLogger(FakeTensorMode.__module__)  # It would print each error that we catch.
    was_disabled, log.disabled = log.disabled, True
    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
            yield
    finally:
        log.disabled = was_disabled


def _following(extents: Sequence[int], points: Sequence[Mapping[Size, int]]) -> Size:
    if len(set(extents)) == 1:
        return extents[0]
    for size in points[0]:
        values = [point[size] for point in points]
        slope = (extents[1] - extents[0]) // (values[1] - values[0])
        offset = extents[0] - slope * values[0]
        if all(slope * x + offset == y for x, y in zip(values, extents, strict=True)):
            return slope * size + offset
    raise failure(
        "the model's output does not follow its input's varying sizes in a way that can be traced",
        "give the input fixed sizes besides the batch",
    )
