"""Gathers the site's pages and settings in a folder, for scripts/docs.

The pages link to files as they lie in the repository. Each such file outside docs/ gets a page
here: its reference if it is a public header or module, and otherwise its text.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import c_api
import python_api

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent
ROOT = DOCS.parent

# Code matches first, so that what looks like a link within it is left alone.
CODE_OR_LINK = re.compile(r"(?s)(`+).*?\1|\]\((?P<path>[^):#\s]+)(?=[)#])")
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"
IMAGES = {".png", ".svg"}


def place_of(file: Path) -> Path:
    """Where a file of the repository is among the pages."""
    if file.is_relative_to(DOCS) and file.suffix in {".md", *IMAGES}:
        return file.relative_to(DOCS)
    # The generator passes over names that start with a dot.
    name = re.sub(r"(^|/)\.", r"\1dot-", str(file.relative_to(ROOT)))
    return Path("source", name if file.suffix in {".md", *IMAGES} else f"{name}.md")


def listing(folder: Path) -> str:
    """Only an example's files get pages, since most of the source would make the build slow."""
    names = sorted(each.name for each in folder.iterdir() if each.name != "__pycache__")
    if folder.is_relative_to(ROOT / "examples"):
        return "\n".join(f"- [`{name}`]({folder.name}/{name})" for name in names)
    return "\n".join(f"- `{name}`" for name in names)


def quoted(file: Path) -> str:
    try:
        return f"````{file.suffix[1:]}\n{file.read_text().rstrip()}\n````"
    except UnicodeDecodeError:
        return "This file is not text."


def page_of(file: Path, references: dict[Path, str]) -> str:
    if file in references:
        return references[file]
    if file.suffix == ".md":
        return file.read_text()
    body = listing(file) if file.is_dir() else quoted(file)
    return f"{UNSEARCHED}# `{file.relative_to(ROOT)}`\n\n{body}\n"


def relink(file: Path, text: str) -> tuple[str, list[Path]]:
    """The text with links that work on the site, and the files that they lead to."""
    targets = []

    def replace(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = (file.parent / match["path"]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            sys.exit(f"{file.relative_to(ROOT)}: the link to {match['path']} is broken")
        targets.append(target)
        return f"]({os.path.relpath(place_of(target), place_of(file).parent)}"

    return CODE_OR_LINK.sub(replace, text), targets


def navigation(below: dict[str, dict[Path, str]]) -> list[object]:
    """The sections and rows of the front page. `below` has the references under a row's page."""

    def entry(path: str) -> object:
        pages = [str(place_of(file)) for file in below.get(path, ())]
        return [path, *pages] if pages else path

    sections: list[object] = [{"Home": "index.md"}]
    for section in (DOCS / "index.md").read_text().split("\n## ")[1:]:
        rows = re.findall(r"(?m)^\| \[([^]]+)\]\(([^)]+)\)", section)
        entries = [{title.replace("`", ""): entry(path)} for title, path in rows]
        sections.append({section.partition("\n")[0]: entries})
    return sections


def main(folder: Path) -> None:
    headers = c_api.pages(ROOT / "include/roundel")
    modules = python_api.pages(ROOT / "plugins/python")
    references = headers | modules

    waiting = [*DOCS.rglob("*.md"), *references]
    while waiting:
        file = waiting.pop()
        place = folder / "pages" / place_of(file)
        if place.exists():
            continue
        place.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix in IMAGES:
            shutil.copy(file, place)
        else:
            text, targets = relink(file, page_of(file, references))
            place.write_text(text)
            waiting += targets

    nav = navigation({"reference/c-api.md": headers, "reference/python-api.md": modules})
    settings = (HERE / "mkdocs.yml").read_text()
    (folder / "mkdocs.yml").write_text(f"{settings}\nnav: {json.dumps(nav)}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
