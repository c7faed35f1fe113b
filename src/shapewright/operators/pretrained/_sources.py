"""Finds a checkpoint's files, and names their version. It needs no PyTorch."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.extras import install_command
from shapewright.diagnostics.files import expanded
from shapewright.operators import Args

_HUB = re.compile(r"hf://([\w.-]+(?:/[\w.-]+)?)(?:@(\S+))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_REVISION_DIGITS = 16
_STATE_DICT_OPTIONS = ("provider", "sha256", "layer", "layers", "readout")


@dataclass(frozen=True)
class Source:
    """A checkpoint. A hub's weights are fetched only when `weights` is called."""

    revision: str
    config: Path | None = None
    files: tuple[Path, ...] = ()
    repository: str | None = None

    def settings(self) -> dict[str, Any]:
        """The contents of the config."""
        assert self.config is not None
        with reported(f"cannot read {self.config}"):
            return dict(json.loads(self.config.read_bytes()))

    def weights(self) -> tuple[Path, ...]:
        """The files that hold the weights."""
        if self.repository is None:
            return self.files
        hub = extra("huggingface_hub", "hub")
        fetch = functools.partial(hub.hf_hub_download, self.repository, revision=self.revision)
        with reported(f"cannot fetch safetensors weights of {self.repository}"):
            try:
                return (Path(fetch("model.safetensors")),)
            except hub.errors.EntryNotFoundError:
                index = json.loads(Path(fetch("model.safetensors.index.json")).read_bytes())
                return tuple(Path(fetch(name)) for name in sorted({*index["weight_map"].values()}))


def failure(message: str, fix: str | None = None) -> ShapewrightError:
    return ShapewrightError("E_PRETRAINED", message, fix=fix)


@contextmanager
def reported(what: str) -> Iterator[None]:
    """Give whatever another library raises our code, and say what was being done."""
    try:
        yield
    except ShapewrightError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())
        raise failure(f"{what}: {type(error).__name__}: {reason:.400}") from error


def extra(package: str, name: str) -> Any:
    """An optional package, which the extra `name` installs."""
    try:
        return import_module(package)
    except ImportError as error:
        message = f"this checkpoint needs {package}, from shapewright[{name}] ({error})"
        raise failure(message, install_command(name)) from None


def locate(args: Args, revision: str | None = None) -> Source:
    """The checkpoint that a node's arguments name. On a hub, `revision` picks the commit."""
    if args.source.startswith("hf://"):
        _refuse(args, ("config", *_STATE_DICT_OPTIONS), "a hub repository")
        return _on_hub(args.source, revision)
    with reported(f"cannot read {args.source}"):
        path = expanded(args.source)
        if not path.exists():
            fix = 'name a file, a folder, or a repository as "hf://owner/repo"'
            raise failure(f"there is no checkpoint at {args.source}", fix)
        if path.is_dir():
            _refuse(args, ("config", *_STATE_DICT_OPTIONS), "a folder")
            return _in_folder(path)
        if path.suffix == ".safetensors":
            _refuse(args, _STATE_DICT_OPTIONS, "a .safetensors file")
            config = expanded(args.config)
            if not config.is_file():
                raise failure("a .safetensors file needs config=, the path of its config.json")
            return Source(_revision(config, _digest(path)), config, (path,))
        if path.suffix in (".pth", ".pt"):
            return _state_dict(args, path)
    raise failure(f"{args.source} is not a folder, or a .safetensors, .pth or .pt file")


def _refuse(args: Args, options: tuple[str, ...], kind: str) -> None:
    if given := [f"{name}=" for name in options if getattr(args, name)]:
        raise failure(f"{kind} takes no {listed(given, 'or')}")


def _on_hub(source: str, revision: str | None) -> Source:
    if not (found := _HUB.fullmatch(source)):
        raise failure(f"{source} is not of the form hf://owner/repo or hf://owner/repo@revision")
    # A saved plan keeps its commit when the branch moves on.
    commits = (each for each in (found[2], revision) if each and _COMMIT.fullmatch(each))
    wanted = next(commits, found[2])
    hub = extra("huggingface_hub", "hub")
    with reported(f"cannot fetch the config of {source}"):
        config = Path(hub.hf_hub_download(found[1], "config.json", revision=wanted))
    return Source(config.parent.name, config, repository=found[1])


def _in_folder(folder: Path) -> Source:
    config, files = folder / "config.json", tuple(sorted(folder.glob("*.safetensors")))
    if not (config.is_file() and files):
        raise failure(f"{folder} must hold config.json and at least one .safetensors file")
    return Source(_revision(config, "".join(f.name + _digest(f) for f in files)), config, files)


def _state_dict(args: Args, path: Path) -> Source:
    _refuse(args, ("config", "component"), "a state dict")
    if args.output != "features":
        raise failure("a state dict takes no output=", "use layer=, layers= or readout=")
    if not args.provider:
        fix = "register a function that builds it with registry.pretrained_provider"
        raise failure("a state dict needs provider=, which names its architecture", fix)
    if sum(map(bool, (args.layer, args.layers, args.readout))) > 1:
        raise failure("give at most one of layer=, layers= and readout=")
    if len(set(args.layers)) < len(args.layers):
        raise failure("layers= names a layer twice")
    digest = _digest(path)
    if args.sha256 != digest:
        given = f"not {args.sha256}" if args.sha256 else "which sha256= must state"
        raise failure(f"the SHA-256 of {path} is {digest}, {given}")
    return Source(digest[:_REVISION_DIGITS], files=(path,))


def _revision(config: Path, digests: str) -> str:
    return hashlib.sha256(config.read_bytes() + digests.encode()).hexdigest()[:_REVISION_DIGITS]


def _digest(path: Path) -> str:
    status = path.stat()
    return _digest_of(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _digest_of(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
