"""The results, as JSON and as tables."""

from __future__ import annotations

import datetime
import os
import platform
import re
import statistics
from pathlib import Path
from typing import Any

FORMAT = {"format": "roundel-comparison", "version": 1}
MPIS = "Open MPI", "MPICH", "Intel MPI"
BEST_MPI = "Best MPI"

# As in the JSON: {"name", "title", "races": [{"name", "bytes", "results": [Result's fields]}]}
Section = dict[str, Any]


def document(sections: list[Section]) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
    }
    return {**FORMAT, "date": str(datetime.date.today()), "machine": machine, "sections": sections}


def _figure(value: float) -> str:
    if value < 0.1:
        return f"{value:.4f}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def duration(seconds: float) -> str:
    return f"{_figure(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{_figure(seconds * 1e6)} µs"


def ratios(result: dict[str, Any], base: dict[str, Any]) -> list[float]:
    """The quartiles of its time over the other's in the same round."""
    each = [own / other for own, other in zip(result["seconds"], base["seconds"])]
    return statistics.quantiles(each, method="inclusive")


def columns(section: Section) -> list[str]:
    return list({each["name"]: 0 for race in section["races"] for each in race["results"]})


def _cell(result: dict[str, Any], base: dict[str, Any]) -> str:
    low, middle, high = map(_figure, ratios(result, base))
    return f"**{middle}** ({low}-{high})"


def row(race: dict[str, Any], names: list[str]) -> str:
    base, *others = race["results"]
    cells = {base["name"]: duration(statistics.median(base["seconds"]))}
    cells |= {each["name"]: _cell(each, base) for each in others}
    if mpis := [each for each in others if each["name"] in MPIS]:
        best = min(mpis, key=lambda each: statistics.median(each["seconds"]))
        cells[BEST_MPI] = f"{cells[best['name']]}, {best['name']}"
    return f"| {race['name']} | {' | '.join(cells.get(name, '') for name in names)} |"


def table(section: Section) -> str:
    names = columns(section)
    if len(set(names) & set(MPIS)) > 1:
        names.insert(1, BEST_MPI)
    head = [f"| {section['title']} | {' | '.join(names)} |", "|---|" + "--:|" * len(names)]
    return "\n".join(head + [row(race, names) for race in section["races"]])
