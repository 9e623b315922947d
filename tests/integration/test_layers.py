"""The folders of core/ depend on each other in the order that the manual gives."""

import re

import pytest
from harness import SOURCE

pytestmark = pytest.mark.unsanitized

CORE = SOURCE / "core"
LAYERS = re.findall(r"(?m)^\| `core/(\w+)/` \|", (SOURCE / "docs/architecture.md").read_text())


def test_the_manual_lists_every_folder():
    assert sorted(LAYERS) == sorted(path.name for path in CORE.iterdir() if path.is_dir())


def test_a_folder_includes_only_those_below_it():
    upwards = [
        f"{path.relative_to(CORE)} includes {folder}/"
        for place, layer in enumerate(LAYERS)
        for path in (CORE / layer).glob("*.[ch]")
        for folder in re.findall(r'(?m)^#include "([^"/]+)/', path.read_text())
        if folder not in LAYERS[place:]
    ]
    assert upwards == []
