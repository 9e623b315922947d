"""The reference of the C API, from the public headers.

It goes by their paragraphs, since one comment often covers several declarations, which Doxygen and
libclang would part from it. A comment that stands alone is a heading.
"""

import re
from pathlib import Path

from prose import as_markdown

COMMENT = r"/\*.*?\*/"
# It ends at an empty line, unless that is within a type's braces.
PARAGRAPH = re.compile(rf"(?s)(?=\S)(?:{COMMENT}|\{{\n.*?\n\}}|.)+?(?=\n\n|\n?\Z)")
GUARD = re.compile(
    r"(?ms)^#ifdef __cplusplus.*?^#endif$|^#ifndef .*?\n.*?$|^#(?:endif|include).*?$"
)
NAME = re.compile(
    r"(?m)^#define (\w+)|^typedef .*?\(\*(\w+)\)"
    r"|^(?:\}|typedef .*) (\w+);|^ROUNDEL_API .*?(\w+)[(;]"
)


def text_of(comment: str) -> str:
    return as_markdown(re.sub(r"(?m)^ \*(?: |$)", "", comment[2:-2].strip()))


def section(paragraph: str) -> str:
    comment = re.match(rf"(?s){COMMENT}", paragraph)
    text = text_of(comment[0]) if comment else ""
    code = paragraph[comment.end() if comment else 0 :].strip()
    if not code:
        return f"## {text}"
    names = ", ".join(f"`{''.join(groups)}`" for groups in NAME.findall(code))
    return f"{names and '### '}{names}\n\n{text}\n\n```c\n{code}\n```"


def page(header: Path) -> str:
    opening, *paragraphs = PARAGRAPH.findall(GUARD.sub("", header.read_text()))
    return "\n\n".join([f"# {header.name}", text_of(opening), *map(section, paragraphs)]) + "\n"


def pages(folder: Path) -> dict[Path, str]:
    headers = sorted(folder.glob("*.h"), key=lambda each: (each.stem != folder.name, each))
    return {header: page(header) for header in headers}
