"""Shapewright: networks in a few lines, with solved shapes and native code.

Every name is imported when it is first used, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapewright.diagnostics import ShapewrightError as ShapewrightError
    from shapewright.language import Symbol as Symbol
    from shapewright.language import ops as ops
    from shapewright.language import resolve as resolve
    from shapewright.language import resolve_callable as resolve_callable
    from shapewright.language import resolve_file as resolve_file

__version__ = "0.1.0"

_EXPORTS = {
    "diagnostics": "ShapewrightError",
    "language": "Symbol ops resolve resolve_callable resolve_file",
    "native": "Model compile",
    "operators": "Arg Example NodeView Operator Policy Registry declare operator",
    "plan": "Limits Plan PlanDiff PlanProfile",
    "tensor.init": "kaiming_normal kaiming_uniform normal orthogonal truncated_normal uniform "
    "xavier_normal xavier_uniform",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_ALIASES = {"HNDLError": "ShapewrightError", "ResolvedPlan": "Plan"}
_MODULES = ("relations", "testing", "torch", "uir", "zoo")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    original = _ALIASES.get(name, name)
    if original not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[original]}"), original)
    return value
