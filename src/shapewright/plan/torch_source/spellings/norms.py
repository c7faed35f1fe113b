"""PyTorch's spellings of the normalisations."""

from __future__ import annotations

from shapewright.ir.composites.declaration import Spelling
from shapewright.ir.tensor import Tensor


def _layer_norm(x: Tensor, *_: Tensor | None, eps: float) -> str | None:
    width = x.shape[-1]
    call = f"F.layer_norm({{x}}, ({width},), {{weight}}, {{bias}}, {{eps}})"
    return call if isinstance(width, int) else None


def _rms_norm(x: Tensor, *_: Tensor | None, eps: float) -> str | None:
    width = x.shape[-1]
    return f"F.rms_norm({{x}}, ({width},), {{weight}}, {{eps}})" if isinstance(width, int) else None


def _batch_norm(x: Tensor, mean: Tensor | None = None, *_: object, eps: float) -> str:
    fields = f"{{x}}, {{mean}}, {{variance}}, {{weight}}, {{bias}}, {mean is None}"
    return f"F.batch_norm({fields}, eps={{eps}})"


_SPECTRAL_NORMALIZE = """
def spectral_normalize(weight, left, right, axis, training):
    matrix = weight.transpose(0, axis).flatten(1)
    if training:
        with torch.no_grad():
            left.copy_(F.normalize(torch.mv(matrix, right), dim=0))
            right.copy_(F.normalize(torch.mv(matrix.t(), left), dim=0))
    # The next call overwrites the vectors, perhaps before this one's backward pass.
    return weight / (left.clone() * torch.mv(matrix, right.clone())).sum()
"""


SPELLINGS = {
    "layer_norm": Spelling(_layer_norm),
    "rms_norm": Spelling(_rms_norm),
    "l2_normalize": Spelling("F.normalize({x}, dim={axis}, eps={eps})"),
    # Unlike F.group_norm and F.instance_norm, these calls accept statistics of a single value.
    "group_norm": Spelling("torch.group_norm({x}, {groups}, {weight}, {bias}, {eps})"),
    "instance_norm": Spelling("torch.group_norm({x}, {x}.shape[1], {weight}, {bias}, {eps})"),
    "batch_norm": Spelling(_batch_norm),
    "spectral_normalize": Spelling(
        "spectral_normalize({weight}, {left}, {right}, {axis}, self.training)", _SPECTRAL_NORMALIZE
    ),
}
