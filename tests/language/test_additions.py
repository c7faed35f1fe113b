"""What the language adds to HNDL's. Most forms are compared with a spelt-out config."""

import numpy as np
import pytest

import shapewright as sw


def resolve(source, **contract):
    return sw.resolve(source, **({"input_shape": ("B", 4)} | contract))


def structure(plan):
    position = {node.id: index for index, node in enumerate(plan.nodes)}
    return [
        (
            node.op,
            dict(node.args),
            [(position.get(ref.node), ref.port) for ref in node.refs.values()],
        )
        for node in plan.nodes
    ]


def refusal(source, **contract):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve(source, **contract)
    return caught.value


@pytest.mark.parametrize(
    ("short", "spelt_out"),
    [
        ("width = 3\nlinear(2 * width + 7 // 2 - 2**2 % 3)", "linear(8)"),
        ("SIZES = (8, 6, 2)\nlinear(SIZES[-1])\nlinear(SIZES[1:][0])", "linear(2); linear(6)"),
        ("for i in range(2):\n  linear(8 * 2**i)", "linear(8); linear(16)"),
        ("for i in range(5, 1, -2):\n  linear(i)", "linear(5); linear(3)"),
        ("n = 1\nfor _ in range(n - 1):\n  relu()", ""),
        (
            "for w, b in ((3, True), [5, False]):\n  linear(w, bias=b)",
            "linear(3); linear(5, bias=False)",
        ),
        (
            "for i in range(3):\n  if i == 0:\n    relu()\n  elif i < 2:\n    linear(5)",
            "relu(); linear(5)",
        ),
        ("linear(3 if 1 < 2 <= 2 and not 4 in (1, 2) else 5)", "linear(3)"),
        (
            "def f(w=3, b=None):\n  linear(b or w)\nf(); f(5); f(b=2)",
            "linear(3);linear(5);linear(2)",
        ),
        ("def f(h=None):\n  relu(x if h is None else h)\nf(f())", "relu(); relu()"),
        ('"Doc."\ndef f():\n  "Doc."\n  relu()\nf()', "relu()"),
        ("def double(w):\n  return 2 * w\nlinear(double(3))", "linear(6)"),
        ("def f():\n  for w in (3, 5):\n    return linear(w)\nf()", "linear(3)"),
        ("def f(h):\n  D = h.shape[1]\n  linear(2 * D)\nf(f(x))", "linear(8); linear(16)"),
        ("relu = relu()\nlinear = linear(relu, 3)", "relu(); linear(3)"),
        ("def f():\n  relu()\ndef relu():\n  linear(3)\nf(); relu()", "relu(); linear(3)"),
        ("x + relu() * x", "add(x, mul(relu(), x))"),
        ("(x - relu()) / 4", "sub(x, relu()); scale(0.25)"),
        ("-x + 2 * x", "add(scale(x, -1), scale(x, 2))"),
        ("h = linear(6)\nlinear(4 * h.shape[-1])", "linear(6); linear(24)"),
        ("h = linear(16)\nh * h.shape[-1] ** -0.5", "linear(16); scale(0.25)"),
        ("h = linear(6)\nif h.shape[1] != 6:\n  relu()", "linear(6)"),
        ("b, d = x.shape\nlinear(d // 2)", "linear(2)"),
        (
            "h = linear(3)\npad(2 * h.shape[1:])",
            "linear(3); pad(3, 3)",
        ),
        (
            "h = linear()\nlinear(2 * h.shape[1])\nout: [B, 6] = relu()",
            "linear(3); linear(6); relu()",
        ),
        ("h: [B, 7] = linear()", "linear(7)"),
        ("h = linear()\nh: [..., 7]", "linear(7)"),
        ("x: [B, D]\nlinear(3 * D)", "linear(12)"),
        (
            "def f(h: [B, D], n: int) -> [B, n * D]:\n  linear()\nf(f(x, 2), 3)",
            "linear(8); linear(24)",
        ),
        ("h = linear()\nadd(h, x)\nscale(1 / h.shape[1])", "add(linear(4), x); scale(0.25)"),
    ],
)
def test_same_network(short, spelt_out):
    assert structure(resolve(short)) == structure(resolve(spelt_out))


@pytest.mark.parametrize(
    "expression",
    [
        "x + 1.5",
        "2 - x",
        "x - 2",
        "3 / x",
        "x / (x * x)",
        "x[:, 1:3]",
        "x[:, -1]",
        "x[..., ::2]",
        "x[:, 0, 1:]",
        "x[:, 1:, ..., 2]",
        "x[..., 1, -2]",
        "x[:, :-1, :99]",
        "x[:, :]",
        "x[:, 0, :, ..., :]",
    ],
)
def test_tensor_expressions_mean_what_they_do_in_numpy(expression):
    x = np.random.default_rng(0).uniform(1, 2, (2, 4, 3, 5)).astype(np.float32)
    model = sw.compile(resolve(expression, input_shape=("B", 4, 3, 5)))
    np.testing.assert_allclose(model(x), eval(expression), rtol=1e-5)


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("linear(8 / 2)", "E_ARGUMENT"),
        ("linear(1 // 0)", "E_ARGUMENT"),
        ("x / 0", "E_ARGUMENT"),
        ("x + 'a'", "E_ARGUMENT"),
        ("linear((1, 2)[2])", "E_ARGUMENT"),
        ("scale((-1) ** 0.5)", "E_ARGUMENT"),
        ("linear(2, init={'bias': uniform(a=-3e38, b=3e38)})", "E_INITIALIZATION"),
        ("x[0]", "E_SYNTAX"),
        ("x[:, 0.5]", "E_SYNTAX"),
        ("x[:, x]", "E_SYNTAX"),
        ("x[:, :, :]", "E_CONSTRAINT"),
        ("x[:, 1:, :]", "E_CONSTRAINT"),
        ("relu()[:, :, ..., 1:]", "E_CONSTRAINT"),
        ("x + linear(2)", "E_CONSTRAINT"),
        ("x: [B, 5]", "E_CONSTRAINT"),
        ("x: [B, 4, 1]", "E_CONSTRAINT"),
        ("a, b, c = x.shape", "E_CONSTRAINT"),
        ("linear(x.shape[2])", "E_CONSTRAINT"),
        ("x: int64[B, 4]", "E_DTYPE"),
        ("def f(w: int):\n  linear(w)\nf(1.5)", "E_ARGUMENT"),
        ("if x.shape[0] > 2:\n  relu()", "E_ARGUMENT"),
        ("h = linear()\nif h.shape[1] == 2:\n  relu()", "E_ARGUMENT"),
        ("def f():\n  relu()\ndef g():\n  f()\nf = shared(g)\nf()", "E_SYNTAX"),
        ("shared(relu)", "E_SYNTAX"),
        ("relu()\ninput([B, 4])", "E_SYNTAX"),
        ("input([B, 4], mask=[B, 4])", "E_SYNTAX"),
        ("input([B, 0])", "E_SCHEMA"),
        ("input([B, x])\noutput([B, WIDTH])\nWIDTH = 3", "E_BINDING"),
        ("input([B, 4])\noutput(logits=[B, 4])", "E_OUTPUT"),
    ],
)
def test_refusals(source, code):
    assert refusal(source, input_shape=("B", 4)).code == code


def test_a_named_macro_call_names_its_nodes():
    plan = resolve(
        'def f():\n  linear(4, name="fc")\n'
        'f(name="stem")\nfor _ in range(2):\n  f(name="layer")\nf()'
    )
    assert [node.id for node in plan.nodes] == ["stem_fc", "layer0_fc", "layer1_fc", "f_3_fc"]


def test_a_tie_can_name_a_node_of_its_own_macro():
    source = 'def f():\n  linear(4, name="a")\n  linear(4, tie={"weight": "a.weight"})\nf(); f()'
    assert resolve(source).parameter_count == 2 * (20 + 4)


BLOCK = "def block(h):\n  linear(h, 4)\n  relu()\n  linear(4)\n"


@pytest.mark.parametrize(
    ("source", "sets"),
    [
        (BLOCK + "block(block(x))", 2),
        (BLOCK + "one = shared(block)\none(one(one(x)))", 1),
        (BLOCK + "one = shared(block)\ntwo = shared(block)\none(two(one(block(x))))", 3),
        (BLOCK + "block = shared(block)\nblock(block(x))", 1),
        (BLOCK + "shared(block)\nblock(block(x))", 1),
        (BLOCK + "shared(block)(shared(block)(x))", 1),
        ("@shared\n" + BLOCK + "block(block(x))", 1),
        (BLOCK + "@shared\ndef pair(h):\n  block(block(h))\npair(pair(x))", 2),
        (BLOCK + "def pair(h):\n  one = shared(block)\n  one(one(h))\npair(pair(x))", 2),
    ],
)
def test_shared_blocks_share_parameters(source, sets):
    assert resolve(source).parameter_count == 40 * sets


def test_shapes_in_the_file():
    plan = sw.resolve(
        "input(ids=int64[B, T], extra=[B, T, ...])\n"
        "output(hidden=[B, T, 8], logits=...)\n"
        "hidden = embedding(ids, 10, 8) + extra\n"
        "logits = linear(3)"
    )
    assert [(name, port.shape, port.dtype) for name, port in plan.inputs.items()] == [
        ("ids", ("B", "T"), "int64"),
        ("extra", ("B", "T", 8), "float32"),
    ]
    assert plan.outputs["logits"].shape == ("B", "T", 3)


def test_keywords_override_the_file_and_its_symbols_follow():
    source = "input(tokens=[B, T, 4])\noutput([B, T, 2])\nh: [B, T, 2] = linear()"
    assert sw.resolve(source, input_shape=(1, 7, 5)).output_shape == (1, 7, 2)
    assert refusal(source, input_shape={"other": (1, 7, 5)}).code == "E_SCHEMA"


def test_a_float_input_sets_the_plans_dtype_unless_the_caller_does():
    source = "input(float16[B, 4])\nrelu()"
    assert sw.resolve(source).dtype == "float16"
    assert sw.resolve(source, dtype="bfloat16").inputs["x"].dtype == "bfloat16"


def test_a_missing_input_shape_says_how_to_give_one():
    error = refusal("relu()\nlinear(3)")
    assert [fault.code for fault in error.errors] == ["E_SCHEMA"]
    assert "input(" in error.fix


@pytest.mark.parametrize(
    ("source", "limits", "named"),
    [
        ("for _ in range(50):\n  relu()", {"max_nodes": 20}, "max_nodes"),
        ("relu()  # a comment", {"max_source_bytes": 10}, "max_source_bytes"),
        ("for _ in range(10**30):\n  relu()", None, "max_steps"),
        (
            "def f0():\n  n = 1 + 1\n"
            + "".join(f"def f{k + 1}():\n  f{k}(); f{k}()\n" for k in range(40))
            + "f40()",
            {"max_steps": 2000},
            "max_steps",
        ),
        ("linear(9**9**9)", None, "bits"),
        ("n = 2\nfor _ in range(99):\n  n = n * n", None, "bits"),
        ("n = x.shape[0] + 1\nfor _ in range(99):\n  n = n * n", None, "too large"),
        ("n = (1,) * 10**15", None, "items"),
        ("n = (1,)\nfor _ in range(99):\n  n = (n, n) + ()", None, "items"),
        ("n = 'a'\nfor _ in range(99):\n  n = n + n", None, "items"),
        ("scale(1e300 * 1e300)", None, "finite"),
        ("relu(" * 300 + ")" * 300, None, "nested"),
        ("linear(" + "1 + " * 50_000 + "1)", None, "nested"),
        ("linear(" + "1 + " * 900 + "1)", None, "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_evaluation_is_bounded(source, limits, named):
    error = refusal(source, input_shape=("B", 4), limits=limits)
    assert error.code == "E_RESOURCE"
    assert named in error.message


@pytest.mark.parametrize(
    ("quotient", "said"),
    [
        ("T // 0", "division by zero"),
        ("T % 0", "division by zero"),
        ("1 / 0.0", "division by zero"),
        ("0 ** -1", "division by zero"),
        ("0 // T", "the value of T"),
    ],
)
def test_a_division_that_has_no_value(quotient, said):
    error = refusal(f"input([B, T])\nlinear({quotient})")
    assert (error.code, error.line) == ("E_ARGUMENT", 2)
    assert said in error.message


@pytest.mark.parametrize("line", ["relu(name={})", "x.shape[{}]", "x.relu({})"])
def test_a_number_that_is_too_long_to_print(line):
    error = refusal("input([B, 4])\n" + line.format("0x" + "f" * 4000))
    assert (error.code, error.line) == ("E_SYNTAX", 2)


def test_an_equation_may_come_before_its_tensors():
    first, last = 'einsum("bi,bj->bij", x, x)', 'einsum(x, x, "bi,bj->bij")'
    assert sw.resolve(first, input_shape=("B", 4)) == sw.resolve(last, input_shape=("B", 4))


def test_a_tensor_in_the_place_of_an_argument():
    with pytest.raises(sw.ShapewrightError, match="must be an integer, not a tensor"):
        sw.resolve("softmax(x, dim=relu())", input_shape=("B", 4))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("calls", ["f(f(x, True), False)", "f(f(x, False), True)"])
@pytest.mark.parametrize(
    "body",
    [
        "if first:\n        h = layer(h)\n    layer(h)",
        "for i in range(2):\n        if first or i:\n            h = layer(h)",
    ],
)
def test_a_warning_says_that_skipped_layers_shift_shared_weights(body, calls):
    source = f"def layer(h):\n    LAYER\n@shared\ndef f(h, first):\n    {body}\n{calls}"
    resolve(source.replace("LAYER", "relu(h)"))
    resolve(source.replace("LAYER", "linear(h, 4)").replace("False", "True"))
    with pytest.warns(UserWarning, match="does not share the weights of f_1_layer_"):
        resolve(source.replace("LAYER", "linear(h, 4)"))
