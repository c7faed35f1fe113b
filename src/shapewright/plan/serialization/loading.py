"""Reads plan JSON, ours or HNDL's. Nothing in it is trusted: it is checked and solved again."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from shapewright.diagnostics import Note, ShapewrightError
from shapewright.dims import Size, Symbol, parse_size
from shapewright.operators import Arg, Operator, Registry, bind_arguments, bind_inputs
from shapewright.operators.registry import as_saved, is_presumed_builtin
from shapewright.plan.defaults import Default, with_defaults
from shapewright.plan.graph import Annotation, Graph, Input, Node, Output, Ref
from shapewright.plan.limits import Limits
from shapewright.plan.nodes import PlanNode, Sizes, format_shape
from shapewright.plan.plan import Plan
from shapewright.plan.serialization.saving import VERSIONS, artifact_digest_of, semantic_digest_of
from shapewright.plan.solving import solve_shapes
from shapewright.plan.solving.contracts import check_port_name, read_shape
from shapewright.plan.solving.sites import origin_of
from shapewright.solver import Claim, Requirements, analyse, describe, parse_condition

Kind = TypeVar("Kind")
Entry = dict[str, Any]

_REF = re.compile(r"input:(\w+)|node:(\w+)/(\w+)")
_SHAPE_CODES = ("E_CONSTRAINT", "E_RESHAPE", "E_AMBIGUOUS", "E_UNRESOLVED")
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "a boolean"}


def from_json(text: str | bytes, registry: Registry | None, limits: Any) -> Plan:
    registry, limits = Registry.of(registry), Limits.of(limits)
    document = _parse(text)
    for key, known in VERSIONS.items():
        # HNDL's files have no format_version.
        version = _field(document, key, int, known if key == "format_version" else None)
        if version != known:
            raise ShapewrightError(
                "E_STATE_VERSION",
                f"the plan has {key} {version}, but this release reads {known}",
                fix="upgrade Shapewright" if version > known else None,
            )
    entries = _objects(document, "nodes")
    limits.check("max_nodes", len(entries), "the number of nodes")
    for key, digest in ("artifact", artifact_digest_of), ("semantic", semantic_digest_of):
        if _field(document, f"{key}_digest", str) != digest(document):
            message = f"the plan does not match its {key} digest: it was changed or damaged"
            raise ShapewrightError("E_INTEGRITY", message, fix="save it again from its source")
    graph = _graph(document, registry)
    try:
        plan = solve_shapes(graph, registry, limits)
    except ShapewrightError as error:
        if error.code not in _SHAPE_CODES:
            raise
        raise _inconsistent(error.message, error.node) from None
    nodes = (_restored(plan, *pair) for pair in zip(plan.nodes, entries, strict=True))
    outputs = {
        name: replace(port, sizes=cast(Sizes, graph.outputs[name].shape))
        for name, port in plan.outputs.items()
    }
    plan = replace(plan, nodes=tuple(nodes), outputs=outputs, conditions=_requirements(plan, graph))
    defaults = _field(document, "defaults", dict, {})
    if not defaults.keys() <= plan.inputs.keys():
        raise _malformed("it has a default for what is no input")
    return with_defaults(plan, {name: Default(value) for name, value in defaults.items()})


def _requirements(plan: Plan, graph: Graph) -> Requirements:
    """The saved requirements, so that the digest does not depend on how sizes are simplified."""
    origin = Claim(origin_of(None), "", 0, "==", 0)
    conditions = [each._replace(claims=(origin,)) for each in graph.requirements]
    saved = analyse(conditions, list(map(Symbol, plan.symbols)))
    for point in (saved.smallest, *saved.samples):
        if broken := plan.conditions.broken({s.name: value for s, value in point.items()}):
            raise _inconsistent(f"it lacks the requirement {describe(broken[0])}")
    return saved


def _parse(text: str | bytes) -> Entry:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a number")

    def distinct(pairs: list[tuple[str, Any]]) -> Entry:
        entry = dict(pairs)
        if len(entry) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise _malformed(f"an object has the key {key!r:.60} twice")
        return entry

    if not isinstance(text, str | bytes):
        raise _malformed(f"it must be JSON text, not {type(text).__name__}")
    try:
        document = json.loads(text, parse_constant=refuse, object_pairs_hook=distinct)
    except ShapewrightError:
        raise
    except (ValueError, RecursionError) as error:
        raise _malformed(f"it is not JSON ({error})") from None
    if not isinstance(document, dict):
        raise _malformed("it must be a JSON object")
    return document


def _graph(document: Entry, registry: Registry) -> Graph:
    lone_input = {
        "name": "x",
        "shape": _field(document, "input_shape", list),
        "dtype": document.get("input_dtype"),
    }
    lone_output = {
        "name": "output",
        "shape": _field(document, "output_shape", list),
        "ref": _field(document, "output_ref", str),
    }
    inputs = {
        name: Input(_sizes(port.get("shape")), port.get("dtype"))
        for name, port in _ports(document, "inputs", lone_input).items()
    }
    outputs = {
        name: Output(_ref(port.get("ref")), _sizes(port.get("shape")))
        for name, port in _ports(document, "outputs", lone_output).items()
    }
    nodes, annotations = [], []
    variables = {_ref(ref): name for name, ref in _field(document, "variables", dict, {}).items()}
    for entry in document["nodes"]:
        name = _field(entry, "id", str)
        try:
            node = _node(name, entry, _operator(document, entry, registry))
            shapes = _shapes(entry, "output_shapes", node.call.outputs)
            if "variables" not in document and (binding := _binding(entry)):
                variables[Ref(name, node.call.outputs[0])] = binding
        except ShapewrightError as error:
            raise error.at(None, name) from None
        nodes.append(node)
        annotations += [Annotation(Ref(name, port), shape) for port, shape in shapes.items()]
    return Graph(
        nodes,
        inputs,
        outputs,
        _field(document, "dtype", str),
        variables,
        annotations,
        frontend=_field(document, "frontend", str),
        requirements=[parse_condition(each) for each in _field(document, "requirements", list, [])],
        optional=_field(document, "defaults", dict, {}).keys(),
    )


def _ports(document: Entry, key: str, lone: Entry) -> dict[str, Entry]:
    entries = _objects(document, key) if key in document else [lone]
    ports = {check_port_name(entry.get("name")): entry for entry in entries}
    if not ports or len(ports) < len(entries):
        raise _malformed(f"{key} must have one or more distinct names")
    if any(entries[0].get(field) != lone[field] for field in lone if field != "name"):
        raise _inconsistent(f"the first of its {key} is stated in two different ways")
    return ports


def _operator(document: Entry, entry: Entry, registry: Registry) -> Operator:
    key = _field(entry, "op", str)
    if "format_version" not in document:  # HNDL wrote it, and had none of those that are shadowed.
        return registry.by_identity(key)
    builtin = _field(_field(entry, "source", dict, {}), "builtin", bool, is_presumed_builtin(key))
    return as_saved(registry, key, builtin=builtin)


def _node(name: str, entry: Entry, operator: Operator) -> Node:
    source = _field(entry, "source", dict, {})
    refs = {port: _ref(ref) for port, ref in _field(entry, "inputs", dict).items()}
    inputs = bind_inputs(operator, (), refs)
    if inputs.keys() != refs.keys():
        raise _malformed(f"{operator.alias} has no input {min(refs.keys() - inputs.keys())!r}")
    policies = (key for key, p in operator.policies.items() if p.identity == source.get("policy"))
    call = bind_arguments(
        operator,
        (),
        {
            key: _argument(operator.args.get(key), value)
            for key, value in _field(entry, "args", dict).items()
        },
        policy=next(policies, None),
        input_count=len(inputs),
    )
    if list(call.outputs) != _field(entry, "outputs", list):
        raise _inconsistent(f"the outputs of {operator.alias} are {list(call.outputs)}")
    origins = _field(entry, "provenance", dict, {})
    call = call._replace(given={key: str(origins.get(key, call.given[key])) for key in call.given})
    trainability = _field(entry, "trainability", dict, {})
    default = trainability.get("default")
    return Node(
        name,
        call,
        inputs,
        init=_field(entry, "initialization", dict, {}).get("overrides") or None,
        trainable=trainability.get("overrides") or default,
        trainable_default=default if isinstance(default, bool) else None,
        tie=entry.get("tie", source.get("tie")),
        shares=entry.get("shares"),
        scope=tuple(map(str, _field(source, "scope", list, []))),
    )


def _argument(arg: Arg | None, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(item if isinstance(item, list) else _argument(arg, item) for item in value)
    is_size = arg and arg.symbolic and isinstance(value, str) and value not in arg.words
    return parse_size(value) if is_size else value


def _restored(plan: Plan, node: PlanNode, entry: Entry) -> PlanNode:
    """The solved node, with what the file says about how it was written."""
    input_sizes = _shapes(entry, "input_shapes", tuple(node.refs))
    for port, stored in input_sizes.items():
        solved = node.input_sizes[port]
        if len(stored) != len(solved) or not all(map(plan.conditions.agree, stored, solved)):
            why = f"{port} is {format_shape(solved)}, not {format_shape(stored)}"
            raise _inconsistent(why, node.id)
    source = _field(entry, "source", dict, {})
    return replace(
        node,
        input_sizes=input_sizes,
        output_sizes=_shapes(entry, "output_shapes", node.outputs),
        binding=_binding(entry),
        position={key: source[key] for key in ("line", "column", "iterations") if key in source},
    )


def _binding(entry: Entry) -> str | None:
    return _field(_field(entry, "source", dict, {}), "binding", str, "") or None


def _shapes(entry: Entry, key: str, ports: tuple[str, ...]) -> dict[str, Sizes]:
    shapes = _field(entry, key, dict)
    if shapes.keys() != set(ports):
        raise _inconsistent(f"{key} must have the ports {list(ports)}", entry["id"])
    return {port: _sizes(shapes[port]) for port in ports}


def _sizes(value: Any) -> Sizes:
    shape = read_shape(value, "a shape in the plan")
    sizes: list[Size] = [size for size in shape if size is not None]
    if len(sizes) < len(shape):
        raise _malformed(f"the shape {format_shape(shape)} is not solved")
    return tuple(sizes)


def _ref(text: Any) -> Ref:
    found = _REF.fullmatch(text) if isinstance(text, str) else None
    if found is None:
        raise _malformed(f"{text!r:.60} does not name a tensor")
    return Ref(found[2], found[1] or found[3])


def _objects(document: Entry, key: str) -> list[Entry]:
    entries = _field(document, key, list)
    if not all(isinstance(entry, dict) for entry in entries):
        raise _malformed(f"each of its {key} must be an object")
    return entries


def _field(
    entry: Mapping[str, Any], key: str, kind: type[Kind], default: Kind | None = None
) -> Kind:
    value = entry.get(key, default)
    if type(value) is not kind:
        found = f"not {value!r:.60}" if key in entry else "but is missing"
        raise _malformed(f"{key} must be {_KINDS[kind]}, {found}")
    return value


def _malformed(why: str) -> ShapewrightError:
    return ShapewrightError("E_SCHEMA", f"the saved plan is malformed: {why}")


def _inconsistent(why: str, node: str | None = None) -> ShapewrightError:
    message = "the saved plan contradicts its own operators"
    return ShapewrightError("E_INTEGRITY", message, notes=[Note(why)], node=node)
