"""The table against PyTorch, on PyTorch's own samples for its operators and their gradients."""

import contextlib
import random
from functools import partial

import pytest
import torch
from support.aten_calls import Recorder, repeated
from support.extent import EVERYTHING, some_of
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from shapewright.importers.aten.table import ENTRIES, name_of

aten, prims = torch.ops.aten, torch.ops.prims

MOST_SAMPLES = 40 if EVERYTHING else 2
"""Of one operator. Pools have over a thousand."""
STEMS = {name.partition(".")[0] for name in ENTRIES}
LAYERS = ("conv", "pool", "pad", "_norm", "interpolate", "embedding", "attention", "grid_sample")
LAYERS += ("nn.functional.linear", "softmax")
# What they give is random or undefined. test_backend.py checks the draws.
UNDETERMINED = ("empty", "new_empty", "rand", "bernoulli", "native_dropout.", "uniform", "normal")
INFOS = [
    info
    for info in op_db
    if info.supports_dtype(torch.float32, "cpu") or info.name.startswith("bitwise")
    if {info.aten_name, info.name.removeprefix("nn.functional.")} & STEMS
    or (any(word in info.name for word in LAYERS) and not info.name.startswith("masked"))
    if not any(word in info.name for word in ("linalg", "fractional", "unpool", "_loss", "_bag"))
    if not f"{info.name}.".startswith((*UNDETERMINED, "log_normal"))
]

checked = set()


def calls_of(function, *args, **kwargs):
    """In inference mode, the operators that autograd would decompose arrive whole."""
    with Recorder() as recorder:
        with torch.inference_mode():
            function(*args, **kwargs)
        results = tree_leaves(function(*args, **kwargs))
        if results := [x for x in results if getattr(x, "requires_grad", False)]:
            with contextlib.suppress(RuntimeError):  # PyTorch has no such gradient.
                torch.autograd.backward(results, list(map(torch.randn_like, results)))
    return recorder.calls


def agrees(call, natively):
    """False if the entry refuses the call, which then goes to a decomposition or to PyTorch."""
    pairs = repeated(call, natively=natively)
    for found, expected in pairs or ():
        finite = expected[expected.isfinite()].float()
        scale = max(1, finite.abs().max().item()) if finite.numel() else 1
        atol = 1e-5 * scale if expected.is_floating_point() else 0
        torch.testing.assert_close(
            found, expected, atol=atol, rtol=0, equal_nan=True, msg=lambda text: f"{call}\n{text}"
        )
    return bool(pairs)


def check(calls):
    """The first call of each entry runs as machine code, and the others in the interpreter.

    Returns how many were compared.
    """
    compared = 0
    for call in {str(each): each for each in calls}.values():
        name = name_of(call.target)
        if f"{name}.".startswith(UNDETERMINED):
            continue
        # The interpreter would need 50 GB for the scatter in this one.
        natively = name not in checked or name == "grid_sampler_3d_backward"
        try:
            if not agrees(call, natively):
                continue
        except AssertionError:  # PyTorch's own rounding may be at fault, as in a norm of one value.
            assert agrees(call.computed_in_float64(), natively)
        checked.add(name)
        compared += 1
    return compared


@pytest.mark.parametrize("info", some_of(INFOS, 20), ids=lambda info: info.full_name)
def test_pytorchs_samples(info):
    is_float = info.supports_dtype(torch.float32, "cpu")
    options = {"requires_grad": is_float and info.supports_autograd}
    samples = list(info.sample_inputs("cpu", torch.float32 if is_float else torch.int32, **options))
    samples = random.Random(0).sample(samples, min(len(samples), MOST_SAMPLES))
    assert check(c for s in samples for c in calls_of(info.op, s.input, *s.args, **s.kwargs))


def unsampled_calls():
    """Of the overloads that only tracing or a decomposition gives."""
    x, ids = torch.randn(2, 3, 4), torch.tensor([1, 0, -1])
    norm = [torch.rand(3) + 0.5 for _ in range(4)]
    yield from ((each, x) for each in (aten.lift_fresh_copy.default, prims.view_of.default))
    for each in aten.rsub, aten.remainder, aten.fmod, aten.lt, aten.le, aten.gt:
        yield each.Scalar, x, 0.3
    for each in aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor:
        yield each.Scalar, ids, 6
    yield prims.convert_element_type.default, x * 5, torch.int32
    yield (
        partial(
            prims.iota, start=2, step=-3, dtype=torch.int64, device=x.device, requires_grad=False
        ),
        4,
    )
    yield aten.copy.default, x, x[0, 0]
    yield aten.fill.Tensor, x, torch.tensor(2)
    yield partial(aten.div.Scalar_mode, rounding_mode="floor"), x, 0.3
    yield aten.remainder.Scalar_Tensor, 2.5, x
    yield aten.pow.Scalar, 2.5, x
    yield aten.clamp_max.default, x, 0.2
    yield aten.clamp.default, x, -0.5, 0.2
    yield aten._unsafe_index.Tensor, x, [None, ids]
    yield aten._unsafe_index_put.default, x, [None, ids], x + 1, True
    yield aten.unsafe_split_with_sizes.default, x, [1, 3], 2
    yield aten._native_batch_norm_legit_no_training.default, x, *norm, 0.1, 1e-3
    for is_training in False, True:
        yield aten._native_batch_norm_legit_functional.default, x, *norm, is_training, 0.1, 1e-3
    yield aten.as_strided.default, x.mT, [3, 2], [1, 3], 5
    yield aten.as_strided_scatter.default, x.mT, x[0, :, :2], [3, 2], [1, 3], 5
    yield aten.as_strided_scatter.default, x, x[0, :, :2], [3, 2], [8, 2], 1
    yield aten._weight_norm_interface_backward.default, x, x + 1, *[norm[0][:2, None, None]] * 2, 0
    barred = torch.tensor([[False, False, True], [False, True, False]])
    projections = [torch.randn(each) for each in ((12, 4), 12, (4, 4), 4)]
    rest = [torch.randn(each) for each in (4, 4, 4, 4, (5, 4), 5, (4, 5), 4)]
    for flag, mask, kind in (True, barred, 1), (False, torch.ones(3, 3).triu(1).bool(), 0):
        layer = 4, 2, *projections
        yield aten._native_multi_head_attention.default, x, x, x, *layer, mask, True, flag, kind
        yield (
            aten._transformer_encoder_layer_fwd.default,
            x,
            *layer,
            flag,
            flag,
            1e-5,
            *rest,
            mask,
            kind,
        )
    yield aten.upsample_nearest1d.vec, x, None, [2.0]
    yield aten.upsample_nearest2d.vec, x[None], [6, 12], None
    yield aten.upsample_nearest3d.vec, x[None, None], None, [2.0, 1.0, 3.0]


def test_overloads_without_samples():
    for function, *args in unsampled_calls():
        assert check(calls_of(function, *args)[:1]), function


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_an_operand_wraps_to_a_narrow_dtype_before_it_is_used(dtype):
    x = torch.tensor([0, 7, 100, 127], dtype=dtype)
    for function in torch.remainder, torch.floor_divide, torch.maximum, torch.minimum:
        for other in torch.tensor(300), torch.tensor(-3):
            assert agrees(calls_of(function, x, other)[0], natively=False)
