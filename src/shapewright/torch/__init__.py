"""The PyTorch back end: a plan as an ordinary `nn.Module`."""

from importlib.util import find_spec

if find_spec("torch") is None:
    from shapewright.diagnostics.extras import install_command

    raise ModuleNotFoundError(
        f"shapewright.torch needs shapewright[torch]: {install_command('torch')}", name="torch"
    )

from shapewright.torch.building import (
    build,
    network,
    network_file,
    network_from_callable,
    parameter_counts,
)
from shapewright.torch.cache import InferenceCache
from shapewright.torch.checkpoints import load_weights
from shapewright.torch.modules import GraphModule, Network

__all__ = [
    "GraphModule",
    "InferenceCache",
    "Network",
    "build",
    "load_weights",
    "network",
    "network_file",
    "network_from_callable",
    "parameter_counts",
]


def __dir__() -> list[str]:
    return __all__
