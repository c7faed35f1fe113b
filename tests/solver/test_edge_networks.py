"""One network for each kind of fault that resolving valid and invalid networks has shown."""

import pytest

import shapewright as sw


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("rope(heads=1)", ("B", 2, 4)),
        ("rope(heads=2)", ("B", 2, 4)),
        ("drop_path()", ("B", 2, 4)),
        ("dy_tanh()", ("B", 2, 4)),
        ("snake()", ("B", 2, 4)),
        ("snake(channels=2)", ("B", 2, 4)),
        ("transpose(1, 3)", ("B", 2, 4, 1)),
    ],
)
def test_a_rank_that_nothing_gives_is_the_one_that_hndl_assumes(call, shape):
    source = f"reshape(2, 4); {call}; reshape(8)"
    plan = sw.resolve(source, input_shape=("B", 8), output_shape=("B", 8))
    assert plan.nodes[0].output_shapes["out"] == shape


def test_a_rank_that_is_given_later_or_by_a_last_resort_comes_first():
    later = sw.resolve("reshape(2, 2); rope(); max_pool(1)", input_shape=("B", 8))
    assert later.output_shape == ("B", 2, 2, 2)
    source = "h = transpose(reshape(2, 2), 1, 3); flatten(matmul(h, h))"
    with pytest.raises(sw.ShapewrightError, match="not an axis of a tensor of rank 3"):
        sw.resolve(source, input_shape=("B", 4))


@pytest.mark.parametrize(
    ("source", "shape", "output", "code"),
    [
        ("adaptive_avg_pool(3)", (5,), (5,), "E_CONSTRAINT"),
        ("adaptive_avg_pool1d(3)", (5, 2, 2), (5, 2, 2), "E_CONSTRAINT"),
        (
            "broadcast_add(conv(x, 2, kernel_size=1), conv(x, 2, kernel_size=3))",
            (2, 5, 5),
            (2, 5, 5),
            "E_CONSTRAINT",
        ),
    ],
)
def test_a_mistake_gets_its_own_code(source, shape, output, code):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve(source, input_shape=("B", *shape), output_shape=output and ("B", *output))
    assert caught.value.code == code
