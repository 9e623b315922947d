"""Takes what Roundel's own layers remember back to where a newcomer has it.

A newcomer has run the program as far as `elastic.run`, and has never been within a step.
"""

from __future__ import annotations

from collections.abc import Callable

Rewind = Callable[[], None]

_markers: list[Callable[[], Rewind]] = []


def register(marker: Callable[[], Rewind]) -> None:
    """It is called as `elastic.run` begins, and what it returns is called in each new group."""
    _markers.append(marker)


def mark() -> Rewind:
    marks = [each() for each in _markers]

    def rewind() -> None:
        # A layer may have been imported since.
        marks.extend(each() for each in _markers[len(marks) :])
        for each in marks:
            each()

    return rewind
