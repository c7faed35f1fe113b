"""The choice of a detector's boxes. NumPy makes it, between two segments."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from shapewright.importers import host
from shapewright.importers.onnx.table import operator
from shapewright.importers.values import Value, conform, invalid, on_host


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    if center_point_box not in (0, 1):
        raise invalid(f"center_point_box must be 0 or 1, not {center_point_box}")
    batch, count, _ = conform(boxes.tensor, [None, None, 4]).shape
    conform(scores.tensor, [batch, None, count])
    most, overlap, least_score = (
        None if each and each.is_empty else each for each in (most, overlap, least_score)
    )
    if most is None or boxes.is_empty or scores.is_empty:
        return Value.empty([0, 3], np.int64)
    limits = (
        most,
        overlap or Value.of(0, np.float32),
        least_score or Value.of(-math.inf, np.float32),
    )
    operands = [boxes, scores, *(Value(each.tensor.reshape()) for each in limits)]
    select = partial(host.unsuppressed, are_centred=bool(center_point_box))
    (rows,) = on_host(f"suppression {center_point_box}", select, operands, [np.int64])
    return rows if rows.is_empty else Value(conform(rows.tensor, [None, 3]))
