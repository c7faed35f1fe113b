"""Where a checkpoint's files are: at a path, in a folder, or at `hf://owner/repo`."""

from __future__ import annotations

import json
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeAlias
from urllib.parse import unquote

from shapewright.diagnostics import ShapewrightError, read_source
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.files import expanded, is_file

Location: TypeAlias = str | os.PathLike[str]
IfUnknown: TypeAlias = Literal["ignore", "warn", "refuse"]
"""What to do offline about a file of which the Hub's cache cannot say whether it exists."""

# As huggingface_hub reads them. Any other revision with a slash is written with %2F.
_HUB = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space)s/)?+(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(?P<path>.*))?"
)
_WEIGHT_SUFFIXES = (".safetensors", ".npz", ".pt", ".pth", ".bin", ".ckpt", ".json", ".gguf")
_CUSTOMARY_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path

    def find(self, name: str, if_unknown: IfUnknown = "ignore") -> Path | None:
        return self.path / name if is_file(self.path / name) else None


@dataclass(frozen=True, slots=True)
class Repository:
    """A folder on the Hub. Files are downloaded once, into the Hub's own cache.

    `weight_names` are the files in it that may hold the checkpoint.
    """

    name: str
    kind: str
    revision: str | None
    folder: PurePosixPath
    weight_names: tuple[str, ...] = _CUSTOMARY_NAMES

    def find(self, name: str, if_unknown: IfUnknown = "ignore") -> Path | None:
        hub = import_extra("huggingface_hub", "hub", "loading from hf://")
        from huggingface_hub import errors

        file = str(self.folder / name)
        try:
            path = Path(hub.hf_hub_download(self.name, file, **self._options))
            return path if is_file(path) else None  # Offline, it also finds a cached folder.
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 lacks the header by which the library knows a missing file.
            response = getattr(error.__cause__, "response", None)
            if getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND:
                return None
            if not self._has_cached_weights(hub):
                raise ShapewrightError(
                    "E_FILE",
                    f"cannot reach the Hub for {self.name}, and it is not in the cache",
                    fix="check the connection and HF_HUB_OFFLINE, or give the path of a local copy",
                ) from None
            if if_unknown != "ignore" and not self._is_known_absent(hub, file):
                message = f"cannot reach the Hub for {file} of {self.name}, which is not cached"
                fix = f"run `hf download {self.name}` while connected"
                if if_unknown == "refuse":
                    raise ShapewrightError("E_FILE", message, fix=fix) from None
                warnings.warn(f"{message}, so it counts as absent; {fix}", stacklevel=1)
        except errors.EntryNotFoundError:
            pass
        except Exception as error:  # Each HTTP client and transfer back end has its own classes.
            reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise ShapewrightError(
                "E_FILE",
                f"cannot download {file} of {self.name}: {reason}",
                fix="check the name; a private or gated model needs `hf auth login`",
            ) from None
        return None

    @property
    def _options(self) -> dict[str, str | None]:
        return {"repo_type": self.kind, "revision": self.revision}

    def _has_cached_weights(self, hub: Any) -> bool:
        """If so, the checkpoint opens offline, with whichever other files are cached."""
        return any(
            isinstance(hub.try_to_load_from_cache(self.name, file, **self._options), str)
            for file in (str(self.folder / name) for name in self.weight_names)
        )

    def _is_known_absent(self, hub: Any, file: str) -> bool:
        """The cache marks a file that was asked for in vain, and lists a whole download's."""
        if hub.try_to_load_from_cache(self.name, file, **self._options) is not None:
            return True
        try:
            listing = hub.get_cached_repo_tree(self.name, **self._options)
        except Exception:  # Older releases have neither the function nor its error.
            return False
        return all(entry.path != file for entry in listing)


def locate(location: Location) -> tuple[Folder | Repository, str | None]:
    """The folder that `location` is or lies in, and the name of its file if it has one."""
    text = os.fspath(location)
    if not text.startswith("hf:"):
        path = expanded(text)
        # Path's own test raises for too long a name.
        return (Folder(path), None) if os.path.isdir(path) else (Folder(path.parent), path.name)  # noqa: PTH112
    if (match := _HUB.fullmatch(text)) is None:
        raise ShapewrightError(
            "E_ARGUMENT",
            f"{text} does not name a model on the Hub",
            fix="write hf://owner/repo, optionally followed by @revision and /file",
        )
    inside = PurePosixPath(match["path"] or "")
    revision = match["revision"] and unquote(match["revision"])
    as_folder = Repository(match["repo"], match["kind"] or "model", revision, inside)
    as_file = replace(as_folder, folder=inside.parent, weight_names=(inside.name,))
    if not inside.name or text.endswith("/"):
        return as_folder, None
    # Only the Hub can say whether a name such as v1.5 is that of a file.
    with suppress(ShapewrightError):  # Reading the folder reports it, unless that is cached.
        if inside.suffix in _WEIGHT_SUFFIXES or as_file.find(inside.name):
            return as_file, inside.name
    return as_folder, None


def local_safetensors(location: Location) -> Path | None:
    """The `model.safetensors` in this folder, unless it would have to be downloaded."""
    folder, name = locate(location)
    return folder.find(_CUSTOMARY_NAMES[0]) if name is None and isinstance(folder, Folder) else None


def is_gguf(location: object) -> bool:
    is_named = isinstance(location, str | os.PathLike) and str(location).lower().endswith(".gguf")
    return is_named and not os.path.isdir(str(location))  # noqa: PTH112


def weight_files(location: Location) -> list[Path]:
    """The local files that together hold the checkpoint: one, or its shards."""
    folder, name = locate(location)
    found = next(filter(None, map(folder.find, [name] if name else _CUSTOMARY_NAMES)), None)
    if found is None and name is None and isinstance(folder, Folder):
        candidates = list(folder.path.glob("*.safetensors"))
        found = candidates[0] if len(candidates) == 1 else None
    if found is None:
        raise _not_found(os.fspath(location), name)
    if found.suffix != ".json":
        return [found]
    index = _read_json(found).get("weight_map")
    if not (isinstance(index, dict) and index and all(map(_is_plain_name, index.values()))):
        raise ShapewrightError(
            "E_FILE",
            f"{found} is not an index of shards",
            fix='its "weight_map" must map each tensor to the name of a file beside it',
        )
    shards = {shard: folder.find(shard) for shard in sorted(set(index.values()))}
    if missing := [shard for shard, path in shards.items() if path is None]:
        raise ShapewrightError("E_FILE", f"{missing[0]}, a shard of {location}, is missing")
    return list(filter(None, shards.values()))


def companion(location: Location, name: str, if_unknown: IfUnknown = "ignore") -> Path | None:
    """A local path to the file `name` beside a checkpoint, such as `tokenizer.json`, if any."""
    return None if is_gguf(location) else locate(location)[0].find(name, if_unknown)


def companion_json(
    location: Location, name: str, if_unknown: IfUnknown = "ignore"
) -> dict[str, Any]:
    """The object in a JSON file beside a checkpoint; empty if there is no such file.

    A GGUF file holds its own, and what lies beside it may belong to another model.
    """
    if is_gguf(location):
        from shapewright.weights import gguf

        return gguf.document(location, name)
    path = companion(location, name, if_unknown)
    return {} if path is None else _read_json(path)


def _read_json(path: Path) -> dict[str, Any]:
    text = read_source(path, code="E_FILE").text
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ShapewrightError("E_FILE", f"{path} is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise ShapewrightError("E_FILE", f"{path} must hold a JSON object")
    return data


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and name == Path(name).name


def _not_found(text: str, name: str | None) -> ShapewrightError:
    if name is None:
        message = f"{text} holds no {_CUSTOMARY_NAMES[0]}"
        return ShapewrightError(
            "E_FILE", message, fix="check the name, or add that of the weight file"
        )
    fix = None
    if repo := re.fullmatch(r"(?:https://huggingface\.co/)?(\w[\w.-]*/[\w.-]+)/?", text):
        is_file = Path(name).suffix in _WEIGHT_SUFFIXES
        fix = None if is_file else f"for a model on the Hub, write hf://{repo[1]}"
    return ShapewrightError("E_FILE", f"cannot read {text}: there is no such file", fix=fix)
