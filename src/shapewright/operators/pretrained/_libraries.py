"""Builds a checkpoint's model with transformers, timm or a registered provider."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import nn

from shapewright.diagnostics import closest, counted, listed
from shapewright.operators import Args
from shapewright.operators.pretrained._modules import Field, Layers, Pretrained, Readout
from shapewright.operators.pretrained._sources import Source, extra, failure
from shapewright.operators.providers import Provider


class Library(ABC):
    """One checkpoint, as the library that it is meant for sees it.

    `contract` is what it reads: `ids`, `pixels` or any `tensor`. `image` has the channels, height
    and width that it fixes. `shape_fn`, if any, gives output shapes without a trace.
    """

    contract = "tensor"
    image: tuple[int | None, ...] = ()
    shape_fn: Callable[..., Any] | None = None

    @abstractmethod
    def untrained(self) -> nn.Module:
        """The architecture, on the default device."""

    @abstractmethod
    def loaded(self) -> nn.Module:
        """The model with the checkpoint's weights."""

    @abstractmethod
    def wrapped(self, model: nn.Module) -> Pretrained:
        """The module that gives the node's outputs."""


def library_for(args: Args, source: Source, providers: Mapping[str, Provider]) -> Library:
    if source.config is None:
        return _Provider(args, source, providers)
    settings = source.settings()
    if "model_type" in settings:
        return _Transformers(args, source, settings)
    if "architecture" in settings:
        return _Timm(args, source, settings)
    raise failure(f"{source.config} has neither model_type (transformers) nor architecture (timm)")


def _tensors(source: Source) -> dict[str, torch.Tensor]:
    from safetensors.torch import load_file

    return {key: value for file in source.weights() for key, value in load_file(file).items()}


class _Transformers(Library):
    def __init__(self, args: Args, source: Source, settings: dict[str, Any]) -> None:
        self._source = source
        self._transformers = transformers = extra("transformers", "transformers")
        # Building from the model type runs only the library's own code, never a repository's.
        whole = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
        towers = [name for name in ("vision", "text") if f"{name}_config" in settings]
        if args.component not in (towers if len(towers) > 1 else ("", *towers)):
            if not towers:
                raise failure("this model has one tower, so it takes no component=")
            raise failure("this model has two towers", 'pass component="vision" or "text"')
        self._config = config = getattr(whole, f"{args.component}_config", whole)
        if args.component and hasattr(whole, "projection_dim"):
            config.projection_dim = whole.projection_dim
        config.use_cache = False
        self._class = self._model_class(args)
        embeds = "image_embeds" if args.component == "vision" else "text_embeds"
        fields = {"features": "last_hidden_state", "pooled": "pooler_output", "embeds": embeds}
        self._field = fields.get(args.output, args.output)
        contracts = {"input_ids": "ids", "pixel_values": "pixels"}
        self.contract = contracts.get(self._class.main_input_name, "tensor")
        size = getattr(config, "image_size", None)
        sides = tuple(size) if isinstance(size, list | tuple) else (size, size)
        self.image = (getattr(config, "num_channels", None), *sides)

    def _model_class(self, args: Args) -> Any:
        transformers, kind = self._transformers, type(self._config)
        tower = kind.__name__.removesuffix("Config") + "Model"
        if args.output == "embeds":
            if not (args.component and hasattr(transformers, f"{tower}WithProjection")):
                raise failure('output="embeds" needs one component of a model such as CLIP')
            return getattr(transformers, f"{tower}WithProjection")
        if args.component and hasattr(transformers, tower):
            return getattr(transformers, tower)
        base = transformers.MODEL_MAPPING[kind]
        base = base[0] if isinstance(base, tuple) else base
        if args.output in ("features", "pooled"):
            return base
        saved = [getattr(transformers, name, base) for name in self._config.architectures or ()]
        if args.output.endswith("logits") and saved and saved[0] is not base:
            return saved[0]
        heads = (
            transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING,
            transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        )
        found = [each[kind] for each in heads if args.output == "logits" and kind in each]
        head = found[0] if found else base
        return head[0] if isinstance(head, tuple) else head

    def untrained(self) -> nn.Module:
        model: nn.Module = self._class(self._config)
        return model

    def loaded(self) -> nn.Module:
        logging = self._transformers.logging
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # It would list every key of the heads that go unused.
        try:
            model, report = self._class.from_pretrained(
                None,
                config=self._config,
                state_dict=_tensors(self._source),
                dtype=torch.float32,
                output_loading_info=True,
            )
        finally:
            logging.set_verbosity(verbosity)
        is_pooled = self._field == "pooler_output"
        missing = sorted(key for key in report["missing_keys"] if is_pooled or "pooler" not in key)
        if missing:
            warnings.warn(
                f"the checkpoint lacks {counted(len(missing), 'tensor')} of "
                f"{self._class.__name__}, left untrained: {listed(missing[:4])}",
                stacklevel=2,
            )
        return cast(nn.Module, model)

    def wrapped(self, model: nn.Module) -> Pretrained:
        return Field(model, self._class.main_input_name, self._field)


def _timm_features(model: Any, x: torch.Tensor) -> Any:
    return model.forward_features(x)


def _timm_pooled(model: Any, x: torch.Tensor) -> Any:
    return model.forward_head(model.forward_features(x), pre_logits=True)


class _Timm(Library):
    contract = "pixels"

    def __init__(self, args: Args, source: Source, settings: dict[str, Any]) -> None:
        if args.component or args.output not in ("features", "pooled", "logits"):
            raise failure(
                'a timm model has no component=, and gives "features", "pooled" or "logits"'
            )
        self._timm, self._source, self._output = extra("timm", "timm"), source, args.output
        self._name = settings["architecture"]
        if not self._timm.is_model(self._name):  # create_model would also follow an address.
            raise failure(f"timm has no architecture {self._name}")
        self._options = dict(settings.get("model_args", {}))
        if "num_classes" in settings:
            self._options["num_classes"] = settings["num_classes"]
        self.image = tuple(settings.get("pretrained_cfg", settings).get("input_size", ()))

    def untrained(self) -> nn.Module:
        options = self._options | {"pretrained": False, "checkpoint_path": None}
        model: nn.Module = self._timm.create_model(self._name, **options)
        return model

    def loaded(self) -> nn.Module:
        model = self.untrained()
        model.load_state_dict(_tensors(self._source))
        return model

    def wrapped(self, model: nn.Module) -> Pretrained:
        read = {"features": _timm_features, "pooled": _timm_pooled}.get(self._output)
        return Readout(model, read) if read else Pretrained(model)


class _Provider(Library):
    def __init__(self, args: Args, source: Source, providers: Mapping[str, Provider]) -> None:
        self._args, self._source = args, source
        self._provider = _named("provider", args.provider, providers)
        self.contract, self.shape_fn = self._provider.contract, self._provider.shape_fn
        self._read = args.readout and _named("readout", args.readout, self._provider.readouts)

    def untrained(self) -> nn.Module:
        model = self._provider.build()
        if not isinstance(model, nn.Module):
            raise failure(f"the provider {self._args.provider} gave {model!r:.60}, not a module")
        return model

    def loaded(self) -> nn.Module:
        model, (file,) = self.untrained(), self._source.files
        model.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
        return model

    def wrapped(self, model: nn.Module) -> Pretrained:
        if paths := (self._args.layer,) if self._args.layer else self._args.layers:
            return Layers(model, paths)
        return Readout(model, self._read) if self._read else Pretrained(model)


def _named(kind: str, name: str, known: Any) -> Any:
    if name not in known:
        near = closest(name, known)
        fix = f"did you mean {near}?" if near else f"register it with registry.pretrained_{kind}"
        raise failure(f"there is no {kind} {name}", fix)
    return known[name]
