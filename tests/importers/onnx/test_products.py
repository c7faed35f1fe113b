import numpy as np
import pytest
from support.extent import costly, some_combinations
from support.onnx_nodes import assert_node_agrees, assert_same, run_node

from shapewright import ShapewrightError


def drawn(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-9, 9, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [costly(np.float16), np.float64, np.int32, costly(np.int64)])
def test_matmul_of_each_dtype(dtype):
    a, b = drawn(2, 1, 17, 40, dtype=dtype), drawn(3, 40, 33, dtype=dtype)
    assert_same([run_node("MatMul", a, b)], [a @ b], 1e-14 if dtype == np.float64 else None)


@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 0), (0, 3)), ((0,), (0,)), ((0, 2, 3), (3, 4))],
)
def test_matmul_of_vectors_and_of_nothing(left, right):
    a, b = drawn(*left), drawn(*right)
    assert_same([run_node("MatMul", a, b, free=True)], [np.asarray(a @ b)])


@pytest.mark.parametrize("transposed", [costly(0), 1])
def test_gemm_at_any_size(transposed):
    def operands(rows, depth, columns, bias):
        a, b = drawn(rows, depth), drawn(depth, columns)
        return [a.T, b.T, drawn(*bias)] if transposed else [a, b, drawn(*bias)]

    calls = [operands(3, 1, 5, (3, 1)), operands(2, 0, 3, (2, 3))]
    options = {"transA": transposed, "transB": transposed, "alpha": 0.5, "beta": 2.0, "opset": 7}
    assert_node_agrees("Gemm", *operands(4, 6, 5, (1, 5)), also=calls, **options)


@some_combinations(
    8,
    {
        ("equation", "shapes"): [
            ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
            ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
            ("ij,ij->j", [(1, 4), (3, 4)]),
            ("aB", [(2, 3)]),
            ("iji,k->kj", [(3, 2, 3), (1,)]),
            ("iii", [(3, 3, 3)]),
            (",i,i", [(), (3,), (3,)]),
            ("->", [()]),
            ("ij,jk->ik", [(2, 0), (0, 3)]),
            ("i...,ij->j...", [(2, 0), (2, 3)]),
        ],
        "free": [False, True],
    },
)
def test_einsum(equation, shapes, free):
    operands = [drawn(*shape) for shape in shapes]
    got = run_node("Einsum", *operands, equation=equation, free=free)
    assert_same([got], [np.asarray(np.einsum(equation, *operands))])


@pytest.mark.parametrize("equation", ["i", "ij,jk", "ij->k", "ij->ii", "i.j", "...i...j"])
def test_an_equation_must_fit(equation):
    with pytest.raises(ShapewrightError, match=r"E_CONSTRAINT.*does not fit"):
        run_node("Einsum", drawn(2, 2), equation=equation)


def test_determinants():
    singular_and_swapped = np.float32([[[0, 1], [0, 2]], [[0, 1], [1, 0]]])
    calls = [[singular_and_swapped], [drawn(2, 1, 1)]]
    assert_node_agrees("Det", drawn(3, 7, 7), also=calls)
    assert run_node("Det", drawn(0, 0)) == 1
