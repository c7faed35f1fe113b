"""Convolutions and transposed convolutions, against plain PyTorch."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support.backends import assert_gives, assert_matches, constant_state, plan_of

import shapewright as sw

SIGNAL, IMAGE, VOLUME = ("B", 4, 9), ("B", 4, 7, 8), ("B", 4, 4, 5, 6)
SHAPES = {1: SIGNAL, 2: IMAGE, 3: VOLUME}
SUFFIXES = {1: "1d", 2: "", 3: "3d"}


def call(name, axes, **options):
    return f"{name}{SUFFIXES[axes]}({', '.join(f'{k}={v!r}' for k, v in options.items())})"


def functional(name, axes, **options):
    function = getattr(F, f"{name}{axes}d")
    return lambda state, x: function(x, state["weight"], state.get("bias"), **options)


def same_amounts(extents, kernel, stride, dilation):
    """TensorFlow's rule, in the order of `F.pad`."""
    totals = [
        max((math.ceil(n / stride) - 1) * stride + dilation * (kernel - 1) + 1 - n, 0)
        for n in reversed(extents)
    ]
    return [amount for total in totals for amount in (total // 2, total - total // 2)]


@pytest.mark.parametrize(
    ("axes", "kernel", "options"),
    [
        (1, 3, {"stride": 2, "padding": 2, "dilation": 2, "groups": 2}),
        (1, 1, {"stride": 3}),
        (2, (3, 2), {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 3)}),
        (2, 3, {"groups": 4, "padding": 3}),
        (2, 2, {"stride": 2, "groups": 2}),
        (2, 6, {"stride": 3, "padding": 1, "groups": 2}),
        (3, (2, 3, 1), {"stride": (1, 2, 3), "padding": (0, 1, 0), "groups": 2}),
    ],
)
@pytest.mark.parametrize(("ours", "theirs"), [("conv", "conv"), ("deconv", "conv_transpose")])
def test_window_options(ours, theirs, axes, kernel, options):
    source = call(ours, axes, out_channels=8, kernel_size=kernel, bias=axes != 1, **options)
    assert_matches(functional(theirs, axes, **options), source, SHAPES[axes])


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (3, {"stride": 2, "padding": 1, "output_padding": (1, 0)}),
        (3, {"stride": 3, "padding": 1, "output_padding": 2}),
        ((6, 4), {"stride": (3, 4), "padding": (2, 1), "output_padding": (0, 3)}),
        (2, {"dilation": 3, "output_padding": 2}),
        (2, {"stride": (3, 4), "dilation": 2, "output_padding": (2, 1)}),
    ],
)
def test_output_padding(kernel, options):
    source = call("deconv", 2, out_channels=2, kernel_size=kernel, **options)
    assert_matches(functional("conv_transpose", 2, **options), source, ("B", 3, "H", "W"))


@pytest.mark.parametrize(("ours", "theirs"), [("conv", "conv"), ("deconv", "conv_transpose")])
def test_depthwise(ours, theirs):
    source = f'{ours}(kernel_size=3, groups="depthwise")'
    assert plan_of(source, IMAGE).nodes[0].args["groups"] == 4
    assert_matches(functional(theirs, 2, groups=4), source, IMAGE)


@pytest.mark.parametrize(("name", "axis"), [("conv", 0), ("deconv", 1)])
def test_spectral_norm(name, axis):
    def reference(state, x):
        paths = ("original", "0._u", "0._v")
        weight, u, v = (state[f"parametrizations.weight.{path}"] for path in paths)
        weight = weight / (u @ weight.transpose(0, axis).flatten(1) @ v)
        return (F.conv_transpose2d if axis else F.conv2d)(x, weight, state["bias"])

    assert_matches(reference, f"{name}(3, kernel_size=2, spectral_norm=True)", IMAGE)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_padding_modes(axes, mode):
    plain = functional("conv", axes)
    assert_matches(
        lambda state, x: plain(state, F.pad(x, [2] * 2 * axes, mode)),
        call("conv", axes, out_channels=2, kernel_size=3, padding=2, padding_mode=mode),
        SHAPES[axes],
    )


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(4, 1, 1), (3, 2, 2), (2, 3, 1)])
def test_same_padding_at_any_size(kernel, stride, dilation, mode):
    def reference(state, x):
        amounts = same_amounts(x.shape[2:], kernel, stride, dilation)
        padded = F.pad(x, amounts, mode.replace("zeros", "constant"))
        return functional("conv", 2, stride=stride, dilation=dilation)(state, padded)

    options = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding_mode": mode}
    source = call("conv", 2, out_channels=2, padding="same", **options)
    assert_matches(reference, source, ("B", 2, "H", "W"), sizes={"H": 7, "W": 6})


@pytest.mark.parametrize(
    ("source", "signal", "expected"),
    [
        ('conv1d(1, 3, stride=2, padding="same", bias=False)', range(1, 7), [6, 12, 11]),
        ('conv1d(1, 4, padding="same", bias=False)', range(1, 5), [6, 10, 9, 7]),
    ],
)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_same_puts_the_odd_cell_on_the_right(source, signal, expected, is_symbolic):
    plan = plan_of(source, ("B", 1, "T" if is_symbolic else len(signal)))
    assert_gives([[expected]], plan, constant_state(plan), [[signal]])


@pytest.mark.parametrize("mode", ["zeros", "replicate"])
def test_causal_convolution_with_channels_last(mode):
    def reference(state, x):
        padded = F.pad(x.mT, (4, 0), mode.replace("zeros", "constant"))
        return functional("conv", 1, stride=2, dilation=2)(state, padded).mT

    options = {"stride": 2, "dilation": 2, "causal": True, "channels_last": True}
    source = call("conv", 1, out_channels=3, kernel_size=3, padding_mode=mode, **options)
    assert_matches(reference, source, ("B", "T", 2), sizes={"T": 7})


@pytest.mark.parametrize(("kernel", "stride"), [(5, 2), (4, 2), (3, 3), (2, 4), (3, 1)])
@pytest.mark.parametrize("option", ["causal=True", 'padding="same"'])
def test_a_transposed_convolution_that_multiplies_the_length(option, kernel, stride):
    def reference(state, x):
        whole = functional("conv_transpose", 1, stride=stride, output_padding=stride - 1)(state, x)
        start = 0 if "causal" in option else max(kernel - stride, 0) // 2
        return whole[..., start : start + x.shape[2] * stride]

    assert_matches(reference, f"deconv1d(2, {kernel}, stride={stride}, {option})", ("B", 3, "T"))


@pytest.mark.parametrize(
    ("source", "fan"), [("conv(64, kernel_size=3, groups=2)", 18), ("deconv1d(64, 5)", 320)]
)
def test_initial_values_fill_their_range(source, fan):
    plan = plan_of(source, SIGNAL if "1d" in source else IMAGE)
    built = sw.torch.build(plan, initialization_seed=0).state_dict()
    for state in (built, sw.compile(plan, seed=0).state_dict()):
        for values in state.values():
            assert 0.8 < np.abs(np.asarray(values)).max() * math.sqrt(fan) <= 1


@pytest.mark.parametrize(("length", "extra"), [(8, 1), (7, 0)])
def test_output_padding_is_solved(length, extra):
    source = "conv1d(1,3,stride=2,padding=1); deconv1d(1,3,stride=2,padding=1,output_padding=...)"
    plan = plan_of(source, ("B", 1, length), ("B", 1, length))
    assert plan.nodes[1].args["output_padding"] == extra


@pytest.mark.parametrize(
    ("source", "output", "solved"),
    [
        ("conv1d(4,3); conv1d(8,3); flatten(); linear(1, in_features=48)", ("B", 1), 10),
        ("deconv1d(1, 3, stride=4, padding=1)", ("B", 1, 17), 5),
        ("deconv1d(1, 3, stride=4, causal=True)", ("B", 1, 12), 3),
        ("conv1d(1, 5, causal=True)", ("B", 1, 3), 3),
    ],
)
def test_the_input_length_is_solved(source, output, solved):
    assert plan_of(source, ("B", 1, "?"), output).input_shape == ("B", 1, solved)


@pytest.mark.parametrize(
    "source",
    [
        "conv1d(1, 3, stride=2, dilation=2)",
        'conv1d(1, 3, padding=3, padding_mode="reflect")',
        'conv1d(1, 3, padding=3, padding_mode="circular")',
        'conv1d(1, 8, stride=3, padding="same", padding_mode="reflect")',
        'conv1d(1, 4, causal=True, padding_mode="reflect")',
        "deconv1d(1, 2, stride=2, padding=3)",
    ],
)
def test_requirements_accept_exactly_the_lengths_that_torch_runs(source):
    plan = plan_of(source, ("B", 1, "T"))
    args = plan.nodes[0].args
    options = {name: args[name] for name in ("stride", "dilation")}
    weight = torch.ones(1, 1, args["kernel_size"])

    def in_torch(length):
        x, amounts = torch.ones(1, 1, length), [args["padding"]] * 2
        if source.startswith("deconv"):
            return F.conv_transpose1d(x, weight, padding=args["padding"], **options)
        if args["padding"] == "same":
            amounts = same_amounts([length], args["kernel_size"], **options)
        elif args.get("causal"):
            amounts = [args["kernel_size"] - 1, 0]
        return F.conv1d(F.pad(x, amounts, args.get("padding_mode", "constant")), weight, **options)

    for length in range(1, 9):
        try:
            expected = in_torch(length).shape[2]
        except RuntimeError:
            expected = 0
        if expected:
            assert plan.bind(T=length).output_shape[2] == expected
        else:
            with pytest.raises(sw.ShapewrightError, match="E_CONSTRAINT"):
                plan.bind(T=length)


@pytest.mark.parametrize(
    ("source", "shape", "output", "code"),
    [
        ("conv(4)", IMAGE, None, "E_ARGUMENT"),
        ("conv(4, kernel_size=8)", IMAGE, None, "E_CONSTRAINT"),
        ("conv(6, kernel_size=1, groups=3)", IMAGE, None, "E_CONSTRAINT"),
        ("conv(6, kernel_size=1, groups=4)", IMAGE, None, "E_CONSTRAINT"),
        ('conv(8, kernel_size=1, groups="depthwise")', IMAGE, None, "E_CONSTRAINT"),
        ('conv(4, policy="down2")', IMAGE, None, "E_CONSTRAINT"),
        ('conv(4, policy="same3", stride=2)', IMAGE, None, "E_POLICY_CONFLICT"),
        ("conv(4, kernel_size=1)", ("B", "C", 3, 3), None, "E_CONSTRAINT"),
        ("conv1d(4, 3)", IMAGE, None, "E_CONSTRAINT"),
        ("conv1d(4, 3, causal=True, padding=1)", SIGNAL, None, "E_ARGUMENT"),
        ('conv1d(4, 3, causal=True, padding="same")', SIGNAL, None, "E_ARGUMENT"),
        ("conv1d(1, 3, stride=2)", ("B", 1, "?"), ("B", 1, 4), "E_AMBIGUOUS"),
        ("deconv1d(4, 3, causal=True, padding=1)", SIGNAL, None, "E_ARGUMENT"),
        ("deconv1d(4, 3, stride=2, output_padding=2)", SIGNAL, None, "E_ARGUMENT"),
        ('deconv1d(4, 3, stride=2, output_padding=1, padding="same")', SIGNAL, None, "E_ARGUMENT"),
        ("deconv1d(4, 3, stride=2, output_padding=...)", SIGNAL, ("B", 4, 21), "E_CONSTRAINT"),
        ('deconv1d(1, policy="up2")', ("B", 1, "?"), ("B", 1, 7), "E_CONSTRAINT"),
    ],
)
def test_refusals(source, shape, output, code):
    with pytest.raises(sw.ShapewrightError) as caught:
        plan_of(source, shape, output)
    assert caught.value.code == code
