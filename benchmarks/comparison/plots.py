"""Pictures of the results."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .report import Section, columns, duration

COLOURS = {"Roundel": "#c8372d", "Open MPI": "#2a6fb0", "MPICH": "#3d9970", "Horovod": "#8a5fb5"}
COLOURS |= {"Gloo": "#d98e04", "Floor": "#777777", "Intel MPI": "#17a2b8"}


def _medians(races: list[Any], name: str) -> list[float]:
    results = [each for race in races for each in race["results"] if each["name"] == name]
    return [statistics.median(each["seconds"]) for each in results]


def _bandwidth(axes: Any, section: Section) -> None:
    races = [each for each in section["races"] if "ordered" not in each["name"]]
    sizes = [race["bytes"] for race in races]
    for name in [each for each in columns(section) if each != "Horovod"]:
        speeds = [size / each / 1e9 for size, each in zip(sizes, _medians(races, name))]
        style = "--" if name == "Floor" else "o-"
        axes.plot(sizes, speeds, style, color=COLOURS[name], label=name, markersize=4)
    axes.set(xscale="log", ylabel="GB/s, higher is better")
    axes.set_xticks(sizes, [race["name"] for race in races])
    axes.minorticks_off()


def _steps(axes: Any, section: Section) -> None:
    races = [each for each in section["races"] if "," not in each["name"]]
    names, ours = columns(section), _medians(races, "Roundel")
    for place, name in enumerate(names):
        times = _medians(races, name)
        positions = [i + (place - (len(names) - 1) / 2) * 0.28 for i in range(len(races))]
        heights = [each / base for each, base in zip(times, ours)]
        bars = axes.bar(positions, heights, 0.26, color=COLOURS[name], label=name)
        axes.bar_label(bars, [duration(each) for each in times], fontsize=7)
    axes.set_xticks(range(len(races)), [race["name"] for race in races])
    axes.set(ylabel="Time over Roundel's, lower is better")


def draw(section: Section, folder: Path) -> None:
    """Writes NAME.svg, for the sections that have a picture."""
    plot = {"shm": _bandwidth, "tcp": _bandwidth, "pytorch": _steps}.get(section["name"])
    if plot is None:
        return
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "roundel"})
    figure = Figure((7, 3.4), layout="tight")
    axes = figure.subplots()
    plot(axes, section)
    axes.set_title(f"{section['title']}, two ranks", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(folder / f"{section['name']}.svg", metadata={"Date": None, "Creator": None})
