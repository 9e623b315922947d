"""Comments and docstrings are plain text, in which only backticks and indentation are markup."""

import re
import textwrap


def as_markdown(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == "`" else "&lt;" if match[0] == "<" else f"\\{match[0]}"

    return "\n\n".join(
        f"```text\n{textwrap.dedent(paragraph)}\n```"
        if paragraph.startswith("  ")
        else re.sub(r"`[^`]*`|[<*_\[]", escape, paragraph)
        for paragraph in text.split("\n\n")
    )
