"""The model file: NumPy arrays and a JSON header in one `.npz` archive, with no pickle."""

import json
import zipfile
import zlib
from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from cytarium._base.files import PathLike, atomic

FORMAT_VERSION = 2

# A tree of dicts and lists whose leaves are JSON values, NumPy arrays or other models.
State: TypeAlias = dict[str, Any]

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
)


class Model(ABC):
    """An immutable fitted model. Its class is public under the name that the file records."""

    @abstractmethod
    def _state(self) -> State:
        """Return everything that defines the model."""

    @classmethod
    @abstractmethod
    def _from_state(cls, state: State) -> Self:
        """Rebuild a model from `_state()`; raise ValueError if its parts do not fit together."""

    @classmethod
    def _from_format_1(cls, state: State) -> State:
        """Return a state that was saved in format 1 as `_state()` would give it."""
        return state

    def save(self, path: PathLike) -> None:
        """Write the model to one file. An earlier file there stays whole if this fails."""
        arrays: dict[str, Any] = {}
        header = {"format": "cytarium", "version": FORMAT_VERSION, "model": _pack(self, arrays)}
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model of this class that `save` wrote."""
        model = load(path)
        if not isinstance(model, cls):
            raise ValueError(f"{path} holds a {type(model).__name__}, not a {cls.__name__}.")
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_state, (self._state(),)


def load(path: PathLike) -> Any:
    """Read any model that `save` wrote.

    Raises ValueError if the file is damaged, is no model, or comes from a newer cytarium.
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != "cytarium":
                    raise ValueError("its header names another format")
                if header["version"] <= FORMAT_VERSION:
                    return _unpack(header["model"], archive, header["version"])
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged or is not a cytarium model ({error}). "
                "Restore it from a copy, or fit the model again."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer cytarium; this one reads "
        f"up to version {FORMAT_VERSION}. Upgrade cytarium to open it."
    )


def _pack(value: Any, arrays: dict[str, Any]) -> Any:
    """Turn `value` into JSON, moving its arrays into `arrays`.

    Every JSON object is a tagged wrapper, so no key of a user's can be taken for a tag.
    """
    if isinstance(value, Model):
        return {"kind": type(value).__name__, "state": _pack(value._state(), arrays)}
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):
        return {"fields": {key: _pack(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_pack(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any, archive: Any, version: int) -> Any:
    if isinstance(value, list):
        return [_unpack(item, archive, version) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return archive[value["array"]]
    if "fields" in value:
        return {key: _unpack(item, archive, version) for key, item in value["fields"].items()}
    model = getattr(import_module("cytarium"), value["kind"])
    state = _unpack(value["state"], archive, version)
    return model._from_state(model._from_format_1(state) if version == 1 else state)
