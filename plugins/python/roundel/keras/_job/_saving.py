"""Lets every rank save a model to one path, with or without a shared disk or a guard."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._runtime.place import is_initialized, rank


def save_whole_files(save: Callable[[str], Any], path: Any, makes_folders: bool) -> Any:
    """Writes beside `path`, and then renames each file. The ranks' files are alike, so no reader
    sees half of one, and no rank has to wait for another that may never call this."""
    text = os.fspath(path)
    if "://" in text:
        return save(text) if not is_initialized() or rank() == 0 else None

    target = Path(text).absolute()
    if makes_folders:
        target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
        result = save(str(Path(folder, target.name)))
        for each in sorted(Path(folder).rglob("*")):
            final = target.parent / each.relative_to(folder)
            if each.is_dir():
                final.mkdir(exist_ok=True)
            else:
                each.replace(final.resolve())
    return result
