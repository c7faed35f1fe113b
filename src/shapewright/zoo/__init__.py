"""Definitions that ship with the package. The module is callable: `sw.zoo("resnet18")`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any

from shapewright.diagnostics import ShapewrightError, closest, listed
from shapewright.language import resolve_file
from shapewright.plan import Plan

__all__ = ["CHECKPOINTS", "NAMES", "imagenet_classes", "path_of", "plan"]

_FOLDER = Path(__file__).parent
_RESOLVING_OPTIONS = frozenset(resolve_file.__kwdefaults__ or ())

NAMES = tuple(sorted(path.stem for path in _FOLDER.glob("*.hndl")))

# The published weights that each definition loads unchanged.
CHECKPOINTS: Mapping[str, str] = MappingProxyType(
    {
        "distilgpt2": "hf://distilbert/distilgpt2",
        "gpt2": "hf://openai-community/gpt2",
        "minilm": "hf://sentence-transformers/all-MiniLM-L6-v2",
        "resnet18": "hf://timm/resnet18.a1_in1k",
        "resnet50": "hf://timm/resnet50.a1_in1k",
        "smollm2_135m": "hf://HuggingFaceTB/SmolLM2-135M-Instruct",
        "vit_base": "hf://google/vit-base-patch16-224",
    }
)
CLASSIFIERS = ("lenet", "mobilenet_v2", "resnet18", "resnet50", "vit_base")


def plan(name: str, **options: Any) -> Plan:
    """The plan of a shipped definition, given its arguments and the options of `resolve_file`."""
    own = {key: options.pop(key) for key in [*options] if key not in _RESOLVING_OPTIONS}
    arguments = {**(options.pop("arguments", None) or {}), **own}
    return resolve_file(path_of(name), arguments=arguments, **options)


def path_of(name: str) -> Path:
    """The file of a shipped definition, to read or to copy."""
    if name not in NAMES:
        near = closest(str(name), NAMES)
        fix = f"did you mean {near}?" if near else f"it has {listed(NAMES)}"
        raise ShapewrightError("E_NAME", f"the zoo has no {name!r:.60}", fix=fix)
    return _FOLDER / f"{name}.hndl"


def imagenet_classes() -> list[str]:
    """The names of the 1,000 ImageNet classes, in the order of a classifier's outputs."""
    lines = (_FOLDER / "imagenet.txt").read_text("utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def __dir__() -> list[str]:
    return __all__


class _Zoo(ModuleType):
    __call__ = staticmethod(plan)


sys.modules[__name__].__class__ = _Zoo
