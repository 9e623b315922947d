"""A folder with one safetensors file for each rank. docs/reference/formats.md describes the format.

Every array is stored as consecutive ranges of its elements, whatever the layout in memory was. So
any number of ranks can read it, into a layer or an optimizer that is sharded or not.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core import MismatchError
from .._ops.objects import broadcast_object
from .._runtime.devices import confirm_results
from .._runtime.folders import sync_folder
from .._runtime.place import rank, size
from .._runtime.process_sets import global_process_set
from .._training.agreement import disagreements, gather, spell_ranks
from . import safetensors
from .table import Rows, Table

FORMAT, VERSION = "roundel-checkpoint", 1
MANIFEST = "checkpoint.json"
_DATA = re.compile(r"data-[0-9a-f]{16}")
_BLOCK_BYTES = 1 << 20


class Source(NamedTuple):
    """An array, and the range of it that this rank writes."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    # None if it writes nothing.
    own_shape: tuple[int, ...] | None
    # They may be collectives, so every rank goes through them.
    chunks: Callable[[], Iterable[Any]]


def replicated(dtype: str, shape: Iterable[int], read: Callable[[], Any]) -> Source:
    whole = tuple(shape)
    if rank() == 0:
        return Source(dtype, whole, 0, whole, lambda: [read()])
    return Source(dtype, whole, 0, None, tuple)


def share(dtype: str, shape: Iterable[int], span: range, read: Callable[[], Any]) -> Source:
    return Source(dtype, tuple(shape), span.start, (len(span),), lambda: [read()])


def of_table(table: Table, own: Rows) -> Source:
    ids = table.range_of(table.member)
    start, shape = ids.start * table.width, (len(ids), table.width)
    return Source(own.dtype, table.shape, start, shape, lambda: table.read_range(own))


class _Faults:
    """A rank whose disk fails goes on with the collectives, and then all ranks raise."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self.first: Exception | None = None

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self.first = self.first or error

    def raise_any(self) -> None:
        own = self.first and (type(self.first), str(self.first))
        for each, found in gather(own, "checkpoint", global_process_set).items():
            if found is not None:
                kind = found[0] if issubclass(found[0], OSError) else ValueError
                raise kind(f"roundel: rank {each} cannot {self._doing}: {found[1]}") from self.first


# Saving


def _write_file(path: Path, sources: dict[str, Source], faults: _Faults) -> dict[str, Any]:
    own = {n: (s.dtype, s.own_shape) for n, s in sources.items() if s.own_shape is not None}
    chunks = (chunk for each in sources.values() for chunk in each.chunks())
    header = safetensors.make_header(own)
    checksum = zlib.crc32(header)
    with faults.noted(), path.open("xb") as file:
        file.write(header)
        for chunk in chunks:
            file.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
        file.flush()
        os.fsync(file.fileno())
    for _ in chunks:
        pass
    ranges = {n: [sources[n].start, math.prod(shape)] for n, (_, shape) in own.items()}
    return {"name": path.name, "crc32": checksum, "ranges": ranges}


def _require_every_element(manifest: dict[str, Any]) -> None:
    """Shares from a group of another size leave gaps, which a load would fill with zeros."""
    for name, array in manifest["arrays"].items():
        end = 0
        for first, count in (each["ranges"].get(name, (0, 0)) for each in manifest["files"]):
            end += count if first == end else 0
        if end != math.prod(array["shape"]):
            raise ValueError(f"parts of {name!r} are missing; it was shared out among other ranks")


def _commit(data: Path, manifest: dict[str, Any]) -> None:
    """Until the manifest is replaced, the folder holds the checkpoint before."""
    _require_every_element(manifest)
    for each in manifest["files"]:
        if not (data / each["name"]).exists():
            raise OSError(f"it does not see {each['name']}; all hosts have to share the folder")
    with (data / MANIFEST).open("w") as file:
        json.dump(manifest, file, allow_nan=False)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(data)
    os.replace(data / MANIFEST, data.parent / MANIFEST)


def _remove_other_data(data: Path) -> None:
    sync_folder(data.parent)
    for each in data.parent.iterdir():
        if each != data and _DATA.fullmatch(each.name):
            shutil.rmtree(each, ignore_errors=True)


def _require_same(folder: Path, sources: dict[str, Source]) -> None:
    own = {name: (each.dtype, each.shape) for name, each in sources.items()}
    for name, (dtype, _) in own.items():
        if dtype not in safetensors.DTYPES:
            raise TypeError(f"roundel: a checkpoint cannot hold {name!r}, which is of {dtype}")
    found = gather(own | {"the folder's name": folder.name}, "arrays", global_process_set)
    for name, ranks in disagreements(found).items():
        raise MismatchError(
            f"roundel: {name} is {found[0].get(name)} on rank 0, but {found[ranks[0]].get(name)} "
            f"on {spell_ranks(ranks)}; every rank has to save the same things in one place"
        )


def save(path: Any, sources: dict[str, Source], structure: Any) -> None:
    """It is a collective. Rank 0's `structure` goes into the manifest."""
    folder = Path(path).expanduser().absolute()
    confirm_results(None)
    _require_same(folder, sources)
    data = folder / broadcast_object(f"data-{secrets.token_hex(8)}", 0, "checkpoint's name")
    faults = _Faults(f"save to {folder}")
    with faults.noted():
        data.mkdir(parents=True, exist_ok=True)
    own = _write_file(data / f"{rank():05}-of-{size():05}.safetensors", sources, faults)

    files = gather(faults.first is None and own, "checkpoint's files", global_process_set)
    if rank() == 0:
        arrays = {name: {"dtype": s.dtype, "shape": s.shape} for name, s in sources.items()}
        manifest = {"format": FORMAT, "version": VERSION, "data": data.name, "arrays": arrays}
        with faults.noted():
            if all(files.values()):
                _commit(data, manifest | {"files": list(files.values()), "structure": structure})
        if faults.first is None and all(files.values()):
            with faults.noted():
                _remove_other_data(data)
        else:
            shutil.rmtree(data, ignore_errors=True)
    faults.raise_any()


# Loading


def exists(path: Any) -> bool:
    return Path(path, MANIFEST).exists()


def _read_manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"{MANIFEST} is not Roundel's")
    if manifest.get("version") != VERSION:
        raise ValueError(f"it has version {manifest.get('version')}, which needs a later Roundel")
    return manifest


def _verify(path: Path, expected: int) -> None:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    if checksum != expected:
        raise ValueError(f"{path} is damaged")


class Checkpoint:
    """Opening and closing it are collectives. A damaged one is refused before anything changes."""

    def __init__(self, path: Any) -> None:
        folder = Path(path).expanduser().absolute()
        self._faults = _Faults(f"load {folder}")
        own = None
        with self._faults.noted():
            own = _read_manifest(folder) if rank() == 0 else None
        self._faults.raise_any()

        manifest = broadcast_object(own, 0, "checkpoint's manifest")
        self.folder, self.structure = folder, manifest["structure"]
        self.origin = 1 + zlib.crc32(manifest["data"].encode())
        self._data, self._files = folder / manifest["data"], manifest["files"]
        self._offsets: dict[str, dict[str, int]] = {}
        self.arrays = {
            name: Stored(self, name, each["dtype"], tuple(each["shape"]))
            for name, each in manifest["arrays"].items()
        }
        with self._faults.noted():
            for each in self._files[rank() :: size()]:
                _verify(self._data / each["name"], each["crc32"])
        self._faults.raise_any()

    def close(self) -> None:
        self._faults.raise_any()

    def _read_part(self, file_name: str, name: str, offset: int, out: Any) -> None:
        with (self._data / file_name).open("rb") as file:
            if file_name not in self._offsets:
                self._offsets[file_name] = safetensors.read_offsets(file)
            file.seek(self._offsets[file_name][name] + offset)
            if file.readinto(out) != len(out):
                raise OSError(f"{file_name} is cut short")

    def read(self, name: str, span: range) -> Any:
        unit = safetensors.item_bytes(self.arrays[name].dtype)
        out = np.zeros((len(span), unit), np.uint8)
        with self._faults.noted():
            for each in self._files:
                first, count = each["ranges"].get(name, (0, 0))
                start, stop = max(first, span.start), min(first + count, span.stop)
                if start < stop:
                    part = out[start - span.start : stop - span.start].reshape(-1)
                    self._read_part(each["name"], name, (start - first) * unit, part)
        return out.reshape(-1)


class Stored:
    """An array of an open checkpoint."""

    def __init__(self, owner: Checkpoint, name: str, dtype: str, shape: tuple[int, ...]) -> None:
        self.owner, self.name, self.dtype, self.shape = owner, name, dtype, shape

    def __deepcopy__(self, memo: object) -> Stored:
        return self

    def require(self, shape: Iterable[int], dtype: str | None = None) -> None:
        if self.shape != tuple(shape) or dtype not in (None, self.dtype):
            raise ValueError(
                f"roundel: in {self.owner.folder}, {self.name!r} is {self.dtype} {self.shape}, "
                f"and not {dtype or self.dtype} {tuple(shape)}"
            )

    def read(self, span: range | None = None) -> Any:
        """The bytes of those elements, or else of all."""
        return self.owner.read(self.name, range(math.prod(self.shape)) if span is None else span)

    def load_into(self, table: Table, own: Rows) -> None:
        """It is a collective."""
        self.require(table.shape, own.dtype)
        width, row_bytes = table.width, table.width * safetensors.item_bytes(self.dtype)

        def rows_for(ids: range) -> Any:
            return self.read(range(ids.start * width, ids.stop * width)).reshape(-1, row_bytes)

        table.write_ranges(own, rows_for)
