"""`jit`, `grad`, `plan.apply` and the optimizers inside them, against NumPy and PyTorch."""

import collections
import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
from support import backends
from support.training import assert_same_gradients, module_of

import shapewright as sw
from shapewright import tensor as T  # noqa: N812

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((4, 3), np.float32), RNG.standard_normal((3, 5), np.float32)
CLASSES = np.array([0, 4, 2, 1])
NORMED = backends.plan_of("linear(6)\nbatch_norm()\ntanh()\nlinear()", ("B", 3), ("B", 5))
Pair = collections.namedtuple("Pair", "left right")


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


def test_trees_keep_their_structure_and_each_shape_is_traced_once():
    @sw.jit
    def function(tree, *, scale):
        x, (w, nothing) = tree["x"], tree["rest"]
        return {"b": [x @ w * scale, x, x], "a": Pair(nothing, (x.sum(), 2, tree["note"]))}

    tree = {"x": X, "rest": Pair(W, None), "note": "text", "unused": CLASSES}
    for scale in 2.0, -0.5:
        result = function(tree, scale=scale)
        assert list(result) == ["b", "a"] and type(result["a"]) is Pair
        close(result["b"][0], X @ W * scale)
        np.testing.assert_equal(result["b"][1:], [X, X])
        close(result["a"].right[0], X.sum())
        assert (result["a"].left, *result["a"].right[1:]) == (None, 2, "text")
    assert function.compilations == 1
    close(function(tree | {"x": torch.tensor(X).flip(0)[:2]}, scale=1.0)["b"][0], X[:1:-1] @ W)
    assert function.compilations == 2


def test_static_arguments_and_captured_arrays():
    w = W.copy()

    def repeated(x, count):
        return sum(np.arange(5) * (x @ w) + T.linear(x, T.asarray(w).T) for _ in range(count))

    function = sw.jit(repeated, static_argnums=1)
    expected = (X @ W) * (np.arange(5) + 1)
    close(function(X, 2), 2 * expected)
    w[:] = 0  # As in JAX, a trace keeps what it saw.
    close(function(X, 2), 2 * expected)
    close(function(X, count=3), 0 * expected)


def test_equal_static_arguments_that_differ_are_traced_apart():
    function = sw.jit(lambda numbers: T.asarray(numbers[0]), static_argnums=0)
    numbers = [0, 0.0, -0.0, False]
    assert [repr(function((each,)).item()) for each in numbers] == list(map(repr, numbers))


def test_equality_is_of_each_element():
    def compared(x, y):
        return y == 0, y != 4, np.arange(4) == y, x == x.max(), (y > 1) == (y > 2), (y > 1) == 0

    np.testing.assert_equal(sw.jit(compared)(X, CLASSES), compared(X, CLASSES))
    masked = sw.grad(lambda x, y: (x.sum(1) * (y != 0).cast(T.DType.F32)).sum())
    close(masked(X, CLASSES)[:, 0], CLASSES != 0)


def test_a_captured_array_is_read_as_numpy_reads_it():
    def function(x):
        row, parts = np.zeros(3, np.float32), [x - np.uint8([1, 2, 3]), x - np.uint8(1)]
        for place in range(3):
            row[place] = 1
            parts.append(x * row)
        return parts

    close(sw.jit(function)(X), function(X))


def test_numpy_habits_give_numpy_results():
    odd, ones = CLASSES % 2 == 1, np.ones(3, np.uint8)

    def habits(x, y, library):
        powers = 2**x, np.float32(0.5) ** x, 1 ** (x * np.inf), x ** np.int64(3)
        reflected = 9 // (y + 1), 9 % (y + 1), 1 ^ y, odd & (y > 1), odd | (y > 1)
        chosen = library.where(x > 0, X, 0), library.where(x > 0, np.float32(1.5), 0)
        picked = x[np.int64(-1)], x.mean(np.int64(1)), library.minimum(x, ones)
        return len(x), x.ndim, sum([x, x]), *powers, *reflected, *chosen, *picked

    results = sw.jit(lambda x, y: habits(x, y, T))(X, CLASSES)
    for actual, expected in zip(results, habits(X, CLASSES, np), strict=True):
        close(actual, expected)


def test_keywords_slices_and_vectors_are_numpys():
    def habits(x, w):
        folded = x.sum(axis=0), x.max(axis=-1, keepdims=True), x[:1].squeeze(axis=0)
        cut = x[::-1], x[-9:], x[9:0:-2, -2::-1], x[:-9:-3], x.reshape(-1, np.prod(w.shape[:1]))
        return *folded, *cut, x @ x[0], x[0] @ w, x[0] @ x[1], x[0] @ w[None]

    for actual, expected in zip(sw.jit(habits)(X, W), habits(X, W), strict=True):
        assert actual.shape == expected.shape
        close(actual, expected)


def test_keywords_are_pytorchs_too():
    def habits(x, library):
        parts = x.unsqueeze(dim=0).flatten(start_dim=1).chunk(2, dim=1)
        return library.stack(parts, dim=1).mean(dim=(0, 1), keepdim=True)

    close(sw.jit(lambda x: habits(x, T))(X), habits(torch.tensor(X), torch))


def test_a_draw_follows_its_key():
    draw = sw.jit(lambda x, key: (T.randn_like(x, key), T.dropout(x, None, p=0.5)))
    assert (draw(X, 1)[0] != draw(X, 2)[0]).all() and (draw(X, 1)[1] == X).all()


def test_whole_powers_of_two_are_exact():
    exponents = np.arange(-100, 100, dtype=np.float32)
    np.testing.assert_equal(sw.jit(lambda x: 2**x)(exponents), 2**exponents)
    close(sw.grad(lambda x: 2**x)(3.0), 8 * np.log(2))


def test_losses_take_float64():
    def losses(logits):
        return [
            T.cross_entropy(logits, CLASSES),
            T.cross_entropy(logits, CLASSES, class_weights=[1, 2, 3, 4, 5]),
            T.binary_cross_entropy(logits, 1, class_weights=[1, 2]),
        ]

    narrow, wide = sw.jit(lambda x: (losses(x), losses(x.cast(T.DType.F64))))(X @ W)
    assert {each.dtype for each in wide} == {np.dtype(float)}
    close(wide, narrow)


def test_a_gradient_keeps_bytes_and_a_field_named_shape():
    gamma = collections.namedtuple("Gamma", "shape codes")(X, np.ones(2, np.int8))
    gradient = sw.grad(lambda each: each.shape.sum())(gamma)
    assert (gradient.shape == 1).all() and gradient.codes.tobytes() == bytes(2)


def test_binary_targets_may_be_integers_bools_or_lists():
    def losses(x, *targets):
        return [T.binary_cross_entropy(x, each) for each in (*targets, (X > 0).tolist())]

    close(sw.jit(losses)(X, X > 0, (X > 0).astype(int)), [np.logaddexp(0, -abs(X)).mean()] * 3)


def test_outside_jit_a_gradient_leaves_alone_what_lies_beside_other_arrays():
    def loss(x, options):
        return sum(options["reduce"](x * options["scale"]) for _ in range(options["count"]))

    close(sw.grad(loss)(X, {"scale": X, "count": 2, "reduce": T.Tensor.sum}), 2 * X)


def test_a_gradient_is_of_its_own_argument_only():
    def outer(x):
        first = sw.grad(lambda a, b: (a * b * b).sum())(x, x)
        second = sw.grad(lambda a: (a * x).sum())(x)
        # The inner derivative is 1 whatever the outer variable is.
        third = sw.grad(lambda a: (a * sw.grad(lambda b: (a + b).sum())(a)).sum())(x)
        return first, second, third

    close(sw.jit(outer)(X), [X * X, X, np.ones_like(X)])


def test_transformations_compose_in_any_order():
    cube = sw.jit(lambda x, n: sum(x for _ in range(n)) * x * x, static_argnames="n")
    assert sw.grad(sw.grad(cube))(2.0, 3) == 36
    both = sw.value_and_grad(lambda a, b: (a * b * b, {"sum": a + b}), (1, 0), has_aux=True)
    assert sw.jit(both)(2.0, 3.0) == ((18, {"sum": 5}), (12, 9))
    assert sw.grad(lambda a: (a * a, -a), has_aux=True)(3.0) == (6, -3)


def test_a_gradient_penalty_matches_pytorch():
    plan = backends.plan_of("linear(6)\nlayer_norm()\ngelu()\nlinear()", ("B", 3), ("B", 1))

    def penalty(state, x):
        slope = sw.grad(lambda x: plan.apply(state, x).sum())(x)
        return (((slope * slope).sum(1).sqrt() - 1) ** 2).mean()

    module, x = module_of(plan), torch.tensor(X, requires_grad=True)
    (slope,) = torch.autograd.grad(module(x).sum(), x, create_graph=True)
    ((slope.norm(dim=1) - 1) ** 2).mean().backward()
    assert_same_gradients(sw.jit(sw.grad(penalty))(backends.random_state(plan), X), module)


def test_apply_is_in_eval_mode_and_buffers_get_no_gradient():
    state, module = backends.random_state(NORMED), module_of(NORMED).eval()
    step = sw.jit(sw.value_and_grad(lambda s, x, y: T.cross_entropy(NORMED.apply(s, x), y)))
    loss, gradients = step(state, X, CLASSES)
    expected = torch.nn.functional.cross_entropy(module(torch.tensor(X)), torch.tensor(CLASSES))
    expected.backward()
    close(loss, expected.item())
    assert list(gradients) == list(state)
    assert_same_gradients(gradients, module)
    assert np.isnan(step(state, X, CLASSES + 1)[0])
    close(NORMED.apply(state, x=X), module(torch.tensor(X)).detach())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3}),
        ("Adam", {"lr": 0.01, "betas": (0.0, 0.9), "eps": 1e-3, "amsgrad": True}),
        ("AdamW", {"lr": 0.01, "eps": 1e-3, "weight_decay": 0.3}),
    ],
)
def test_a_whole_step_of_training_matches_pytorch(name, options):
    optimizer, module = getattr(sw, name)(**options), module_of(NORMED)
    theirs = getattr(torch.optim, name)(module.parameters(), **options)

    def loss(parameters, buffers, x, y):
        logits, buffers = NORMED.apply_training(parameters | buffers, 0, x)
        return T.cross_entropy(logits, y), buffers

    @sw.jit(donate_argnums=0)
    def step(state, lr, x, y):
        parameters, buffers, moments = state
        slopes, changed = sw.grad(loss, has_aux=True)(parameters, buffers, x, y)
        parameters, moments = optimizer.update(parameters, slopes, moments, lr)
        return parameters, buffers | changed, moments

    parameters, buffers = NORMED.split_state(backends.random_state(NORMED))
    state = parameters, buffers, optimizer.init(parameters)
    for number in range(4):
        theirs.param_groups[0]["lr"] = lr = options["lr"] / (number + 1)
        state = step(state, lr, X, CLASSES)
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(module(torch.tensor(X)), torch.tensor(CLASSES)).backward()
        theirs.step()
    assert (step.compilations, state[2]["steps"]) == (1, 4)
    for key, tensor in module.state_dict().items():
        backends.assert_close((state[0] | state[1])[key], tensor.numpy(), key, 2e-5)


def test_an_optimizer_also_works_outside_jit():
    optimizer = sw.SGD(0.5, momentum=0.9)
    (new, kept), state = optimizer.update([X, CLASSES], [X, 0], optimizer.init([X, CLASSES]))
    close([new, state["momentum_buffer"][0]], [X / 2, X])
    assert kept.tolist() == CLASSES.tolist()


def test_donated_arrays_are_overwritten_only_where_that_is_safe():
    swap = sw.jit(lambda pair, other: (pair[1] + other, pair[0].T * 2), donate_argnums=0)
    square = RNG.standard_normal((20, 20), np.float32)
    square.flags.writeable = False
    first = swap((square, square), square)
    close(first, [2 * square, 2 * square.T])
    second = swap(first, square)
    assert second[0] is first[0] and second[1] is first[1]
    close(second, expected := np.array([2 * square.T + square, 4 * square.T]))
    close(swap(second, second[0]), [expected[1] + expected[0], 2 * expected[0].T])


def test_the_key_decides_dropout():
    plan = backends.plan_of("dropout(0.5)", ("B", 500))
    masked = sw.jit(lambda key, x: plan.apply_training({}, key, x)[0])
    one, again, other = (masked(key, np.ones((2, 500), np.float32)) for key in (1, 1, 2))
    assert (one == again).all() and 0.4 < (one != other).mean() < 0.6


def leaks():
    kept = []
    sw.jit(lambda x: kept.append(x))(X)
    return sw.jit(lambda x: kept[0].sum() + x)(1.0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sw.jit(3), "takes a function"),
        (lambda: sw.jit(abs, static_argnames=1), "takes the names"),
        (lambda: sw.jit(max, static_argnums=1)(X, 0), "use where"),
        (lambda: sw.grad(lambda x: x)(X), "take its .mean()"),
        (lambda: sw.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: sw.grad(lambda x: x, has_aux=True)(1.0), "must return (value, aux)"),
        (lambda: sw.grad(lambda x: x)(3), "write 3.0"),
        (lambda: sw.grad(lambda x: x, 1)(3.0), "of argument 1"),
        (lambda: sw.jit(lambda x: x)({"a": [X, object()]}), "argument 0['a'][1] must hold"),
        (lambda: sw.jit(lambda x: x)(X[:0]), "is empty"),
        (lambda: sw.jit(lambda x: x if x > 0 else -x)(1.0), "use where"),
        (lambda: sw.jit(lambda x: np.mean(np.asarray(x)))(X), "shapewright.tensor"),
        (lambda: sw.jit(lambda x: x, static_argnums=0)([1]), "must be hashable"),
        (lambda: sw.jit(lambda x: x[CLASSES, CLASSES])(X), "must be an integer"),
        (lambda: sw.jit(lambda x: x[T.asarray(CLASSES)])(W.T), "x.gather(ids)"),
        (lambda: sw.jit(lambda x: x.max(dim=1)[0])(X), "its form is max(axes"),
        (lambda: sw.jit(lambda x: x.sum(axis=0, dim=1))(X), "its form is sum(axes"),
        (lambda: sw.jit(lambda x: x.split(2, 0))(X), "its form is split(sizes"),
        (lambda: sw.jit(lambda x, n: x.reshape(n, -1))(X, 2), "static_argnums"),
        (lambda: sw.jit(lambda x: float(x))(1.0), "as a Python number"),
        (lambda: sw.jit(lambda x: x == [1, 2, 3])(X), "a tensor or a number"),
        (lambda: sw.jit(lambda x: (x > 0).mean())(X), ".cast(DType.F32)"),
        (lambda: sw.jit(lambda: T.full((2,), 1, np.int32))(), "DType.F32"),
        (lambda: sw.jit(T.randn_like)(X), "needs a key"),
        (lambda: sw.jit(lambda x: T.dropout(x, p=0.5))(X), "needs a key"),
        (lambda: sw.jit(lambda x: 1 - (x > 0))(X), "can't stand for numbers"),
        (lambda: sw.jit(lambda x: sum([x > 0, x > 1]))(X), "can't stand for numbers"),
        (lambda: sw.jit(lambda x: (x > 0) > 0.5)(X), "can't stand for numbers"),
        (lambda: sw.jit(lambda y: y == CLASSES << 32)(np.int32(0)), "that int32 can't"),
        (lambda: sw.jit(lambda x: x**x)(X), "x.log()"),
        (lambda: sw.jit(lambda x: (-2) ** x)(X), "above 0"),
        (lambda: sw.jit(lambda y: 2**y)(CLASSES), "of floats"),
        (lambda: sw.jit(lambda x: len(x))(1.0), "has no axis 0"),
        (lambda: sw.jit(lambda x: x - None)(X), "a tensor or a number"),
        (lambda: sw.jit(lambda x: x.cast(np.int32))(X), "DType.F32"),
        (lambda: sw.jit(lambda x: T.concat([X, x], 0))(X), "asarray"),
        (lambda: sw.jit(lambda x: T.scan(lambda c, *_: (c, x), [0.0], [x]))(X), "asarray"),
        (lambda: sw.jit(lambda x: T.scan(lambda *_: (x, x), [x], [x]))(X), "([carries], emitted)"),
        (lambda: sw.jit(lambda x: T.scan(lambda *_: ([], x), [], [x]))(1.0), "along a scalar"),
        (lambda: T.cross_entropy(X, CLASSES), "only inside sw.jit"),
        (lambda: sw.jit(lambda x: T.cross_entropy(x @ W, CLASSES, label_smoothing=2))(X), "0 to 1"),
        (leaks, "from another trace"),
        (lambda: NORMED.apply({}, X), "the state lacks nodes.n_n0.weight"),
        (lambda: NORMED.apply({}, W), "must be [B, 3]"),
        (lambda: NORMED.apply({}, X, y=X), "takes x"),
        (lambda: NORMED.apply({}, X.astype(float)), "must be float32, not float64"),
        (lambda: NORMED.apply_training({}, 0, X[:1]), "more than one value"),
        (lambda: sw.SGD().update({"w": W}, {"v": W}, sw.SGD().init(W)), "gradients also has 'v'"),
        (lambda: sw.SGD().update(W, W[0], sw.SGD().init(W)), "of one shape"),
        (lambda: sw.Adam().update(W, W, sw.SGD().init(W)), "this Adam's init"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(sw.ShapewrightError) as caught:
        call()
    assert words in str(caught.value)


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_along_an_axis_never_reaches_another_row(index):
    pick = sw.jit(lambda x, ids: T.take_along(x, ids, axis=1))
    with pytest.raises(sw.ShapewrightError, match=f"index {index} is outside"):
        pick(X, np.array([[0], [index], [1], [2]]))


class Scaler:
    def __init__(self, factor):
        self.factor, self.compiled = factor, sw.jit(self.plain)

    def plain(self, x):
        return x * self.factor

    @sw.jit(static_argnums=0)
    def decorated(self, x):
        return x * self.factor


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_compiled_function_is_copied_without_its_traces(copied):
    scaler = Scaler(2)
    scaler.compiled(X)
    other = copied(scaler)
    other.factor = 3
    close(other.compiled(X), X * 3)
    close(copied(scaler.decorated)(X), X * 2)
    assert copied(Scaler.decorated) is Scaler.decorated


def test_a_compiled_method_is_bound_for_its_profile_too():
    scaler = Scaler(2)
    assert len(scaler.decorated.profile(X, repeats=1)) == 1
    assert scaler.decorated == scaler.decorated and scaler.decorated.compilations
    assert list(inspect.signature(scaler.decorated).parameters) == ["x"]
