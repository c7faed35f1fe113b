"""How loops nest, and which loop each node runs in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from shapewright.ir.accesses import Access, accesses
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.limits import MAX_NESTING
from shapewright.ir.nodes import Node, Op, post_order

Path = tuple[Node, ...]
"""The ranges of the loops around a node, outermost first."""

_STATEMENTS = (Op.LOAD, Op.STORE, Op.MMA)


class Placement:
    """The place of every node of a graph. Making one checks that there is such a place."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.ends = _ends(nodes)
        """The `end` of each loop, by its range."""
        self.loops: dict[Node, Path] = {}
        """The path inside each loop."""
        self._paths: dict[Node, Path] = {}
        self.accesses = {node: accesses(node) for node in nodes if node.op in _STATEMENTS}
        self.writers = _writers(self.accesses)
        """The one store or mma into each version."""
        if self.ends:
            self._place()
        self.accesses_in: dict[Node, dict[Node, list[tuple[Node, Access]]]] = {
            counter: defaultdict(list) for counter in self.loops
        }
        """For each loop and storage, the statements inside that touch it, with how they do."""
        for statement, places in self.accesses.items():
            for counter in self.path(statement):
                for place in places:
                    self.accesses_in[counter][place.storage].append((statement, place))
        self.private = self._private_allocs()
        """The thread or global loop that owns each private alloc."""

    def path(self, node: Node) -> Path:
        """The loops that `node` runs in."""
        return self._paths.get(node, ())

    def writes(self, statement: Node, place: Access) -> bool:
        """Whether `statement` writes, rather than only reads, at `place`."""
        return self.writers.get(place.version) is statement

    def _place(self) -> None:
        enclosing = self._enclosing_ranges()
        for counter in post_order(self.ends, lambda each: enclosing[self.ends[each]]):
            end = self.ends[counter]
            if late := [each for each in enclosing[end] if each not in self.loops]:
                message = "these two loops would each be inside the other"
                related = {self.ends[late[0]]: "the other loop ends here"}
                raise InvalidProgramError("E_UIR_LOOP", message, end, related=related)
            self.loops[counter] = (*self._innermost(end, enclosing[end]), counter)
            if len(self.loops[counter]) > MAX_NESTING:
                raise InvalidProgramError("E_RESOURCE", f"loops nest over {MAX_NESTING} deep", end)
        for node in self.nodes:
            if enclosing[node]:
                self._paths[node] = self._innermost(node, enclosing[node])
        self._sink_loads()

    def _enclosing_ranges(self) -> dict[Node, frozenset[Node]]:
        """Each node's open ranges, and those of the ends that list it or something under it."""
        listed_in: dict[Node, set[Node]] = defaultdict(set)
        for counter, end in self.ends.items():
            listed_in[counter].add(counter)
            for effect in end.operands[:-1]:
                listed_in[effect].add(counter)
        enclosing: dict[Node, frozenset[Node]] = {}
        for node in self.nodes:
            inherited = (enclosing[operand] for operand in node.operands)
            ranges = frozenset(listed_in.get(node, ())).union(*inherited)
            enclosing[node] = ranges - {node.operands[-1]} if node.op is Op.END else ranges
        return enclosing

    def _innermost(self, node: Node, ranges: Iterable[Node]) -> Path:
        path = max((self.loops[counter] for counter in ranges), key=len, default=())
        for counter in ranges:
            if counter not in path:
                raise InvalidProgramError(
                    "E_UIR_LOOP",
                    "this depends on two loops, and neither is inside the other",
                    node,
                    related={counter: "one loop", path[-1]: "another loop"},
                )
        return path

    def _sink_loads(self) -> None:
        """Move a load to its users if that lets it see what their loop writes."""
        around_users: dict[Node, Path] = {}
        for user in self.nodes:
            for load in user.operands:
                if load.op is Op.LOAD:
                    # A bound is needed before its loop begins.
                    path = self.path(load if user.op is Op.RANGE else user)
                    around_users[load] = shared_path(around_users.get(load, path), path)
        for load, path in around_users.items():
            depth = len(self.path(load))
            writer = self.writers.get(self.accesses[load][0].version)
            if len(path) > depth and writer and path[depth] in self.path(writer):
                self._paths[load] = path

    def _private_allocs(self) -> dict[Node, Node]:
        around_uses: dict[Node, Path] = {}
        for statement, places in self.accesses.items():
            path = self.path(statement)
            for storage in (place.storage for place in places if place.storage.op is Op.ALLOC):
                around_uses[storage] = shared_path(around_uses.get(storage, path), path)
        return {
            storage: counter
            for storage, path in around_uses.items()
            for counter in path
            if counter.attrs["axis"] in ("thread", "global")
        }


def shared_path(first: Path, second: Path) -> Path:
    """The loops that are around both."""
    return tuple(a for a, b in zip(first, second, strict=False) if a is b)


def _ends(nodes: Sequence[Node]) -> dict[Node, Node]:
    ends: dict[Node, Node] = {}
    for end in (node for node in nodes if node.op is Op.END):
        *effects, counter = end.operands
        if not any(counter in effect.free for effect in effects):
            message = "none of these effects depends on the range"
            raise InvalidProgramError("E_UIR_LOOP", message, end, related={counter: "the range"})
        if (first := ends.setdefault(counter, end)) is not end:
            raise InvalidProgramError(
                "E_UIR_LOOP",
                "a range is closed by exactly one end",
                end,
                related={first: "it is already closed here"},
                fix="list both effects in one end, or give each loop its own range",
            )
    for node in nodes:
        if node.op in (Op.STORE, Op.MMA, Op.AFTER):
            for counter in (each for each in node.free if each not in ends):
                message = f"this {node.op.value} depends on a range that no end closes"
                related = {counter: "the range"}
                raise InvalidProgramError("E_UIR_LOOP", message, node, related=related)
    return ends


def _writers(statements: dict[Node, tuple[Access, ...]]) -> dict[Node, Node]:
    writers: dict[Node, Node] = {}
    for statement, places in statements.items():
        if statement.op is Op.LOAD:
            continue
        if (first := writers.setdefault(places[0].version, statement)) is not statement:
            raise InvalidProgramError(
                "E_UIR_MEMORY",
                "two stores target one version of memory",
                statement,
                related={first: "the first store"},
                fix="store into the version that `after` gives for the first store",
            )
    return writers
