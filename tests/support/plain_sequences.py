"""Pieces of sequence models in plain PyTorch. `state` maps paths to tensors."""

import math

import torch
import torch.nn.functional as F  # noqa: N812

ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


def call(name, *inputs, **options):
    """The config that calls one operator."""
    return f"{name}({', '.join([*inputs, *(f'{k}={v!r}' for k, v in options.items())])})"


def under(state, prefix):
    start = f"{prefix}."
    return {path.removeprefix(start): t for path, t in state.items() if path.startswith(start)}


def project(state, name, x, equalized=False):
    weight = state[f"{name}.weight"] / (math.sqrt(x.shape[-1]) if equalized else 1)
    return F.linear(x, weight, state.get(f"{name}.bias"))


def rms(x, gain, eps):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * gain


def feed_forward(state, x, activation="gelu", equalized=False):
    up = project(state, "up", x, equalized)
    is_gated = "gate.weight" in state
    hidden = F.silu(project(state, "gate", x)) * up if is_gated else ACTIVATIONS[activation](up)
    return project(state, "down", hidden, equalized)


def frequency(plain, length, scaling, scale):
    wavelength = 2 * math.pi / plain
    if scaling == "yarn":
        kept = min(max((length - wavelength) / (length - length / 32), 0), 1)
    elif scaling == "llama3":
        ramp = min(max((wavelength - 2048) / 6144, 0), 1)
        kept = 1 - ramp**2 * (3 - 2 * ramp)
    else:
        kept = scaling != "linear"
    return kept * plain + (1 - kept) * plain / scale


def rotate(x, theta=10000.0, rope_scaling="none", rope_scale=1.0, spatial_shape=None):
    """Rope on `[B, T, heads, h]`, as a product of complex numbers."""
    _, length, _, width = x.shape
    if rope_scaling == "ntk":
        theta *= rope_scale ** (width / max(width - 2, 1))
    count = width // (4 if spatial_shape else 2)
    speeds = [
        frequency(theta ** (-j / count), length, rope_scaling, rope_scale) for j in range(count)
    ]
    places = [divmod(t, spatial_shape[1]) if spatial_shape else [t] for t in range(length)]
    angles = torch.tensor([[at * speed for at in place for speed in speeds] for place in places])
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)[:, None]
    return torch.cat([turned.real, turned.imag], -1)


def mix(q, k, v, real=None, *, scale=None, bias=0, causal=False, window_size=0, logit_softcap=0):
    """Attention on `[B, T, heads, h]`, with the heads joined."""
    k, v = (each.repeat_interleave(q.shape[2] // each.shape[2], 2) for each in (k, v))
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * (scale or q.shape[3] ** -0.5)
    if logit_softcap:
        scores = logit_softcap * torch.tanh(scores / logit_softcap)
    scores = scores + bias
    for i in range(q.shape[1]):
        for j in range(k.shape[1]):
            if (causal and j > i) or 0 < window_size <= abs(i - j):
                scores[:, :, i, j] = -math.inf
    if real is not None:
        scores = scores.masked_fill(~real[:, None, None], -math.inf)
    return torch.einsum("bhij,bjhd->bihd", scores.softmax(-1).nan_to_num(), v).flatten(2)


def fading_memory(q, k, v, decay, rate=None):
    """The recurrence of linear attention on `[B, T, heads, h]`, a token at a time."""
    memory, results = k.new_zeros(*k[:, 0].shape, v.shape[3]), []
    for t in range(q.shape[1]):
        memory = decay[:, t, :, :, None] * memory
        value = v[:, t]
        if rate is not None:
            value = rate[:, t] * (value - torch.einsum("bhkv,bhk->bhv", memory, k[:, t]))
        memory = memory + torch.einsum("bhk,bhv->bhkv", k[:, t], value)
        results.append(torch.einsum("bhkv,bhk->bhv", memory, q[:, t]))
    return torch.stack(results, 1)


def causal_filter(x, weight, bias=None):
    """A depthwise convolution of `[B, T, C]` that reads no later token."""
    full = F.conv1d(x.mT, weight, bias, padding=weight.shape[2] - 1, groups=x.shape[2])
    return full[..., : x.shape[1]].mT
