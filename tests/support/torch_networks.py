"""Small networks that between them use most kinds of layer, as seeded PyTorch modules."""

import torch

from shapewright.torch import network

NETWORKS = {
    "convolutional": (
        """
        conv(4, kernel_size=3, padding=1, name="stem")
        batch_norm(name="norm")
        relu()
        resblock(8, stride=2)
        max_pool(2)
        global_avg_pool()
        linear(3, name="head")
        """,
        ("B", 3, 8, 8),
        None,
    ),
    "transformer": (
        """
        h = embedding(11, 8, name="tokens")
        h = add(h, attention(rms_norm(h), 2, causal=True, kv_heads=1))
        transformer_block(2)
        layer_norm()
        linear(bias=False, name="head", tie={"weight": "tokens.weight"})
        """,
        ("B", "T"),
        "int64",
    ),
}


def built(name, **options):
    source, shape, dtype = NETWORKS[name]
    options = {"initialization_seed": 0} | options
    return network(source, input_shape=shape, input_dtype=dtype, **options)


def sample(name, batch=2, length=5):
    generator = torch.Generator().manual_seed(batch)
    if name == "transformer":
        return torch.randint(11, (batch, length), generator=generator)
    return torch.randn(batch, 3, 8, 8, generator=generator)


def gradients(module, result):
    return torch.autograd.grad(result.square().mean(), list(module.parameters()))
