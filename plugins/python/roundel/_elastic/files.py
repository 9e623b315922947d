"""The files in which a state outlasts its job. docs/reference/formats.md describes the format."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import re
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._ops.objects import pickling_module
from .._runtime.folders import sync_folder

VERSION = 1
# Another rank may be writing a draft that has changed more lately.
ABANDONED_SECONDS = 120
_NAME = re.compile(r"state-(\d+)\.zip")
_DRAFT = re.compile(r"\.state-(\d+)\..*\.tmp")


class Codec:
    """Stores arrays as plain bytes, which need no copy, and no particular release of NumPy."""

    def encode(self, value: Any) -> tuple[Any, ...] | None:
        """None leaves the value to pickle."""
        if type(value) is not np.ndarray or value.dtype.kind not in "biufc":
            return None
        flat: Any = np.ascontiguousarray(value).reshape(-1)
        return "numpy", value.dtype.str, value.shape, pickle.PickleBuffer(flat.view(np.uint8))

    def decode(self, record: tuple[Any, ...]) -> Any:
        if record[0] != "numpy":
            raise pickle.UnpicklingError(f"it holds a tensor of {record[0]}, unlike this state")
        _, dtype, shape, data = record
        return np.frombuffer(data, dtype).reshape(shape)


def _once_for_each_object(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """So an array that two values share is stored once, and is shared again when it is read."""
    converted: dict[int, tuple[Any, Any]] = {}

    def remember(value: Any) -> Any:
        if id(value) in converted:
            return converted[id(value)][1]
        if (result := convert(value)) is not None:
            converted[id(value)] = value, result
        return result

    return remember


def path_of(folder: Path, commit: int) -> Path:
    return folder / f"state-{commit:012}.zip"


def _numbered(folder: Path, pattern: re.Pattern[str]) -> dict[Path, int]:
    matches = {each: pattern.fullmatch(each.name) for each in folder.iterdir()}
    return {path: int(match[1]) for path, match in matches.items() if match}


def latest(folder: Path) -> tuple[int, Path | None]:
    found = _numbered(folder, _NAME)
    return max(((commit, path) for path, commit in found.items()), default=(0, None))


def _write_archive(file: IO[bytes], commit: int, saved: Any, codec: Codec) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("format.json", json.dumps({"version": VERSION, "commit": commit}))
        with archive.open("state.pickle", "w", force_zip64=True) as entry:
            pickler = pickling_module().Pickler(entry, protocol=5)
            pickler.persistent_id = _once_for_each_object(codec.encode)
            pickler.dump(saved)


def _remove_older(folder: Path, commit: int) -> None:
    """The one before stays, in case the disk damages the last."""
    files = _numbered(folder, _NAME)
    previous = max((each for each in files.values() if each < commit), default=0)
    for path in (path for path, each in files.items() if each < previous):
        path.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    for path in _numbered(folder, _DRAFT):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                path.unlink()


def write(folder: Path, commit: int, saved: Any, codec: Codec) -> None:
    """The file appears whole or not at all. Its number keeps a late writer from undoing work."""
    _remove_abandoned_drafts(folder)
    descriptor, draft = tempfile.mkstemp(".tmp", f".state-{commit}.", folder)
    try:
        with open(descriptor, "wb") as file:
            _write_archive(file, commit, saved, codec)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path_of(folder, commit))
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(folder)
    _remove_older(folder, commit)


def read(path: Path, codec: Codec) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("format.json"))["version"]
            if version != VERSION:
                raise ValueError(f"its format is version {version}, which needs a later Roundel")
            # Unpickling runs code, so the checksum comes first.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("its checksum is wrong")
            with archive.open("state.pickle") as entry:
                unpickler: Any = pickle.Unpickler(entry)
                unpickler.persistent_load = _once_for_each_object(codec.decode)
                return unpickler.load()
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(f"it is damaged ({error}); move it away to use the one before") from error
