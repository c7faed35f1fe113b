"""Takes a config as far towards a plan as its faults allow, and collects all of those."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from shapewright.diagnostics import ShapewrightError, Source, Span, combine
from shapewright.ir.collector import collector_paused
from shapewright.language.building.contract import Contract
from shapewright.language.building.placeholders import is_placeholder
from shapewright.language.evaluation.session import AbandonedError, Session
from shapewright.language.evaluation.statements import Evaluator
from shapewright.language.syntax.grammar import Checked, check
from shapewright.language.syntax.parsing import parse, too_deep
from shapewright.operators import Registry
from shapewright.plan import Graph, Limits, Output, Plan, Ref, solve
from shapewright.plan.defaults import with_defaults
from shapewright.plan.overrides import UnknownTieError
from shapewright.plan.solving import solve_shapes

# Syntax, structure, arguments, dtypes, shapes. Any other code counts as that of an argument.
_STAGES = {
    "E_SYNTAX": 0,
    **dict.fromkeys(("E_SCHEMA", "E_NAME", "E_BINDING", "E_CAPTURE", "E_CURRENT"), 1),
    **dict.fromkeys(("E_OUTPUT", "E_OUTPUT_ARITY"), 1),
    "E_DTYPE": 3,
    **dict.fromkeys(("E_CONSTRAINT", "E_RESHAPE", "E_AMBIGUOUS", "E_UNRESOLVED"), 4),
}
_ARGUMENTS = 2


@dataclass(frozen=True, slots=True)
class Analysis:
    """A plan or an error, and the graph if evaluation reached the end. A library has neither."""

    plan: Plan | None
    error: ShapewrightError | None
    graph: Graph | None = None


@collector_paused()
def analyse(
    source: Source,
    given: Contract,
    sidecar: Contract,
    registry: Registry,
    limits: Limits,
    *,
    directory: Path | None = None,
    may_be_library: bool = False,
) -> Analysis:
    """Evaluate and solve a config. Its imports are looked for in `directory`.

    A library is a file of macros and constants alone, for others to import.
    """
    path = directory / Path(source.name).name if directory else None
    session = Session(registry, limits, path)
    graph = None
    try:
        size = len(source.text.encode(errors="replace"))
        limits.check("max_source_bytes", size, "the size of the config in bytes")
        file = check(parse(source), registry)
        evaluator = Evaluator(session, file, directory, given, sidecar)
        if may_be_library and not file.has_network and _is_library(file):
            evaluator.run_library(path or Path())
        else:
            evaluator.run_file()
            ends = evaluator.ends
            graph = session.builder.graph(ends.outputs(), ends.dtype, "python_config@1")
            graph = replace(graph, optional=ends.defaults.keys())
            if not session.faults:
                plan = solve(graph, registry=registry, limits=limits)
                _warn_of_shifted_weights(plan, session)
                return Analysis(with_defaults(plan, ends.defaults), None, graph)
            session.faults += _in_users_terms(_further_faults(graph, session), graph)
    except AbandonedError:
        pass
    except RecursionError:
        session.faults.append(too_deep())
    except ShapewrightError as fault:
        session.faults.append(fault)
    faults = [one for group in session.faults for one in group.errors]
    return Analysis(None, _combined(faults) if faults else None, graph)


def _warn_of_shifted_weights(plan: Plan, session: Session) -> None:
    stateful = {entry.node for entry in plan.state.values()} if session.shifted else ()
    if node := next((each for each in session.shifted if each in stateful), None):
        warnings.warn(
            f"{node} does not share the weights of {session.shifted[node]}, because one call of "
            "their shared macro skips layers before them; share each inner block on its own",
            stacklevel=1,
        )


def _is_library(file: Checked) -> bool:
    def is_definition(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                return name.isupper() or isinstance(value, ast.Constant | ast.Tuple)
        return isinstance(statement, ast.FunctionDef | ast.ImportFrom)

    statements = file.document.statements
    uses_input = any(
        isinstance(node, ast.Name) and node.id == "x"
        for statement in statements
        if not isinstance(statement, ast.FunctionDef)
        for node in ast.walk(statement)
    )
    return not uses_input and any(map(is_definition, statements))


def _order(fault: ShapewrightError) -> tuple[int, int]:
    return _STAGES.get(fault.code, _ARGUMENTS), fault.line or 0


def _combined(faults: Iterable[ShapewrightError]) -> ShapewrightError:
    """One error, all of whose edits can be applied together."""
    edited: list[Span] = []
    kept = []
    for fault in combine(sorted(faults, key=_order)).errors:
        is_apart = not _touches(fault, edited)
        edited += [edit.span for edit in fault.edits if is_apart]
        kept.append(fault if is_apart else fault.replace(edits=()))
    return combine(kept)


def _touches(fault: ShapewrightError, spans: Iterable[Span]) -> bool:
    return any(edit.span.overlaps(span) for span in spans for edit in fault.edits)


def _in_users_terms(faults: Iterable[ShapewrightError], graph: Graph) -> Iterator[ShapewrightError]:
    """The faults without the ids of placeholders, and without edits of text that is faulty."""
    spans = {node.id: node.span for node in graph.nodes if is_placeholder(node)}
    for fault in faults:
        edits = () if _touches(fault, filter(None, spans.values())) else fault.edits
        yield fault.replace(node=None if fault.node in spans else fault.node, edits=edits)


def _further_faults(graph: Graph, session: Session) -> Iterator[ShapewrightError]:
    """What the solver finds in a graph with placeholders, less what they may have caused."""
    placeholders = {node.id for node in graph.nodes if is_placeholder(node)}
    doubtful = placeholders | {
        node.id for node in graph.nodes for ref in node.inputs.values() if ref.node in placeholders
    }
    is_whole = all(_order(fault)[0] >= _ARGUMENTS for fault in session.faults)
    check_graph = solve_shapes if placeholders else solve  # A placeholder has no state to tie.
    # A dead node would hide the faults of the later stages, so those get a graph without any.
    for attempt in (*[graph] * is_whole, _without_dead_ends(graph)):
        try:
            check_graph(attempt, registry=session.registry, limits=session.builder.limits)
        except ShapewrightError as error:
            for fault in error.errors:
                if fault.code in ("E_CONSTRAINT", "E_RESHAPE"):
                    yield fault
                elif fault.code == "E_BINDING":
                    is_tie = isinstance(fault, UnknownTieError)  # Perhaps to a faulty call.
                    if is_whole and fault.node not in placeholders and not is_tie:
                        yield fault
                elif (
                    fault.code not in ("E_AMBIGUOUS", "E_UNRESOLVED") and fault.node not in doubtful
                ):
                    yield fault
            if error.code == "E_BINDING":
                continue
        return


def _without_dead_ends(graph: Graph) -> Graph:
    """`graph`, with every tensor that nothing reads made an output."""
    read = {ref for node in graph.nodes for ref in node.inputs.values()}
    made = [Ref(None, name) for name in graph.inputs]
    made += [Ref(node.id, node.call.outputs[0]) for node in graph.nodes]
    spare = {f"spare_{k}": Output(ref) for k, ref in enumerate(made) if ref not in read}
    return replace(graph, outputs={**graph.outputs, **spare})
