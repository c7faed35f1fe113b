"""The language that HNDL defines. The expected results are those of HNDL 0.10."""

import pytest

import shapewright as sw


def resolve(source, **contract):
    return sw.resolve(source, **({"input_shape": ("B", 4), "output_shape": ("B", 4)} | contract))


@pytest.mark.parametrize(
    ("source", "ids"),
    [
        ("A = relu()\nA = relu(A)", "n0 n1"),
        ("A = 3\nb = A\nlinear(b)\nlinear()", "n0 n1"),
        ("def f():\n  linear(W)\nW = 4\nf()", "f_0_n0"),
        ("def f(W):\n  linear(W)\nW = 4\nf(W)", "f_0_n0"),
        ("def f():\n  for W in (4,):\n    linear(W)\nW = 3\nf()", "f_0_n0"),
        ("def f(h):\n  relu(h)\nf(f(x))", "f_1_n0 f_0_n1"),
        ("def f(h: torch.Tensor, w: int | None) -> None:\n  linear(h, w)\nf(x, 4)", "f_0_n0"),
        ("def f(h: 'Tensor', k: tuple[int, int]) -> Tensor:\n  pad(h, k)\nf(x, (0, 0))", "f_0_n0"),
        ("def g():\n  linear(w)\ndef f(w):\n  g()\nf(4)", "f_0_g_0_n0"),
        ("h = x\ndef g():\n  relu(h)\ndef f():\n  h = relu()\n  g()\nf()", "f_0_n0 f_0_g_0_n1"),
        ("for _ in ():\n  relu()", ""),
        ("for x in (4, 4):\n  linear(x)", "n0 n1"),
        ('for w in ("a", "b"):\n  relu(name=w)', "a0 b1"),
        ('for _ in range(2):\n  relu(name="norm1")', "norm1_0 norm1_1"),
        (
            'def f():\n  for _ in range(2):\n    relu(name="a")\nfor _ in range(2):\n  f()',
            "f_0_a0_0 f_0_a0_1 f_1_a1_0 f_1_a1_1",
        ),
        ("def f(h):\n  a = relu(h)\n  relu()\n  return a\nf(x)", "f_0_n0 f_0_n1"),
        ("def f(h):\n  return relu(h)\n  relu()\nf(x)", "f_0_n0"),
        ("def f():\n  return relu(), relu()\na, b = f()\nrelu()", "f_0_n0 f_0_n1 n2"),
        ("def f():\n  out = relu()\n  relu()\nf()", "f_0_n0 f_0_n1"),
        ('def f(name):\n  relu(name=name)\nf(name="k")', "f_0_k"),
        ("def f(p):\n  a, b = p\n  concat(a, b)\nf(split(2))", "n0 f_0_n1"),
        ('def f(i):\n  linear(init=i)\nf({"weight": 0.5})', "f_0_n0"),
        ('S = 0.5\nlinear(init={"weight": normal(std=S)})', "n0"),
        ('def f():\n  a = linear(4)\nf()\nlinear(tie={"weight": "a.weight"})', "f_0_n0 n1"),
        ("a, = chunk(1)\nrelu(a)", "n0 n1"),
        ("add(x, b=x)", "n0"),
        ("é = relu()\nrelu(é)", "n0 n1"),
        ("output = relu()\ninput = relu()", "n0 n1"),
        ("def input():\n  relu()\ninput()", "input_0_n0"),
    ],
)
def test_node_ids(source, ids):
    assert [node.id for node in resolve(source).nodes] == ids.split()


REFUSED = {
    "E_SYNTAX": [
        "x",
        "pass",
        "1 + 2",
        'relu()\n"late docstring"',
        "relu(), relu()",
        "f()\ndef f():\n  relu()",
        "def f():\n  f()\nrelu()",
        "def f():\n  def g():\n    relu()\n  g()",
        "def f(h):\n  return h\nf(x)",
        "def f(*a):\n  relu()",
        "def f(a, a):\n  relu()",
        "@cached\ndef f():\n  relu()",
        "def f(h: Tensr):\n  relu()\nf(x)",
        "def unused():\n  while True:\n    relu()",
        "for _ in range(0):\n  relu()",
        "N = 0\nfor _ in range(N):\n  relu()",
        "for _ in range(1.5):\n  relu()",
        "for _ in range(1, 3):\n  relu()",
        "for _ in range(0, len(x)):\n  relu()",
        "for _ in range(2):\n  h = x",
        "for _ in range(2):\n  relu()\nelse:\n  relu()",
        "for _ in (1, 2):\n  scale(_)",
        "for c in 'ab':\n  relu()",
        "a, a = split(2)",
        "a, *b = split(2)",
        "(a, b), c = split(2), x",
        "relu(normal())",
        'linear(trainable={"weight": normal()})',
        'linear(init={"weight": x})',
        'linear(init={"weight": 0.5, "weight": 1})',
        "linear(bias=True, bias=True)",
        "relu(**{})",
        "relu(*x)",
        "concat((x, x))",
        "scale(1j)",
        "scale(b'a')",
        "scale(-True)",
        "relu(name=f'a')",
        "relu(name='a%d' % 1)",
        "h = relu()\nh()",
        "x.relu()",
        "x.T",
        "x |= relu()",
        "x // 2",
        "x ** x",
        "x > 0",
        "if x:\n  relu()",
        "[relu() for _ in range(2)]",
        "return x",
        "import os",
        "from os import path",
        "__import__('os').system('true')",
        "relu()\0",
        "  relu()\nrelu()",
    ],
    "E_NAME": [
        "linear(W)\nW = 4",
        "for w in (4, 4):\n  linear(w)\nlinear(w)",
        "def f():\n  h = relu()\nf()\nrelu(h)",
        "def f():\n  relu()\ndef f():\n  relu()\nf()",
        "def Block():\n  relu()",
        "relu(name=3)",
        "relu(name=None)",
        "relu(name='n1')\nrelu()",
    ],
    "E_BINDING": [
        "A = 3\nA = relu()",
        "W = 3\ndef f(W):\n  linear(W)\nf(4)",
        "W = 4\nfor W in (4,):\n  linear(W)",
        "for _ in range(2):\n  W = 4\n  linear(W)",
        "add(x, a=x)",
        "add(x, 3)",
        "concat(split(2))",
    ],
    "E_CURRENT": ["chunk(1)", "split(2)\nrelu()"],
    "E_OUTPUT": ["out = 4"],
    "E_OUTPUT_ARITY": ["a, b = x", "for a, b in (1, 2):\n  relu()"],
    "E_ARGUMENT": [
        "relu(x, x)",
        "linear(None)",
        "linear(out_features=x)",
        "def f(a):\n  linear(a)\nf(4, a=4)",
        "def f(a):\n  linear(a)\nf(4, 4)",
        "def f(a):\n  linear(a)\nf(b=4)",
    ],
    "E_CAPTURE": ["linear(x=3)"],
    "E_TRAINABILITY": ["linear(trainable=None)"],
}


@pytest.mark.parametrize(
    ("code", "source"), [(code, source) for code in REFUSED for source in REFUSED[code]]
)
def test_refusals(code, source):
    with pytest.raises(sw.ShapewrightError) as caught:
        resolve(source)
    assert caught.value.code == code
    assert caught.value.line is not None


def test_an_error_has_hndls_attributes():
    with pytest.raises(sw.HNDLError) as caught:
        resolve("for _ in range(3):\n  for w in (4, 0):\n    linear(w)")
    error = caught.value
    assert (error.line, error.column, error.iterations) == (3, 5, ((0, 3), (1, 2)))
    assert str(error).startswith("E_ARGUMENT (line 3, column 5, iteration 0 of 3, 1 of 2): ")


@pytest.mark.parametrize(
    ("source", "codes"),
    [
        ("linear(0)\nrelu(missing)\nnope()", "E_SYNTAX E_NAME E_ARGUMENT"),
        ("unused = relu(x)\nlinear(x, 0)", "E_BINDING E_ARGUMENT"),
        ("linear(0, name='a')\nlinear(4, tie={'bias': 'b.bias'})", "E_ARGUMENT"),
        ("probabilities = relu(x)\nlinear(x, 0)", "E_BINDING E_ARGUMENT"),
        ("add(x, linear(5))\nlinear(0)", "E_ARGUMENT E_CONSTRAINT"),
        ("a, b = nope()\nconcat(a, b)\nlinear()", "E_SYNTAX"),
        ("h = relu()\nadd(hh, relu(x))", "E_NAME"),
        ("w = 1 // 0\nlinear(w)\nlinear(2 * w)\nlinear()", "E_ARGUMENT"),
        ("for _ in range(1000):\n  linear(0)", "E_ARGUMENT"),
    ],
)
def test_each_fault_is_reported_once_and_in_order(source, codes):
    with pytest.raises(sw.ShapewrightError) as caught:
        resolve(source)
    assert [fault.code for fault in caught.value.errors] == codes.split()


@pytest.mark.parametrize("equal", ["True", "1.0"])
def test_an_earlier_call_does_not_vouch_for_an_equal_value(equal):
    with pytest.raises(sw.ShapewrightError, match=r"E_ARGUMENT \(line 2"):
        sw.resolve(f"linear(1)\nlinear({equal})", input_shape=("B", 4))
