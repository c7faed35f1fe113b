"""Training in machine code: the loss, its gradients and the update are one native call."""

from shapewright.native.training.lora import LoRA
from shapewright.native.training.losses import LOSSES
from shapewright.native.training.optimizers import SGD, Adam, AdamW, Optimizer
from shapewright.native.training.state import SNAPSHOT_PREFIX
from shapewright.native.training.trainer import Evaluation, Trainer

__all__ = [
    "LOSSES",
    "SGD",
    "SNAPSHOT_PREFIX",
    "Adam",
    "AdamW",
    "Evaluation",
    "LoRA",
    "Optimizer",
    "Trainer",
]
