"""The reference of the Python API. Griffe reads the source, so no framework is imported."""

import ast
import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from prose import as_markdown

WIDTH = 80


def form_of(module: griffe.Module, name: str) -> griffe.Function:
    """A collective that roundel/_ops/forms.py makes from a private function when it is imported."""
    blocking = name.removesuffix("_async")
    single = blocking.removeprefix("grouped_")
    written = module[f"_{single}"]
    parameters, text = list(written.parameters), written.docstring.value
    if blocking != single:
        parameters[0] = griffe.Parameter("tensors", kind=parameters[0].kind)
        text = f"As {single}(), for a list of tensors that go as one unit. `out` is a list too."
    if name != blocking:
        text = (
            f"Starts {blocking}(), and gives a Handle. Leave its arrays alone until synchronize()."
        )
    return griffe.Function(
        name, parameters=griffe.Parameters(*parameters), docstring=griffe.Docstring(text)
    )


class Assignments(griffe.Extension):  # type: ignore[misc]
    """Adds the names that are assigned by unpacking, which Griffe passes over."""

    def on_module_members(self, *, node: ast.Module, mod: griffe.Module, **_: Any) -> None:
        targets = [each.targets[0] for each in node.body if isinstance(each, ast.Assign)]
        for target in targets:
            for name in (each.id for each in ast.walk(target) if isinstance(each, ast.Name)):
                if mod.path == "roundel._ops.collectives" and not name.startswith("_"):
                    mod.set_member(name, form_of(mod, name))
                elif name not in mod.members:
                    mod.set_member(name, griffe.Attribute(name))


class FirstBackend(griffe.Extension):  # type: ignore[misc]
    """Of Keras' backends, it keeps the one that type checkers see."""

    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        if mod.path == "roundel.keras._backend":
            for name in [name for name in mod.members if name.endswith("*")][1:]:
                del mod.members[name]


def public_modules(module: griffe.Module) -> Iterator[griffe.Module]:
    if module.path == "roundel.tensorflow.keras":  # Another name for roundel.keras.
        return
    yield module
    # Keras comes last, since it takes names from the frameworks' modules.
    for name in sorted(module.members, key=lambda name: (name == "keras", name)):
        member = module.members[name]
        if isinstance(member, griffe.Module) and not name.startswith("_"):
            yield from public_modules(member)


def definition(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if member.is_alias else member


def signature(name: str, item: griffe.Object) -> str:
    if isinstance(item, griffe.Function | griffe.Class):
        text = item.signature(name=name)
        if isinstance(item, griffe.Class):
            text = f"class {text or name}"
    else:
        text = f"{name}: {item.annotation}" if getattr(item, "annotation", None) else name
    # Lines break only between parameters.
    lines = textwrap.wrap(
        re.sub(r",\0(?=[*/]|\w+[:=])", ", ", text.replace(" ", "\0")),
        WIDTH,
        subsequent_indent="    ",
        break_long_words=False,
    )
    return "\n".join(lines).replace("\0", " ")


def describe(name: str, item: griffe.Object, level: int = 2) -> Iterator[str]:
    yield f"{'#' * level} `{name}`\n\n```python\n{signature(name, item)}\n```"
    if item.docstring:
        yield as_markdown(item.docstring.value)
    if isinstance(item, griffe.Class):
        for each, member in item.all_members.items():
            target = definition(member)
            if not each.startswith("_") and target.docstring:
                yield from describe(f"{name}.{each}", target, level=4)


def pages(folder: Path) -> dict[Path, str]:
    extensions = griffe.load_extensions(Assignments, FirstBackend)
    loader = griffe.GriffeLoader(
        search_paths=[folder], allow_inspection=False, extensions=extensions
    )
    package = loader.load("roundel")
    loader.resolve_aliases(external=False)

    found = {}
    # A name that several modules offer is described in the first.
    homes: dict[tuple[str, str], str] = {}
    for module in public_modules(package):
        shared: dict[str, list[str]] = {}
        own: list[str] = []
        for name in sorted(set(map(str, module.exports)), key=str.lower):
            item = definition(module.members[name])
            if item.is_module:
                continue
            home = homes.setdefault((name, item.path), module.path)
            if home == module.path:
                own += describe(name, item)
            else:
                shared.setdefault(home, []).append(f"`{name}`")
        opening = [f"# {module.path}", as_markdown(module.docstring.value)]
        for home, names in shared.items():
            file = loader.modules_collection[home].filepath
            link = os.path.relpath(file, module.filepath.parent)
            opening.append(f"As in [{home}]({link}): {', '.join(names)}.")
        found[module.filepath] = "\n\n".join(opening + own) + "\n"
    return found
