# SPDX-License-Identifier: MIT
"""Says what a model's weights were made from, without opening a file of weights.

No folder's path counts in a fingerprint, so that is the same under another mount point.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import importlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

# What a configuration says about where it was read from.
_ORIGINS = ("_name_or_path", "name_or_path", "_commit_hash")
_LABEL_MAX = 100


def fingerprint(
    files: Iterable[str | os.PathLike[str]], settings: Mapping[str, Any], libraries: Iterable[str]
) -> str:
    """Covers the files in their order, the settings, and the versions of the named modules.

    A setting that is the same in no two processes, such as a function, is a TypeError.
    """
    versions = {name: str(importlib.import_module(name).__version__) for name in libraries}
    return _digest([[_stamp(Path(file)) for file in files], _settings(settings), versions])[:32]


def default_name(source: str | os.PathLike[str], settings: Mapping[str, Any]) -> str:
    """The folder's name or the hub's id, and a digest of the settings.

    So one model in two dtypes is two sets, while changed files replace what was built before.
    """
    label = os.path.basename(os.path.abspath(source)) if os.path.exists(source) else str(source)
    label = re.sub(r"[^\w./-]", "_", label)[-_LABEL_MAX:]
    return f"{label}-{_digest(_settings(settings))[:8]}"


def place_of(source: str | os.PathLike[str]) -> str:
    """Tells folders of one name apart, and is empty for the hub's id.

    Links are not followed: one that is turned to the next checkpoint stays the same place.
    """
    return _digest(os.path.abspath(source))[:8] if os.path.exists(source) else ""


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _stamp(file: Path) -> list[Any]:
    status = file.stat()
    stamp = [file.name, status.st_size, status.st_mtime_ns]
    # Nix and reproducible images give every file the time 0 or 1, which a fine-tune has too.
    if status.st_mtime <= 1:
        stamp += status.st_ino, status.st_ctime_ns
    # The hub's cache names a file after its contents.
    target = file.resolve()
    if target.parent.name == "blobs":
        stamp.append(target.name)
    return stamp


def _settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    result = {}
    for key, value in settings.items():
        try:
            result[key] = _plain(value)
        except TypeError as error:
            raise TypeError(f"{key}= cannot be part of a fingerprint: {error}") from None
    return result


def _plain(value: Any) -> Any:
    """As JSON can hold it. Never a repr(), which may show an address or leave something out."""
    torch = sys.modules.get("torch")
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if torch is not None and isinstance(value, (torch.dtype, torch.device)):
        return str(value).removeprefix("torch.")
    if isinstance(value, type):
        return value.__qualname__
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items() if key not in _ORIGINS}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(_plain, value), key=_digest)
    if hasattr(value, "to_dict"):
        return [type(value).__qualname__, _plain(value.to_dict())]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__qualname__, _plain(fields)]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    raise TypeError(
        f"there is no telling whether two processes have the same {type(value).__name__}"
    )
