"""What a picture says, read back from its SVG."""

import pickle
import random
from xml.etree import ElementTree

import pytest
from support.manual import DOCS, blocks
from support.snapshots import assert_matches

import shapewright as sw
from shapewright.plan.drawing.captions import Captions, abbreviated
from shapewright.plan.drawing.rows import entries_of, rows_of

SVG = "{http://www.w3.org/2000/svg}"
STACK = """
def block(h, width):
    linear(h, width, name="wide")
    relu()
    linear(8)

h = linear(8, name="stem")
for i in range(5):
    h = h + block(h, 32)
block(h, 16)
"""


def rows(svg):
    """The texts of each row, joined by bars."""
    groups = ElementTree.fromstring(svg).iter(f"{SVG}g")
    return [
        "|".join(
            filter(None, (part for text in row.iter(f"{SVG}text") for part in text.itertext()))
        )
        for row in groups
        if row.get("class", "").startswith("row")
    ]


def stack():
    return sw.resolve(STACK, input_shape=("B", 4))


def test_the_first_block_of_each_kind_is_open_and_equal_rounds_are_folded():
    assert rows(stack().to_svg()) == [
        "x|input|[B, 4]",
        "linear|8|stem|[B, 8]|40|64",
        "for|i in range(5)|2.76 k|5.12 k",
        "block|width=32|552|1.02 k",
        "linear|32|wide0|[B, 32]|288|512",
        "relu|[B, 32]",
        "linear|8|[B, 8]|264|512",
        "add|[B, 8]",
        "4 more|of the same|[B, 8]|2.21 k|4.10 k",
        "block|width=16|[B, 8]|280|512",
        "output|[B, 8]",
    ]


@pytest.mark.parametrize(("depth", "count"), [(0, 5), (1, 11), (2, 14)])
def test_depth(depth, count):
    assert len(rows(stack().to_svg(depth=depth))) == count


def test_scopes_of_a_function_are_blocks():
    def network(x):
        with sw.ops.scope("encoder"):
            sw.ops.linear(3)
            sw.ops.relu()

    plan = sw.resolve_callable(network, input_shape=("B", 4))
    assert rows(plan.to_svg(depth=0))[1] == "encoder|linear, relu|[B, 3]|15|24"


def test_saved_and_pickled_plans_can_be_drawn():
    plan = stack()
    assert pickle.loads(pickle.dumps(plan)).to_svg() == plan.to_svg()
    assert rows(sw.Plan.from_json(plan.to_json()).to_svg())[-1] == "output|[B, 8]"


def test_short_symbolic_sizes_stay_and_long_ones_take_a_value():
    def last(source, **options):
        return rows(sw.resolve(source, input_shape=("B", 1, "H", 8)).to_svg(**options))[-1]

    assert last("max_pool(2)") == "output|[B, 1, H // 2, 4]"
    assert last("max_pool(2)", sizes={"H": 10}) == "output|[B, 1, 5, 4]"
    assert last("conv(1, kernel_size=5, stride=3)") == "output|[B, 1, 74, 2]"


def test_ties_are_named_and_counted_once():
    source = 'linear(4, bias=False, name="a")\nlinear(bias=False, tie={"weight": "a.weight"})'
    picture = rows(sw.resolve(source, input_shape=("B", 4)).to_svg())
    assert picture[2] == "linear|4, bias=False, tied to a|[B, 4]|32"


@pytest.mark.parametrize("options", [{"depth": -1}, {"sizes": {"T": 3}}, {"sizes": {"B": 1.5}}])
def test_bad_options(options):
    with pytest.raises(sw.ShapewrightError, match="E_ARGUMENT"):
        stack().to_svg(**options)


def test_names_and_comments_stay_text():
    markup = "</title><script>alert(1)</script> & {picture} ]]>"
    plan = sw.resolve(
        f"for s in ('<b>',):\n  relu()  # {markup}\x1b\n  relu()", input_shape=("B", 4)
    )
    picture = ElementTree.fromstring(plan.to_svg(title=markup + "\udcff"))
    assert not list(picture.iter(f"{SVG}script")) + list(picture.iter(f"{SVG}b"))
    assert picture.find(f"{SVG}title").text == markup + "\ufffd"
    assert f"line 2: relu()  # {markup}\ufffd" in "".join(picture.itertext())
    for page in (plan.to_html(title=markup), plan._repr_html_()):
        assert "<script>alert" not in page and "<b>" not in page


def test_a_notebook_gets_blocks_without_scripts_unless_the_plan_is_huge():
    shown = stack()._repr_html_()
    assert "<details" in shown and "<script" not in shown
    assert sw.resolve("for _ in range(1001):\n  relu()", input_shape=("B", 4))._repr_html_() is None


@pytest.mark.parametrize(
    ("count", "text"),
    [
        (999, "999"),
        (1000, "1.00 k"),
        (999_600, "1.00 M"),
        (11_689_512, "11.7 M"),
        (10**21, "1.00e21"),
    ],
)
def test_abbreviated(count, text):
    assert abbreviated(count) == text


def random_graph(rng):
    """Branches that cross the edges of loops and macros, with several inputs and outputs."""
    lines = ["def pair(a, b):", "  p, q = chunk(concat(a, b), 2)", "  return add(p, a), relu(q)"]
    names = ["u", "v"]
    for step in range(rng.randint(1, 8)):
        a, b = rng.choice(names), rng.choice(names)
        lines += rng.choice(
            [
                [f"t{step} = add({a}, {b})"],
                [f"t{step} = mul(pair({a}, {b})[0], tanh())"],
                [f"t{step} = {a}", "for _ in range(4):", f"  t{step} = relu(t{step}) * {b}"],
            ]
        )
        names.append(f"t{step}")
    outputs = dict.fromkeys(names, ("B", 4))
    shapes = {"u": ("B", 4), "v": ("B", 4)}
    return sw.resolve("\n".join(lines), input_shape=shapes, output_shape=outputs)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("depth", [0, 1, 9])
def test_wires_lead_from_each_tensor_to_its_readers(seed, depth):
    plan = random_graph(random.Random(seed))
    # Follow the wires, and keep the network's inputs that reach each lane.
    lanes, reached = [], {}
    for row in rows_of(entries_of(plan, Captions(plan, {}), depth)):
        wiring = row.wiring
        sources = frozenset().union(*(lanes[lane] for lane in wiring.entering))
        assert {*wiring.passing, *wiring.entering} == set(range(len(lanes)))
        if row.kind == "port" and wiring.entering:
            reached[row.title] = sources
        lanes = [lanes[lane] for lane in wiring.passing] + [sources or {row.title}] * wiring.made
    expected = {None: None}
    for node in plan.nodes:
        parts = (expected[ref.node] or {ref.port} for ref in node.refs.values())
        expected[node.id] = frozenset().union(*parts)
    assert not lanes
    assert reached == {
        name: expected[port.ref.node] or {port.ref.port} for name, port in plan.outputs.items()
    }


@pytest.mark.parametrize("name", ["resnet18", "unet", "gpt2", "minilm"])
def test_the_outermost_rows_add_up_to_the_whole(name):
    plan = sw.zoo(name)
    costs = [row.cost for row in rows_of(entries_of(plan, Captions(plan, {}), 0))]
    assert sum(cost.parameters for cost in costs) == plan.parameter_count
    assert sum(cost.flops for cost in costs) == plan.profile().forward_flops


def test_the_picture_in_the_manual_is_current():
    source = blocks("drawing", "hndl")[0].code
    assert_matches(DOCS / "images" / "unet.svg", sw.resolve(source).to_svg(title="U-Net"))
