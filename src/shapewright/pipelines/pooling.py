"""What sentence-transformers puts after an encoder, as further lines of its definition."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from shapewright.diagnostics import ShapewrightError, read_source
from shapewright.importers.families.config import Config
from shapewright.ir.arrays import Array
from shapewright.language import resolve
from shapewright.plan import Plan
from shapewright.plan.state import state_key
from shapewright.weights import companion, companion_json, read_checkpoint
from shapewright.weights.locations import IfUnknown
from shapewright.weights.rules import source_of

# Each encoder's definition has its mask in `real`.
_MEAN = 'pool_tokens(states, "mean", mask=real)'
_ROOT_OF_COUNT = "sqrt(sum(cast(real), 1, keepdim=True))"
# By each way's name, and its name among the older flags. They are joined in this order.
_POOLINGS = {
    ("cls", "cls_token"): 'pool_tokens(states, "first")',  # Padding is on the right.
    ("max", "max_tokens"): 'pool_tokens(states, "max", mask=real)',
    ("mean", "mean_tokens"): _MEAN,
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): f"broadcast_mul({_MEAN}, {_ROOT_OF_COUNT})",
    ("lasttoken", "lasttoken"): 'pool_tokens(states, "last", mask=real)',
}
_BY_NAME = {name: line for (name, _), line in _POOLINGS.items()}
_ACTIVATIONS = {
    "torch.nn.modules.activation.Tanh": "tanh()",
    "torch.nn.modules.activation.ReLU": "relu()",
    "torch.nn.modules.activation.GELU": "gelu()",
    "torch.nn.modules.linear.Identity": "",
}


class Stage(NamedTuple):
    """One entry of `modules.json`."""

    kind: str
    location: str

    @property
    def config(self) -> Config:
        return Config(self.location, companion_json(self.location, "config.json"))


def has_pooling(location: str, if_unknown: IfUnknown) -> bool:
    path = companion(location, "modules.json", if_unknown)
    return path is not None and '.Pooling"' in read_source(path, code="E_FILE").text


def stages_of(location: str, if_unknown: IfUnknown) -> list[Stage]:
    """The encoder, and then what follows it. Empty if the checkpoint does not say."""
    if (path := companion(location, "modules.json", if_unknown)) is None:
        return []
    text = read_source(path, code="E_FILE").text
    try:
        entries = [(x["type"].split("."), PurePosixPath(x["path"])) for x in json.loads(text)]
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ShapewrightError("E_FILE", f"{path} is malformed: {error!r}") from None
    if any(folder.is_absolute() or ".." in folder.parts for _, folder in entries):
        raise ShapewrightError("E_FILE", f"{path} names a folder outside its own")
    stages = [
        Stage(
            kind[-1] if kind[0] == "sentence_transformers" else ".".join(kind),
            "/".join([location.removesuffix("/"), *folder.parts, ""]) if folder.parts else location,
        )
        for kind, folder in entries
    ]
    kinds = [stage.kind for stage in stages]
    expected = [("Transformer",), ("Pooling",), *[("Dense", "Normalize")] * len(kinds)]
    for kind, allowed in zip([*kinds, "its end"][: max(len(kinds), 2)], expected, strict=False):
        if kind not in allowed:
            raise ShapewrightError(
                "E_UNSUPPORTED",
                f"{path} has {kind:.80} where only {' or '.join(allowed)} is implemented",
                fix="sw.load gives the encoder's hidden states",
            )
    return stages


def pooled_plan(encoder: Plan, stages: list[Stage], pooling: str | None, kept: int | None) -> Plan:
    """`encoder` and its `stages`, as one network, of whose result so many numbers are `kept`.

    `pooling` replaces the checkpoint's.
    """
    source = source_of(encoder)
    assert source is not None
    ways = _stated_poolings(stages[1].config) if pooling is None else [_named(pooling)]
    lines = ["states = identity()", f"concat({', '.join(ways)})" if len(ways) > 1 else ways[0]]
    for number, stage in enumerate(stages[2:]):
        lines += _dense(stage.config, number) if stage.kind == "Dense" else ["l2_norm(eps=1e-12)"]
    text = "\n".join([source.text, *lines])
    plan = resolve(text)
    return (
        resolve(f"{text}\nidentity()[:, :{kept}]")
        if kept and kept < int(plan.output_shape[1])
        else plan
    )


def pooled_weights(location: str, stages: list[Stage]) -> str | Mapping[str, Array]:
    """The checkpoint for `pooled_plan`, whose encoder's is at `location`."""
    own = {
        state_key(f"dense{number}", name.removeprefix("linear.")): array
        for number, stage in enumerate(stages[2:])
        if stage.kind == "Dense"
        for name, array in read_checkpoint(stage.location).items()
    }
    return read_checkpoint(location) | own if own else location


def _named(pooling: Any) -> str:
    if not isinstance(pooling, str) or pooling not in _BY_NAME:
        message = f"pooling must be {' or '.join(_BY_NAME)}, not {pooling!r:.60}"
        raise ShapewrightError("E_ARGUMENT", message)
    return _BY_NAME[pooling]


def _stated_poolings(config: Config) -> list[str]:
    if not config.options:
        raise ShapewrightError("E_FILE", f"{config.location} has no config.json")
    config.require(pooling_mode_weightedmean_tokens=False)
    if stated := config.get("pooling_mode"):
        names = stated if isinstance(stated, list) else [stated]
        each = (Config(config.location, {"pooling_mode": name}) for name in names)
        return [one.choice("pooling_mode", _BY_NAME, "") for one in each]
    flagged = [line for (_, flag), line in _POOLINGS.items() if config.flag(f"pooling_mode_{flag}")]
    return flagged or [_MEAN]


def _dense(config: Config, number: int) -> list[str]:
    config = config.defaulting(bias=True)
    config.require(use_residual=False, module_input_name="sentence_embedding")
    if not (width := config.sizes(width="out_features")):
        raise config.malformed("out_features", "a positive integer")
    activation = config.choice("activation_function", _ACTIVATIONS, next(iter(_ACTIVATIONS)))
    return [
        f'linear({width["width"]}, bias={config.flag("bias")}, name="dense{number}")',
        activation,
    ]
