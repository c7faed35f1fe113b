"""Trees: dicts, tuples and lists at any depth. None and strings belong to the structure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from shapewright.diagnostics import ShapewrightError

Tree: TypeAlias = Any


class Branch(NamedTuple):
    """`keys` are a mapping's. A `kind` of None marks a fixed value, which is the only key."""

    kind: type | None
    keys: tuple[Any, ...]
    children: tuple[Structure, ...]


Structure: TypeAlias = Branch | None
"""A tree without its leaves. It is hashable, and None stands for a leaf."""


def flatten(tree: Tree) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(part: Tree) -> Structure:
        if hasattr(part, "__dlpack__"):  # The usual part, and each call of `jit` walks them all.
            pass
        elif isinstance(part, Mapping):
            return Branch(dict, tuple(part), tuple(map(visit, part.values())))
        elif isinstance(part, tuple | list):
            return Branch(type(part), (), tuple(map(visit, part)))
        elif part is None or isinstance(part, str):
            return Branch(None, (part,), ())
        leaves.append(part)
        return None

    return leaves, visit(tree)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Tree:
    following = iter(leaves).__next__

    def built(branch: Branch) -> Tree:
        kind, keys, children = branch
        parts = [built(child) if child else following() for child in children]
        if kind is None:
            return keys[0]
        if kind is dict:
            return dict(zip(keys, parts, strict=True))
        return kind(*parts) if hasattr(kind, "_fields") else kind(parts)

    return built(structure) if structure else following()


def paths(structure: Structure, root: str) -> Iterator[str]:
    """How Python would reach each leaf, such as `state['w']`."""
    if structure is None:
        yield root
        return
    for place, child in enumerate(structure.children):
        yield from paths(child, f"{root}[{structure.keys[place] if structure.keys else place!r}]")


def leaves_like(structure: Structure, tree: Tree, name: str) -> list[Any]:
    """What `tree` has in the place of each leaf of `structure`. Dicts may be in any order."""
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if kind is None:
        return []
    if kind is dict and isinstance(tree, Mapping):
        for key in sorted(tree.keys() ^ set(keys), key=str):
            raise _mismatch(f"{name} {'also has' if key in tree else 'lacks'} {key!r}")
    elif kind is not dict and isinstance(tree, tuple | list) and len(tree) == len(children):
        keys = tuple(range(len(tree)))
    else:
        raise _mismatch(f"{name} must be a {kind.__name__} of {len(children)}, not {tree!r:.60}")
    pairs = zip(keys, children, strict=True)
    return [leaf for k, child in pairs for leaf in leaves_like(child, tree[k], f"{name}[{k!r}]")]


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`function` of each leaf, and of the same leaf of any other trees, in the same structure."""
    leaves, structure = flatten(tree)
    rest = [leaves_like(structure, other, f"tree {n}") for n, other in enumerate(others, 2)]
    return unflatten(structure, list(map(function, leaves, *rest)))


def _mismatch(problem: str) -> ShapewrightError:
    return ShapewrightError("E_ARGUMENT", f"the trees differ: {problem}")
