"""Plan JSON. The files in `saved` stand for those that users hold: never rewrite them."""

import json
import pickle
import random
from dataclasses import replace
from pathlib import Path

import pytest

import shapewright as sw
from shapewright.plan.serialization.saving import artifact_digest_of, semantic_digest_of

SAVED = Path(__file__).parent / "saved"
CONFORMANCE = Path(__file__).parents[2] / "conformance" / "language" / "cases.jsonl"
CASES = {case["id"]: case for case in map(json.loads, CONFORMANCE.read_text("utf-8").splitlines())}
HNDL = list(map(json.loads, (SAVED / "written_by_hndl.jsonl").read_text("utf-8").splitlines()))

EVERYTHING = """
input(ids=int64[B, T], image=[B, 1, H, 4])
output(logits=[B, T, 11], pixels=...)

def block(h):
    return h + linear(h, 4, trainable={"bias": False})

twice = shared(block)
tokens = embedding(ids, 11, 4, name="words", init={"weight": normal(std=0.1)})
pos_embed(64)
twice(twice(relu()))
logits = linear(bias=False, tie={"weight": "words.weight"})
conv(image, 2, policy="down2")
pixels = reshape(-1, 2)
"""


def resolved(case):
    keys = ("input_shape", "output_shape", "input_dtype", "dtype", "limits")
    return sw.resolve(case["source"], **{key: case[key] for key in keys if key in case})


def resealed(document):
    document["semantic_digest"] = semantic_digest_of(document)
    document["artifact_digest"] = artifact_digest_of(document)
    return json.dumps(document)


def code_of(text, **options):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.Plan.from_json(text, **options)
    return caught.value.code


@pytest.fixture
def document():
    return json.loads(sw.resolve(EVERYTHING).to_json())


def test_format_1_loads():
    text = (SAVED / "format_1.json").read_text("utf-8").strip()
    plan = sw.Plan.from_json(text)
    assert plan.semantic_digest == json.loads(text)["semantic_digest"]
    assert plan == sw.resolve(EVERYTHING)
    assert sorted(plan.requirements) == ["H % 2 == 0", "T <= 64"]
    assert plan.parameter_count == 11 * 4 + 64 * 4 + 20 + 34
    assert plan["tokens"].id == "words"
    assert plan["words"].source["line"] == 9
    assert plan["logits"].provenance["out_features"] == "inferred"


@pytest.mark.parametrize("saved", HNDL, ids=lambda saved: saved["case"])
def test_what_hndl_wrote_loads(saved):
    plan = sw.Plan.from_json(json.dumps(saved["plan"]))
    assert plan == resolved(CASES[saved["case"]])
    has_ties = any("tie" in node["source"] for node in saved["plan"]["nodes"])
    assert (plan.semantic_digest == saved["plan"]["semantic_digest"]) != has_ties


def test_every_conformance_case_survives():
    for case in CASES.values():
        if "error" not in case:
            text = resolved(case).to_json()
            assert sw.Plan.from_json(text, limits=case.get("limits")).to_json() == text, case["id"]


def test_a_pickle_that_is_older_than_an_argument_gets_its_default():
    plan = sw.resolve("input([B, T, 4])\nswiglu(8)")
    (node,) = plan.nodes
    args = {"hidden": 8, "bias": False}
    older = replace(
        plan, nodes=(replace(node, call=node.call._replace(args=args), arguments=args),)
    )
    assert pickle.loads(pickle.dumps(older)).state.keys() == plan.state.keys()


def test_a_bound_plan_survives_json_and_pickle():
    plan = sw.resolve(EVERYTHING).bind(H=6)
    assert sw.Plan.from_json(plan.to_json().encode()).to_json() == plan.to_json()
    assert pickle.loads(pickle.dumps(plan)).to_json() == plan.to_json()


def test_the_digest_is_of_what_is_computed():
    def digest(source):
        return sw.resolve(source, input_shape=("B", 4), output_shape=("B", 4)).semantic_digest

    plain = digest("linear(4)\nlinear(4)")
    assert plain == digest("# the same\nh = linear(4, bias=True)\nlinear(h)")
    others = ("bias=False", "trainable=False", "init={'bias': 0}", "tie={'bias': 'n0.bias'}")
    assert len({plain, *(digest(f"linear(4)\nlinear(4, {each})") for each in others)}) == 5


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"a": NaN}', "[" * 100_000, b"\xff\xfe\x00", None]
)
def test_what_is_not_a_plan(text):
    assert code_of(text) == "E_SCHEMA"


def test_an_edit_breaks_the_digests(document):
    document["nodes"][0]["source"]["line"] += 1
    assert code_of(json.dumps(document)) == "E_INTEGRITY"


@pytest.mark.parametrize(
    ("path", "value", "code"),
    [
        (["format_version"], 2, "E_STATE_VERSION"),
        (["schema_version"], 0, "E_STATE_VERSION"),
        (["nodes", 0, "op"], "embedding@2", "E_STATE_VERSION"),
        (["nodes", 0, "args", "dim"], 5, "E_INTEGRITY"),
        (["nodes", 1, "input_shapes", "x"], ["B", "T", 9], "E_INTEGRITY"),
        (["nodes", 1, "output_shapes", "out"], ["B", "?", 4], "E_SCHEMA"),
        (["nodes", 0, "inputs", "ids"], "node:n1/out", "E_BINDING"),
        (["requirements"], ["H % 2 == 0"], "E_INTEGRITY"),
        (["requirements"], ["__import__('os') == 0"], "E_SCHEMA"),
        (["input_shape"], ["B", 3], "E_INTEGRITY"),
    ],
)
def test_fresh_digests_do_not_excuse_a_fault(document, path, value, code):
    parent = document
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    assert code_of(resealed(document)) == code


def test_limits_apply(document):
    assert code_of(json.dumps(document), limits={"max_nodes": 3}) == "E_RESOURCE"


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_any_damage_gives_a_plan_or_a_coded_error(document):
    rng, text, refused = random.Random(0), json.dumps(document), 0
    junk = [None, True, -1, 2**70, 1.5, "", "x", "\ud800", [], [[]], {}, {"a": []}, ["B", 1]]
    for _ in range(500):
        damaged = json.loads(text)
        inner = (each for each in places(damaged) if each[0] is not damaged["nodes"])
        parent, key = rng.choice([each for each in inner if each[1] != "nodes"])
        parent[key] = rng.choice(junk)
        if rng.random() < 0.2:
            del parent[key]
        try:
            plan = sw.Plan.from_json(resealed(damaged))
            assert sw.Plan.from_json(plan.to_json()) == plan
        except sw.ShapewrightError as error:
            refused += 1
            assert error.code != "E_INTERNAL", (key, error)
    assert refused > 200


@pytest.mark.parametrize("entry", ['"dtype":"float32"', '"bias":true'])
def test_a_key_that_is_there_twice_is_refused(entry):
    text = sw.resolve("linear(2)", input_shape=("B", 3)).to_json()
    with pytest.raises(sw.ShapewrightError, match=r"E_SCHEMA.*twice"):
        sw.Plan.from_json(text.replace(entry, f"{entry},{entry}"))
