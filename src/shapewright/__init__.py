"""Shapewright: networks in a few lines, with solved shapes and native code.

Every name is imported when it is first used, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapewright.chat import Chat as Chat
    from shapewright.diagnostics import ShapewrightError as ShapewrightError
    from shapewright.exporting import export as export
    from shapewright.generation import Session as Session
    from shapewright.importers.families.table import resolve_checkpoint as resolve_checkpoint
    from shapewright.importers.loading import from_torch as from_torch
    from shapewright.importers.loading import load as load
    from shapewright.language import Symbol as Symbol
    from shapewright.language import ops as ops
    from shapewright.language import resolve as resolve
    from shapewright.language import resolve_callable as resolve_callable
    from shapewright.language import resolve_file as resolve_file
    from shapewright.native import Model as Model
    from shapewright.native import compile as compile
    from shapewright.native.jit import grad as grad
    from shapewright.native.jit import jit as jit
    from shapewright.native.jit import value_and_grad as value_and_grad
    from shapewright.native.training import SGD as SGD
    from shapewright.native.training import Adam as Adam
    from shapewright.native.training import AdamW as AdamW
    from shapewright.native.training import LoRA as LoRA
    from shapewright.native.training import Trainer as Trainer
    from shapewright.operators import Arg as Arg
    from shapewright.operators import Example as Example
    from shapewright.operators import NodeView as NodeView
    from shapewright.operators import Operator as Operator
    from shapewright.operators import Policy as Policy
    from shapewright.operators import Registry as Registry
    from shapewright.operators import declare as declare
    from shapewright.operators import operator as operator
    from shapewright.pipelines.embedder import Embedder as Embedder
    from shapewright.pipelines.transcriber import Transcriber as Transcriber
    from shapewright.plan import Limits as Limits
    from shapewright.plan import Plan as Plan
    from shapewright.plan.diff import PlanDiff as PlanDiff
    from shapewright.plan.profile import PlanProfile as PlanProfile
    from shapewright.quantization import quantize as quantize
    from shapewright.tensor.init import kaiming_normal as kaiming_normal
    from shapewright.tensor.init import kaiming_uniform as kaiming_uniform
    from shapewright.tensor.init import normal as normal
    from shapewright.tensor.init import orthogonal as orthogonal
    from shapewright.tensor.init import truncated_normal as truncated_normal
    from shapewright.tensor.init import uniform as uniform
    from shapewright.tensor.init import xavier_normal as xavier_normal
    from shapewright.tensor.init import xavier_uniform as xavier_uniform

    HNDLError = ShapewrightError
    ResolvedPlan = Plan

__version__ = "0.1.0"

_EXPORTS = {
    "chat": "Chat",
    "diagnostics": "ShapewrightError",
    "exporting": "export",
    "importers.families.table": "resolve_checkpoint",
    "generation": "Session",
    "importers.loading": "from_torch load",
    "language": "Symbol ops resolve resolve_callable resolve_file",
    "native": "Model compile",
    "native.jit": "grad jit value_and_grad",
    "native.training": "Adam AdamW LoRA SGD Trainer",
    "operators": "Arg Example NodeView Operator Policy Registry declare operator",
    "pipelines.embedder": "Embedder",
    "pipelines.transcriber": "Transcriber",
    "plan": "Limits Plan PlanDiff PlanProfile",
    "quantization": "quantize",
    "tensor.init": "kaiming_normal kaiming_uniform normal orthogonal truncated_normal uniform "
    "xavier_normal xavier_uniform",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_ALIASES = {"HNDLError": "ShapewrightError", "ResolvedPlan": "Plan"}
_MODULES = ("data", "onnx", "relations", "tensor", "testing", "torch", "uir", "weights", "zoo")
__all__ = [*_HOMES, *_ALIASES]


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    original = _ALIASES.get(name, name)
    if original not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[original]}"), original)
    return value
