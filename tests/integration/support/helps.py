"""Reads the roundel program's --help."""

import functools
import re

from harness import ROUNDEL, succeed

# Flags with commas between them, and then a word in capitals for each value that they take.
FLAGS = re.compile(r"((?:-[\w-]+, )*-[\w-]+)((?: [A-Z]\S*)*)(?:  .*)?")


@functools.cache
def help_of(command):
    """The program's own, for an empty command."""
    return succeed(ROUNDEL, *command.split(), "--help")


def sections_of(command):
    blocks = (block.partition(":\n  ") for block in help_of(command).split("\n\n"))
    return {heading: f"  {body}" for heading, is_section, body in blocks if is_section}


def commands():
    return re.findall(r"(?m)^  (\w+)", sections_of("")["Commands"])


def flags_of(command, with_idle=True):
    """How many values each flag takes."""
    found = {}
    for heading, body in sections_of(command).items():
        if heading.startswith("Flags"):
            entries = re.findall(r"(?m)^  (\S.*)", body)
        elif with_idle and body.startswith("  -"):
            entries = [entry.strip() for entry in body.split(",")]
        else:
            continue
        for entry in entries:
            names, values = FLAGS.fullmatch(entry).groups()
            found |= dict.fromkeys(names.split(", "), len(values.split()))
    return found


def examples_of(command):
    return re.findall(r"(?m)^  ([^#].*)", sections_of(command)["Examples"])
