"""The folder that scripts/bundle makes. As a program, it records which sources that came from."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUNDLE = SOURCE / "build" / "bundle"
MANIFEST = BUNDLE / "manifest.json"

COMPILED = {".c", ".cc", ".cmake", ".cu", ".h"}


def goes_into_the_bundle(path: Path) -> bool:
    is_packaged = path.suffix == ".py" and path.is_relative_to(SOURCE / "plugins")
    return is_packaged or path.suffix in COMPILED or path.name == "CMakeLists.txt"


def digest_of_sources() -> str:
    """It does without git, since the GPU machine may have only a copy of the files."""
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(SOURCE):
        is_root = Path(folder) == SOURCE
        # At the top, a folder without CMakeLists.txt may be anything that the user keeps there.
        folders[:] = sorted(
            name
            for name in folders
            if not is_root
            or name in ("cmake", "include")
            or (SOURCE / name / "CMakeLists.txt").exists()
        )
        for path in filter(goes_into_the_bundle, (Path(folder, name) for name in sorted(names))):
            digest.update(f"{path.relative_to(SOURCE)}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def commit() -> str | None:
    """It ends in "-dirty" if tracked files had changed."""
    if not ((SOURCE / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return (
        subprocess.run(command, cwd=SOURCE, capture_output=True, text=True).stdout.strip() or None
    )


def read_manifest() -> dict[str, object]:
    if not MANIFEST.exists():
        sys.exit("there is no build/bundle; run scripts/bundle, here or where there is a network")
    manifest: dict[str, object] = json.loads(MANIFEST.read_text())
    if manifest["sources"] != digest_of_sources():
        sys.exit("build/bundle was built from other sources than these; run scripts/bundle again")
    return manifest


def unpack(folder: Path) -> None:
    """Makes a build folder of it, with the modes and the link that a copy may have lost."""
    shutil.copytree(BUNDLE, folder, dirs_exist_ok=True)
    for program in (folder / "bin").iterdir():
        program.chmod(0o755)
    (folder / "python/roundel/bin").symlink_to(folder / "bin")


if __name__ == "__main__":
    MANIFEST.write_text(json.dumps({"commit": commit(), "sources": digest_of_sources()}))
