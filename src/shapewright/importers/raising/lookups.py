"""A one-hot vector times a matrix, which only picks a row."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from shapewright.importers.raising.polynomials import number, unexpanded
from shapewright.importers.raising.triangles import evaluated
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import DType, Node, Op, composite_name
from shapewright.ir.tensor import Tensor, where


def raised_lookup(root: Node, weights: Mapping[str, Array]) -> Node | None:
    if composite_name(root) != "matmul" or len(root.operands[1].shape) != 2:
        return None
    hot, table = root.operands
    is_choice = hot.op is Op.WHERE and list(map(number, hot.operands[1:])) == [1, 0]
    if not (is_choice or hot.op is Op.CAST) or composite_name(hot.operands[0]) != "equal":
        return None
    rows, sides = table.shape[0], list(map(unexpanded, hot.operands[0].operands))
    for labels, classes in (sides, sides[::-1]):
        if labels.dtype.is_integer and labels.shape[-1:] == (1,) and classes.shape[-1:] == (rows,):
            found = evaluated(classes, weights)
            if found is not None and (found == np.arange(found.shape[-1])).all():
                wanted = Tensor(labels).cast(DType.I64)
                is_inside = (wanted > -1) & (wanted < rows)
                picked = Tensor(table).gather(where(is_inside, wanted, 0).squeeze(-1))
                return where(is_inside, picked, 0).expand(root.shape).node
    return None
