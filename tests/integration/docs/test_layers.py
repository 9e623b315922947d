"""The folders of core/ and of the Python package depend on each other as the manual says."""

import ast
import functools
import graphlib
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from harness import BIN, SOURCE, succeed

pytestmark = pytest.mark.unsanitized

CORE = SOURCE / "core"
LAYERS = re.findall(r"(?m)^\| `core/(\w+)/` \|", (SOURCE / "docs/internals/design.md").read_text())
PRODUCT = ["support", "net", "core", "transports", "cli", "plugins"]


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


@functools.cache
def references():
    """For each source file of the product, the files whose symbols its object file needs."""
    objects = {}
    for entry in json.loads((BIN.parent / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if not any(source.is_relative_to(SOURCE / folder) for folder in PRODUCT):
            continue
        built = Path(entry["directory"], re.search(r" -o (\S+)", entry["command"])[1])
        target = next(part for part in built.parts if part.endswith(".dir"))
        objects[str(built)] = source.relative_to(SOURCE).as_posix(), target

    needs, definers = defaultdict(list), defaultdict(dict)
    for built, symbol, kind in re.findall(
        r"(?m)^(.*): (\S+) (\w)", succeed("nm", "-gPA", *objects)
    ):
        name, target = objects[built]
        if kind == "U":
            needs[name, target].append(symbol)
        elif kind in "TDBR":
            definers[symbol][target] = name

    # Separate programs may define the same name, so a target's own comes first.
    found = defaultdict(set)
    for (name, target), symbols in needs.items():
        for by_target in (definers[symbol] for symbol in symbols):
            found[name] |= {by_target[target]} if target in by_target else {*by_target.values()}
    return found


def test_no_object_files_need_each_other():
    order = list(graphlib.TopologicalSorter(references()).static_order())
    assert order.index("net/acceptor.c") < order.index("core/bootstrap/accept.c")
    assert order.index("core/engine/engine.c") < order.index("core/api/init.c")


def test_a_folders_object_files_need_only_those_below_it():
    floors = [*(f"core/{layer}/" for layer in LAYERS), "transports/", "net/", "support/"]
    upwards = [
        f"{name} needs {needed}"
        for place, floor in enumerate(floors)
        for name, all_needed in references().items()
        if name.startswith(floor)
        for needed in all_needed
        if not needed.startswith(tuple(floors[place:]))
    ]
    assert upwards == []


def test_only_the_net_layer_accepts_or_dials():
    calls = re.compile(r"\b(accept4?|connect|listen)\(")
    sources = [path for folder in PRODUCT for path in (SOURCE / folder).rglob("*.c")]
    callers = [
        path.relative_to(SOURCE).as_posix()
        for path in sources
        if calls.search(re.sub(r"(->|\.)\w+", "", path.read_text()))
    ]
    assert callers == ["net/endpoint.c"]


PACKAGE = SOURCE / "plugins/python/roundel"
FRAMEWORK_FREE = ["_runtime", "_ops", "_training", "_sharding"]
FRAMEWORKS = ["torch", "tensorflow", "jax", "keras", "tf_keras"]


def imported_by(path):
    """The first part of each module's name, within the package or outside it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            names = [node.module] if node.module else [each.name for each in node.names]
            yield from (each.partition(".")[0] for each in names)


def test_the_packages_first_layers_import_no_framework_and_no_later_layer():
    upwards = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for place, layer in enumerate(FRAMEWORK_FREE)
        for path in (PACKAGE / layer).glob("*.py")
        for name in imported_by(path)
        if name in [*FRAMEWORK_FREE[place + 1 :], "_elastic", *FRAMEWORKS]
    ]
    assert upwards == []


def test_only_a_compat_module_reads_a_private_attribute_that_the_package_does_not_define():
    paths = [
        each for each in PACKAGE.rglob("*.py") if not {"_compat.py", "_clusters"} & {*each.parts}
    ]
    nodes = [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    # mpi4py and Python document these.
    own = {"_addressof", "_replace", "_fields", "_getframe"}
    for _, node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            own.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            own.add(getattr(node, "attr", None) or getattr(node, "id", None))
    foreign = [
        f"{path.relative_to(PACKAGE)}: {node.attr}"
        for path, node in nodes
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr) and node.attr not in own
    ]
    assert foreign == []
