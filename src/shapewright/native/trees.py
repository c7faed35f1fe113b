"""Callers' trees of arrays, as the inputs of a trace."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from shapewright.ir.arrays import DTYPES_OF_NUMPY, Array, storable
from shapewright.ir.nodes import Node
from shapewright.ir.tensor import placeholder
from shapewright.tensor.trees import Structure, Tree, flatten, paths, unflatten


class TreeType(NamedTuple):
    """All that a trace can know of a tree."""

    structure: Structure
    leaves: tuple[tuple[np.dtype[Any], tuple[int, ...]], ...]

    def placeholders(self, prefix: str) -> tuple[Tree, dict[str, Node]]:
        """A tree of tensors, and their inputs in order."""
        tensors = [
            placeholder(f"{prefix}.{number}", shape, DTYPES_OF_NUMPY[dtype])
            for number, (dtype, shape) in enumerate(self.leaves)
        ]
        inputs = {each.node.attrs["name"]: each.node for each in tensors}
        return unflatten(self.structure, tensors), inputs


def read_tree(tree: Tree, name: str) -> tuple[list[Array], TreeType]:
    """The leaves as dense arrays. `name` is the tree's, for a refusal."""
    leaves, structure = flatten(tree)
    if not all(map(_is_ready, leaves)):
        leaves = [
            leaf if _is_ready(leaf) else storable(leaf, path)[0]
            for leaf, path in zip(leaves, paths(structure, name), strict=True)
        ]
    return leaves, TreeType(structure, tuple([(each.dtype, each.shape) for each in leaves]))


def _is_ready(leaf: Any) -> bool:
    is_dense = type(leaf) is np.ndarray and leaf.flags.c_contiguous
    return is_dense and leaf.dtype in DTYPES_OF_NUMPY and leaf.size > 0
