"""The networks and losses of `examples/`, in plain PyTorch. Layers have the same names."""

from __future__ import annotations

import math

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812


def named(**layers: nn.Module) -> nn.Module:
    holder = nn.Module()
    for name, layer in layers.items():
        holder.add_module(name, layer)
    return holder


class Twin(nn.Module):
    """`forward` takes the arrays of a batch in order, and gives the loss."""

    clip_norm: float | None = None

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.AdamW(self.trained(), 1e-3, fused=True)]

    def trained(self) -> list[nn.Parameter]:
        return [each for each in self.parameters() if each.requires_grad]

    def step(self, optimizers: list[torch.optim.Optimizer], *batch: torch.Tensor) -> float:
        (optimizer,) = optimizers
        optimizer.zero_grad()
        loss = self(*batch)
        loss.backward()
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.trained(), self.clip_norm, foreach=True)
        optimizer.step()
        return loss.item()


class ResidualBlock(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        stride = width // before
        self.conv1, self.norm1 = (
            nn.Conv2d(before, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.conv2, self.norm2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        projection = nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.shortcut = nn.Sequential(*projection) if stride > 1 else nn.Identity()

    def forward(self, x):
        h = self.norm1(self.conv1(x)).relu_()
        return self.norm2(self.conv2(h)).add_(self.shortcut(x)).relu_()


class Finetune(Twin):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.stem_norm = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        widths, self.blocks = (64, 64, 128, 256, 512), []
        for stage in range(1, 5):
            for number in 0, 1:
                self.blocks.append(ResidualBlock(widths[stage - 1 + number], widths[stage]))
                self.add_module(f"stage{stage}_block{number}", self.blocks[-1])
        self.head = nn.Linear(512, 10)
        for layer in self.stem, self.stem_norm, *self.blocks[:6]:
            layer.eval().requires_grad_(False)

    def optimizers(self):
        groups = [{"params": self.trained()[:-2]}, {"params": self.trained()[-2:], "lr": 3e-3}]
        return [torch.optim.AdamW(groups, 3e-4, fused=True)]

    def forward(self, x, target):
        h = F.max_pool2d(self.stem_norm(self.stem(x)).relu_(), 3, 2, 1)
        for block in self.blocks:
            h = block(h)
        return F.cross_entropy(self.head(h.mean((2, 3))), target)


class Adapted(nn.Linear):
    def __init__(self, width: int) -> None:
        super().__init__(width, width)
        self.lora_A, self.lora_B = nn.Linear(width, 8, bias=False), nn.Linear(8, width, bias=False)

    def forward(self, x):
        return super().forward(x) + self.lora_B(self.lora_A(x) * 2)


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, adapted: str = "") -> None:
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        made = {n: Adapted(width) if n in adapted else nn.Linear(width, width) for n in "qkvo"}
        self.attn = named(**{f"{name}_proj": layer for name, layer in made.items()})
        self.ffn = named(up=nn.Linear(width, 4 * width), down=nn.Linear(4 * width, width))

    def attend(self, x, **options):
        projections = self.attn.q_proj, self.attn.k_proj, self.attn.v_proj
        q, k, v = (each(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in projections)
        mixed = F.scaled_dot_product_attention(q, k, v, **options)
        return self.attn.o_proj(mixed.transpose(1, 2).flatten(2))

    def forward(self, x):
        x = x + self.attend(self.norm1(x), is_causal=True)
        return x + self.ffn.down(F.gelu(self.ffn.up(self.norm2(x)), approximate="tanh"))


class CharGpt(Twin):
    clip_norm = 1.0

    def __init__(self, words=256, width=128, length=64, heads=4, depth=4, adapted="") -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(words, width), nn.Embedding(length, width)
        self.blocks = [TransformerBlock(width, heads, adapted) for _ in range(depth)]
        for number, block in enumerate(self.blocks):
            self.add_module(f"block{number}", block)
        self.norm = nn.LayerNorm(width)

    def optimizers(self):
        matrices = [p for name, p in self.named_parameters() if p.ndim > 1 and "posi" not in name]
        others = [p for p in self.parameters() if all(p is not each for each in matrices)]
        groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
        return [torch.optim.AdamW(groups, 1e-3, weight_decay=0.1, fused=True)]

    def forward(self, ids, target):
        h = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        for block in self.blocks:
            h = block(h)
        logits = F.linear(self.norm(h), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), target.flatten())


class Lora(CharGpt):
    clip_norm, optimizers = None, Twin.optimizers

    def __init__(self) -> None:
        super().__init__(50257, 768, 1024, 12, 6, adapted="qv")
        for name, parameter in self.named_parameters():
            parameter.requires_grad_("lora" in name)


class Vae(Twin):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.decoder_pixels = nn.Linear(784, 400), nn.Linear(400, 784)
        self.mean, self.log_variance = nn.Linear(400, 20), nn.Linear(400, 20)
        self.decoder_hidden = nn.Linear(20, 400)

    def optimizers(self):
        return [torch.optim.Adam(self.parameters(), 1e-3, fused=True)]

    def forward(self, picture, noise, target):
        h = F.gelu(self.hidden(picture.flatten(1)))
        mean, log_variance = self.mean(h), self.log_variance(h)
        z = mean + (log_variance * 0.5).exp() * noise
        logits = self.decoder_pixels(F.gelu(self.decoder_hidden(z)))
        error = F.binary_cross_entropy_with_logits(logits, target.flatten(1), reduction="sum")
        return (error + 0.5 * (mean**2 + log_variance.exp() - log_variance - 1).sum()) / len(z)


class Gan(Twin):
    def __init__(self) -> None:
        super().__init__()
        self.generator = named(project=nn.Linear(64, 2048, bias=False))
        for n, (before, width) in enumerate([(128, 64), (64, 32), (32, 1)]):
            self.generator.add_module(f"norm{n}", nn.BatchNorm2d(before))
            up = nn.ConvTranspose2d(before, width, 4, 2, 1, bias=width == 1)
            self.generator.add_module(f"up{n}", up)
        self.critic = named(first=nn.Conv2d(1, 32, 4, 2, 1), verdict=nn.Linear(2048, 1))
        for n, width in enumerate([64, 128]):
            self.critic.add_module(f"down{n}", nn.Conv2d(width // 2, width, 4, 2, 1, bias=False))
            self.critic.add_module(f"norm{n}", nn.BatchNorm2d(width))

    def optimizers(self):
        players = self.generator, self.critic
        return [torch.optim.Adam(p.parameters(), 2e-4, (0.5, 0.999), fused=True) for p in players]

    def forward(self, x, verdict=None):
        """Without a verdict, this is the generator. With one, it is the critic's loss."""
        g, c = self.generator, self.critic
        if verdict is None:
            h = g.project(x).view(-1, 128, 4, 4)
            for norm, up in (g.norm0, g.up0), (g.norm1, g.up1), (g.norm2, g.up2):
                h = up(norm(h).relu_())
            return h.sigmoid()
        h = F.leaky_relu_(c.first(x), 0.2)
        for down, norm in (c.down0, c.norm0), (c.down1, c.norm1):
            h = F.leaky_relu_(norm(down(h)), 0.2)
        logits = c.verdict(h.flatten(1))
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, verdict))

    def step(self, optimizers, real, noise):
        of_generator, of_critic = optimizers
        self.zero_grad()
        fake = self(noise)
        self.critic.requires_grad_(True)
        critic_loss = self(real, 1) + self(fake.detach(), 0)
        critic_loss.backward()
        of_critic.step()
        self.critic.requires_grad_(False)  # Its gradients are not needed again.
        generator_loss = self(fake, 1)
        generator_loss.backward()
        of_generator.step()
        return (critic_loss + generator_loss).item()


class Diffusion(Twin):
    def __init__(self) -> None:
        super().__init__()
        self.when, self.stem = nn.Linear(64, 64), nn.Conv2d(1, 32, 3, padding=1)
        self.down, self.up = nn.Conv2d(32, 64, 4, 2, 1), nn.ConvTranspose2d(64, 32, 2, 2)
        self.noise = nn.Conv2d(32, 1, 3, padding=1)
        for block, width in ("before", 32), ("middle", 64), ("after", 32):
            self.add_module(f"{block}_when", nn.Linear(64, width))
            for layer in "first", "second":
                self.add_module(f"{block}_{layer}_norm", nn.GroupNorm(8, width))
                self.add_module(f"{block}_{layer}_conv", nn.Conv2d(width, width, 3, padding=1))
        frequencies = (torch.arange(32) * -math.log(10000) / 31).exp()
        self.register_buffer("frequencies", frequencies, persistent=False)

    def block(self, name, h, when):
        def layer(part, x):
            normed = getattr(self, f"{name}_{part}_norm")(x)
            return getattr(self, f"{name}_{part}_conv")(F.silu(normed))

        shift = getattr(self, f"{name}_when")(when)[..., None, None]
        return h + layer("second", layer("first", h) + shift)

    def forward(self, noisy, time, noise):
        phases = time * self.frequencies
        when = F.silu(self.when(torch.cat([phases.sin(), phases.cos()], 1)))
        fine = self.block("before", self.stem(noisy), when)
        coarse = self.block("middle", self.down(fine), when)
        return F.mse_loss(self.noise(self.block("after", fine + self.up(coarse), when)), noise)


class Contrastive(Twin):
    def __init__(self) -> None:
        super().__init__()
        for n, (before, width, stride) in enumerate([(1, 16, 1), (16, 32, 2), (32, 64, 2)]):
            self.add_module(f"conv{n}", nn.Conv2d(before, width, 3, stride, 1, bias=False))
            self.add_module(f"norm{n}", nn.BatchNorm2d(width))
        self.hidden, self.features = nn.Linear(1024, 128), nn.Linear(128, 64)

    def forward(self, h):
        for n in range(3):
            h = F.silu(getattr(self, f"norm{n}")(getattr(self, f"conv{n}")(h)))
        features = F.normalize(self.features(F.silu(self.hidden(h.flatten(1)))))
        scores = (features @ features.T / 0.2).fill_diagonal_(-1e9)
        return F.cross_entropy(scores, torch.arange(len(h)).roll(len(h) // 2))


def _windows(x):
    batch, side, _, width = x.shape
    return x.view(batch, side // 4, 4, side // 4, 4, width).transpose(2, 3).reshape(-1, 16, width)


class SwinBlock(TransformerBlock):
    def __init__(self, side: int, shift: int) -> None:
        super().__init__(48, 3)
        self.shift = shift
        self.attn.relative_position_bias_table = nn.Parameter(torch.zeros(49, 3))
        cells = torch.cartesian_prod(torch.arange(4), torch.arange(4))
        offsets = cells[:, None] - cells + 3
        self.register_buffer("places", offsets[..., 0] * 7 + offsets[..., 1], persistent=False)
        band = torch.bucketize(
            torch.arange(side), torch.tensor([side - 4, side - shift]), right=True
        )
        region = _windows((band[:, None] * 3 + band)[None, ..., None])
        self.register_buffer("mask", (region != region.mT)[:, None] * -100.0, persistent=False)

    def forward(self, x):
        (batch, side, _, width), shift = x.shape, self.shift
        h, bias = (
            self.norm1(x),
            self.attn.relative_position_bias_table[self.places].permute(2, 0, 1),
        )
        if shift:
            h, bias = h.roll((-shift, -shift), (1, 2)), (bias + self.mask).repeat(batch, 1, 1, 1)
        h = self.attend(_windows(h), attn_mask=bias)
        h = h.view(batch, side // 4, side // 4, 4, 4, width).transpose(2, 3).reshape(x.shape)
        x = x + (h.roll((shift, shift), (1, 2)) if shift else h)
        return x + self.ffn.down(F.gelu(self.ffn.up(self.norm2(x))))


class Swin(Twin):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.plain, self.shifted = (
            nn.Conv2d(1, 48, 4, 4),
            SwinBlock(8, 0),
            SwinBlock(8, 2),
        )
        self.norm, self.head = nn.LayerNorm(48), nn.Linear(48, 10)

    def optimizers(self):
        return [torch.optim.AdamW(self.parameters(), 2e-3, fused=True)]

    def forward(self, x, target):
        h = self.shifted(self.plain(self.patches(x).permute(0, 2, 3, 1).contiguous()))
        return F.cross_entropy(self.head(self.norm(h).mean((1, 2))), target)


TWINS = {
    "finetune": Finetune,
    "lora": Lora,
    "char_gpt": CharGpt,
    "vae": Vae,
    "gan": Gan,
    "diffusion": Diffusion,
    "contrastive": Contrastive,
    "swin": Swin,
}
