"""Networks as researchers type them, on every back end."""

import numpy as np
import pytest
import torch
from support import backends, onnx_runs
from torch.nn import functional

import shapewright as sw

SWIN = """
input([B, H, W, 8])
M = 4
HEADS = 2

def windows(h):
    return rearrange(h, "b (h p) (w q) c -> (b h w) (p q) c", p=M, q=M)

def block(h, shift):
    b, height, width, c = h.shape
    y = roll(layer_norm(h, name="norm"), shifts=(-shift, -shift), dims=(1, 2))
    qkv = linear(windows(y), 3 * c, name="qkv")
    q, k, v = chunk(rearrange(qkv, "n t (s h d) -> n (s h) t d", s=3, h=HEADS), 3, dim=1)
    scores = q @ transpose(k, -2, -1) * (c // HEADS) ** -0.5
    if shift:
        rows = pad(constant(h, height - shift, width, 1), 0, 0, 0, 0, 0, shift, value=1.0)
        columns = pad(constant(h, height, width - shift, 1), 0, 0, 0, shift, value=2.0)
        region = windows(rows + columns)[..., 0]
        apart = clamp(abs(region[:, :, None] - region[:, None, :]), 0, 1)
        scores += -100 * apart[:, None]
    y = linear(rearrange(softmax(scores, dim=-1) @ v, "n h t d -> n t (h d)"), c, name="proj")
    y = rearrange(y, "(b h w) (p q) c -> b (h p) (w q) c", p=M, h=height // M, w=width // M)
    h += roll(y, shifts=(shift, shift), dims=(1, 2))
    h += linear(gelu(linear(layer_norm(h), 4 * c, name="up")), name="down")
    return h

block(x, shift=2, name="swin")
"""
VAE = """
input([B, 1, 8, 8])
output(image=[B, 1, 8, 8], kl=[B])

h = relu(conv(x, 4, 3, stride=2, padding=1))
mu, log_var = chunk(linear(flatten(h), 6), 2, dim=-1)
z = mu + randn_like(mu) * exp(0.5 * log_var)
kl = -0.5 * sum(1 + log_var - mu**2 - exp(log_var), axis=-1)
h = rearrange(relu(linear(z)), "b (c h w) -> b c h w", c=4)
image = sigmoid(deconv(h, 1, 4, stride=2, padding=1))
"""
U_NET = """
input(x=[B, 3, H, W], t=[B], label=int64[B])
WIDTHS = [4, 8]

def block(h, emb, width):
    y = conv(silu(group_norm(h, 2)), width, 3, padding=1)
    y += linear(silu(emb), width)[:, :, None, None]
    return y + (h if h.shape[1] == width else conv(h, width, 1))

def up(h, emb, skips, width):
    return block(concat(h, skips.pop(), dim=1), emb, width)

emb = linear(sinusoidal_embed(t, 8), 8) + embedding(label, 10)
h = conv(x, WIDTHS[0], 3, padding=1)
skips = []
for i, width in enumerate(WIDTHS):
    h = block(h, emb, width)
    skips.append(h)
    if i < len(WIDTHS) - 1:
        h = avg_pool(h, 2)
for width in reversed(WIDTHS):
    h = up(h, emb, skips, width)
    if skips:
        h = upsample(h, 2)
conv(h, 3, 1)
"""
MIXER = """
input([B, 3, 8, 8])
output([B, 10])

def mlp(h, hidden):
    return linear(gelu(linear(h, hidden)))

h = linear(rearrange(x, "b c (h p1) (w p2) -> b (h w) (p1 p2 c)", p1=4, p2=4), 6)
for _ in range(2):
    h += transpose(mlp(transpose(layer_norm(h), -1, -2), 5), -1, -2)
    h += mlp(layer_norm(h), 12)
linear(mean(layer_norm(h), axis=-2))
"""
TWO_TOWERS = """
input(image=[B, 3, 6, 6], text=int64[B, T])
output([B, B])

def image_tower(h):
    return global_avg_pool(relu(conv(h, 8, 3)))

def text_tower(ids):
    return mean(embedding(ids, 20, 8), dim=1)

a = l2_norm(linear(image_tower(image, trainable=False), 4), dim=-1)
b = l2_norm(linear(text_tower(text)), dim=-1)
a @ b.T * exp(parameter(a, 1))
"""
NETWORKS = {"swin": SWIN, "vae": VAE, "u_net": U_NET, "mixer": MIXER, "two_towers": TWO_TOWERS}


@pytest.mark.parametrize("name", NETWORKS)
def test_it_resolves_as_typed_and_the_back_ends_agree(name):
    plan = sw.resolve(NETWORKS[name])
    loaded = sw.Plan.from_json(plan.to_json())
    assert loaded.to_json() == plan.to_json()
    state, inputs = backends.random_state(plan), backends.random_inputs(plan)
    expected = backends.run("torch", plan, state, inputs)
    backends.assert_gives(expected, loaded, state, inputs, ["interpreter", "native"])
    onnx_runs.assert_agrees(plan)


def test_the_swin_block_is_the_published_one():
    plan = sw.resolve(SWIN)
    assert plan.requirements == ("H % 4 == 0", "W % 4 == 0")
    state, inputs = backends.random_state(plan), backends.random_inputs(plan, H=8, W=12)
    layers = {node.id: node for node in plan.nodes}
    norms = [name for name, node in layers.items() if node.operator.alias == "layer_norm"]

    def weights(node):
        return [torch.from_numpy(state[f"nodes.n_{node}.{path}"]) for path in ("weight", "bias")]

    def partition(h):
        return h.unflatten(1, (2, 4)).unflatten(3, (3, 4)).transpose(2, 3).flatten(3, 4)

    x = torch.from_numpy(inputs["x"])
    regions = torch.zeros(1, 8, 12, 1)
    bands = slice(0, -4), slice(-4, -2), slice(-2, None)
    for number in range(9):
        regions[:, bands[number // 3], bands[number % 3]] = number
    regions = partition(regions)
    mask = -100.0 * (regions != regions.mT).unsqueeze(3)
    y = partition(functional.layer_norm(x, (8,), *weights(norms[0])).roll((-2, -2), (1, 2)))
    q, k, v = functional.linear(y, *weights("swin_qkv")).unflatten(-1, (3, 2, 4)).unbind(-3)
    heads = (each.transpose(-2, -3) for each in (q, k, v))
    y = functional.scaled_dot_product_attention(*heads, mask).transpose(-2, -3).flatten(-2)
    y = functional.linear(y, *weights("swin_proj")).unflatten(3, (4, 4)).transpose(2, 3)
    x = x + y.reshape(x.shape).roll((2, 2), (1, 2))
    y = functional.linear(functional.layer_norm(x, (8,), *weights(norms[1])), *weights("swin_up"))
    expected = x + functional.linear(functional.gelu(y), *weights("swin_down"))
    backends.assert_gives(expected, plan, state, inputs, ["torch", "native"])


@pytest.mark.parametrize("name", ["swin", "u_net", "two_towers"])
def test_a_native_step_is_that_of_pytorch(name):
    plan = sw.resolve(NETWORKS[name])
    state, inputs = backends.random_state(plan), backends.random_inputs(plan)
    module = backends.torch_module(plan, state).train()
    tensors = {key: torch.from_numpy(array) for key, array in inputs.items()}
    (result,) = backends.call_module(module, tensors).values()
    target = np.ones(result.shape, np.float32)
    functional.mse_loss(result, torch.from_numpy(target)).backward()
    torch.optim.SGD(module.parameters(), lr=0.5).step()
    trainer = sw.Trainer(plan, loss="mse", optimizer=sw.SGD(lr=0.5), weights=state, threads=1)
    trainer.step(inputs, target)
    trained = trainer.state_dict()
    for key, expected in module.state_dict().items():
        backends.assert_close(trained[key], expected, key, tolerance=1e-4)


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        ("int(x.shape[-1] * 8 / 3)", 21),
        ("int(-2.5) + 5", 3),
        ("int(x.shape[1] * 2) - 2 * x.shape[1] + 1", 1),
    ],
)
def test_int_makes_a_width_of_a_ratio(width, expected):
    assert sw.resolve(f"input([B, T, 8])\nlinear({width})").output_shape == ("B", "T", expected)


@pytest.mark.parametrize("given", ["", "x", '"8"', "8, 2", "[8]"])
def test_int_takes_one_number(given):
    with pytest.raises(sw.ShapewrightError, match="int takes one number"):
        sw.resolve(f"input([B, 8])\nlinear(int({given}))")
