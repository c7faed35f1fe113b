"""Shows that a network has several solutions, and says what would choose one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple

from shapewright.diagnostics import Note, ShapewrightError, listed
from shapewright.dims import Expr, Size
from shapewright.operators import RANKS, Shapes
from shapewright.plan.graph import Annotation, Graph, Ref, Stated
from shapewright.plan.nodes import format_shape
from shapewright.plan.solving.explanation.attempts import (
    Attempt,
    Variants,
    with_arguments,
    with_shape,
)
from shapewright.plan.solving.explanation.edits import literal
from shapewright.plan.solving.network import Network, Statement
from shapewright.plan.solving.sites import origin_of
from shapewright.solver import BlockedError, next_value

EXAMPLES = 3
CANDIDATES = 6
MOST_REPORTED = 8

Examples = list[tuple[Any, Attempt]]


class Question(NamedTuple):
    """Something that is not determined: its name, where it is, and how to try an answer."""

    what: str
    site: Shapes | Statement
    candidates: Iterator[Any]
    answered: Callable[[Any], Graph | None]
    advice: Callable[[Examples], str]
    shown: Callable[[Any, Attempt], str] = lambda value, trial: str(value)
    code: str = "E_AMBIGUOUS"


def ambiguities(variants: Variants) -> Iterator[ShapewrightError]:
    """An error for each choice that is left. The next is sought with this one made."""
    attempt = variants.original
    for _ in range(MOST_REPORTED):
        question = next(_questions(attempt.network), None)
        if question is None:
            return
        examples: Examples = []
        for value in question.candidates:
            trial = variants.attempt(question.answered(value))
            if trial and not trial.failures:
                examples.append((value, trial))
            if len(examples) == EXAMPLES:
                break
        more_is_open = bool(examples) and examples[0][1].is_ambiguous
        # With one answer it only looked open, being written in terms of something that is.
        if len(examples) != 1 or not more_is_open or variants.is_spent:
            yield _error(attempt.network, question, examples)
        if not more_is_open:
            return
        attempt = examples[0][1]


def _error(network: Network, question: Question, examples: Examples) -> ShapewrightError:
    origin = origin_of(question.site)
    message, notes = f"nothing determines {question.what}", []
    if len(examples) > 1:
        message += f": it could be {listed(starmap(question.shown, examples), 'or')}"
        notes = list(_consequences(network, examples))[:2]
    return ShapewrightError(
        question.code,
        message,
        span=origin.span,
        notes=notes,
        fix=question.advice(examples),
        node=origin.node,
    )


def _consequences(network: Network, examples: Examples) -> Iterator[Note]:
    """The other arguments that each example decides, unless they merely repeat it."""
    seen = [[value for value, _ in examples]]
    for view, name in _open_arguments(network):
        if view.call.operator.args[name].kind == "ints":
            continue
        views = (trial.network.views[view.node.id] for _, trial in examples)
        values = [_argument(each, name) for each in views]
        if None not in values and values not in seen and len(set(values)) > 1:
            seen.append(values)
            origin = origin_of(view)
            owner = "" if origin.span else f" of {origin.name}"
            yield Note(
                f"{name}{owner} would then be {listed(map(literal, values), 'or')}", origin.span
            )


def _questions(network: Network) -> Iterator[Question]:
    """Ranks come first, as rules wait for them. Then what the user can most easily state."""
    made = [(view, Ref(view.node.id, p)) for view in network.views.values() for p in view.outputs]
    shapes = {ref: network.stated(ref) for _, ref in made}
    for view, ref in made:
        if shapes[ref] is None:
            yield _rank_question(network, view, ref)
    shapes_are_known = all(shape and None not in shape for shape in shapes.values())
    for statement in network.statements:
        shape = network.stated(statement.ref) or ()
        if statement.kind == "input" and None in shape:
            yield _input_question(network, statement, shape.index(None))
    for view, name in _open_arguments(network):
        is_unresolved = shapes_are_known and name not in view.call.given
        question = _argument_question(network, view, name)
        yield question._replace(code="E_UNRESOLVED") if is_unresolved else question
    for view in network.views.values():
        yield from _keyword_questions(network, view)
    for view, ref in made:
        if None in (shape := shapes[ref] or ()):
            yield _extent_question(network, view, ref, shape.index(None))


def _open_arguments(network: Network) -> Iterator[tuple[Shapes, str]]:
    for view in network.views.values():
        for name in view.call.open:
            if name not in view.recorded and _argument(view, name) is None:
                yield view, name


def _argument(view: Shapes, name: str) -> Any:
    try:
        return view.argument(name)
    except (BlockedError, ShapewrightError):
        return None


def _values(network: Network, size: Size) -> Iterator[int]:
    """The smallest values that the conditions known so far allow."""
    value: int | None = -1
    for _ in range(CANDIDATES):
        if value is None or (value := next_value(network.system, size, value + 1, 1)) is None:
            return
        yield value


def _with(shape: Stated, axis: int, extent: int) -> Stated:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _annotated(graph: Graph, ref: Ref, shape: Stated) -> Graph:
    return replace(graph, annotations=[*graph.annotations, Annotation(ref, shape)])


def _stating(network: Network, ref: Ref, examples: Examples) -> str:
    """How to state the shape of a tensor."""
    shape = examples[0][1].network.stated(ref) if examples else network.stated(ref)
    text = format_shape(shape or ("B", None)).replace("?", "...")
    if any(output.ref == ref for output in network.graph.outputs.values()):
        return f"give the output shape, such as {text}"
    variable = network.graph.variables.get(ref, "h")
    return f"annotate it, as in {variable}: {text} = ..."


def _rank_question(network: Network, view: Shapes, ref: Ref) -> Question:
    return Question(
        f"the rank of {network.name(ref)}",
        view,
        iter([*RANKS[1:], RANKS[0]]),  # A tensor of the batch alone is the least likely.
        lambda rank: _annotated(network.graph, ref, (None,) * rank),
        lambda examples: _stating(network, ref, examples),
    )


def _extent_question(network: Network, view: Shapes, ref: Ref, axis: int) -> Question:
    axes = network.slots[ref].axes or ()
    return Question(
        f"axis {axis} of {network.name(ref)}",
        view,
        _values(network, axes[axis]),
        lambda extent: _annotated(network.graph, ref, _with((None,) * len(axes), axis, extent)),
        lambda examples: _stating(network, ref, examples),
    )


def _input_question(network: Network, statement: Statement, axis: int) -> Question:
    axes = network.slots[statement.ref].axes or ()
    return Question(
        f"axis {axis} of the input {statement.name}",
        statement,
        _values(network, axes[axis]),
        lambda extent: with_shape(network.graph, statement, _with(statement.shape, axis, extent)),
        lambda _: 'write a number for it, or a name such as "T" if it varies at run time',
    )


def _argument_question(network: Network, view: Shapes, name: str) -> Question:
    try:
        value = view[name]
    except (BlockedError, ShapewrightError):
        value = ...
    entries = value if isinstance(value, tuple) else (value,)
    known = [view.peek(entry) if isinstance(entry, Expr) else entry for entry in entries]
    candidates: Iterator[Any] = iter(())
    is_list = view.call.operator.args[name].kind == "ints"
    if None in known:
        position = known.index(None)
        candidates = _values(network, entries[position])
        if is_list:
            rest = [... if entry is None else entry for entry in known[position + 1 :]]
            candidates = ((*known[:position], first, *rest) for first in candidates)
        elif isinstance(value, tuple):
            candidates = _spread(view, entries, known, candidates)

    def shown(value: Any, trial: Attempt) -> str:
        solved = _argument(trial.network.views[view.node.id], name) if is_list else None
        return str(solved or value).replace("Ellipsis", "...") if is_list else literal(value)

    def advice(examples: Examples) -> str:
        fix = f"give it, as in {name}={shown(*examples[0])}" if examples else f"give {name}"
        outputs = network.graph.outputs.values()
        decides = examples and any(
            each.shape is None
            and network.stated(each.ref) != examples[0][1].network.stated(each.ref)
            for each in outputs
        )
        return f"{fix}; or give the output shape" if decides else fix

    return Question(
        f"{name} of {view.call.operator.alias}",
        view,
        candidates,
        lambda value: with_arguments(network.graph, [view.node], name, value),
        advice,
        shown,
    )


def _keyword_questions(network: Network, view: Shapes) -> Iterator[Question]:
    """The first open size that a keyword of the user's naming would give, as in `rearrange`."""
    operator = view.call.operator
    if operator.keyword_rest is None:
        return
    names, entries = operator.keyword_rest
    sizes = zip(view.recorded.get(names, ()), view.recorded.get(entries, ()), strict=True)
    unsolved = {name: size for name, size in sizes if view.peek(size) is None}
    given = dict(zip(view.call.args[names], view.call.args[entries], strict=True))
    name = next(iter(unsolved), None)
    if name is None:
        return

    def answered(value: int) -> Graph | None:
        new = given | {name: value}
        others = {names: tuple(new)}
        return with_arguments(network.graph, [view.node], entries, tuple(new.values()), **others)

    def advice(examples: Examples) -> str:
        example = examples[0][0] if examples else f"{next(iter(network.graph.inputs))}.shape[0]"
        which = f"enough of {listed(unsolved, 'and')}" if len(unsolved) > 2 else "it"
        return f"give {which}, as in {name}={example}"

    candidates = _values(network, unsolved[name])
    yield Question(f"{name} of {operator.alias}", view, candidates, answered, advice)


def _spread(
    view: Shapes, entries: tuple[Size, ...], known: list[Any], firsts: Iterator[int]
) -> Iterator[tuple[Any, ...]]:
    """Values for a tuple, given those of its first unknown entry. The others keep near to it."""
    for first in firsts:
        nearest = (
            next_value(view.system, entry, first, 1) or next_value(view.system, entry, first, -1)
            if value is None
            else value
            for entry, value in zip(entries, known, strict=True)
        )
        values = tuple(nearest)
        if None not in values:
            yield values
