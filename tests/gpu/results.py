"""The result file of `scripts/test --gpu`, which docs/reference/formats.md describes."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

Record = dict[str, Any]

FORMAT = 1
ON_HARDWARE = "hardware"
ON_THE_DOUBLE = "rehearsal on the CPU double: no GPU ran this"

LARGE_BYTES = 1 << 20
MOST_PERCENT_SLOWER = 5
TINY_BYTES = 8
MOST_ADDED_MICROSECONDS = 30

ROW = re.compile(
    r"(\d+|small) +(single|grouped) +(sum|average) +(ncclSum|ncclAvg)"
    r" +([\d.]+) +([\d.]+) +([\d.]+) +([\d.]+)-([\d.]+)"
)


def count_tests(report: Path) -> Record:
    """From pytest's JUnit file. A test that fails and then fails to clean up counts once."""
    names, failures, skips = set(), set(), {}
    for case in ElementTree.parse(report).iter("testcase"):
        # A test that was interrupted has no name.
        if "name" not in case.attrib:
            continue
        name = f"{case.get('classname')}::{case.get('name')}"
        names.add(name)
        if case.find("failure") is not None or case.find("error") is not None:
            failures.add(name)
        elif (skip := case.find("skipped")) is not None:
            skips[name] = skip.get("message")
    passed = len(names - failures - set(skips))
    counts = {"passed": passed, "failed": len(failures), "skipped": len(skips)}
    return counts | {"failures": sorted(failures), "skips": skips}


def read_comparison(output: str) -> list[Record]:
    """The rows that benchmarks/nccl prints."""
    return [
        {
            "bytes": int(size) if size.isdigit() else size,
            "submit": submit,
            "op": op,
            "beside": beside,
            "roundel_us": float(ours),
            "nccl_us": float(theirs),
            "ratio": float(ratio),
            "ratio_quartiles": [float(lower), float(upper)],
        }
        for size, submit, op, beside, ours, theirs, ratio, lower, upper in ROW.findall(output)
    ]


def judge(rows: list[Record], ranks: int) -> list[Record]:
    """The worst row decides each target. One rank only copies, so it can meet or miss none."""
    targets = []
    for op, beside in dict.fromkeys((row["op"], row["beside"]) for row in rows):
        own = [row for row in rows if (row["op"], row["beside"]) == (op, beside)]
        large = [row for row in own if row["bytes"] != "small" and row["bytes"] >= LARGE_BYTES]
        slower = [round(100 / max(row["ratio"], 0.001) - 100, 1) for row in large]
        tiny = [row for row in own if row["bytes"] == TINY_BYTES]
        added = [round(row["roundel_us"] - row["nccl_us"], 2) for row in tiny]
        for name, limit, figures in (
            ("percent slower from 1 MiB up", MOST_PERCENT_SLOWER, slower),
            ("microseconds added at 8 B", MOST_ADDED_MICROSECONDS, added),
        ):
            worst = max(figures, default=None)
            met = None if worst is None or ranks < 2 else worst < limit
            targets.append(
                {"op": op, "beside": beside, "target": name, "limit": limit}
                | {"worst": worst, "met": met}
            )
    return targets


def without_measurements(value: Any) -> Any:
    """The double's times say nothing of a GPU, so a rehearsal keeps none of them."""
    if isinstance(value, dict):
        return {
            key: None if key == "met" else without_measurements(each) for key, each in value.items()
        }
    if isinstance(value, list):
        return [without_measurements(each) for each in value]
    return None if isinstance(value, float) else value


class ResultFile:
    """It is whole on disk after every change, so a step that is killed costs no other's results."""

    def __init__(self, path: Path, subject: Record, steps: list[str]) -> None:
        self.path = path
        self.subject = {"format": FORMAT} | subject
        self.steps: Record = {name: {"outcome": "not run"} for name in steps}
        if path.exists():
            self.take_up_or_set_aside()

    def take_up_or_set_aside(self) -> None:
        try:
            earlier = json.loads(self.path.read_text())
        except ValueError:
            earlier = None
        if isinstance(earlier, dict) and all(earlier.get(k) == v for k, v in self.subject.items()):
            self.steps |= earlier["steps"]
            return
        aside = self.path
        while aside.exists():
            aside = aside.with_suffix(f".old{self.path.suffix}")
        self.path.rename(aside)
        print(f"{self.path} was of another build or machine, and is now {aside.name}")

    def record(self, step: str, record: Record) -> None:
        is_real = self.subject["ran_on"] == ON_HARDWARE
        self.steps[step] = record if is_real else without_measurements(record)
        tests = {
            kind: sum(each.get(kind, 0) for each in self.steps.values())
            for kind in ("passed", "failed", "skipped")
        }
        whole = self.subject | {"tests": tests, "steps": self.steps}
        partial = self.path.with_name(f"{self.path.name}.partial")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(whole, indent=2) + "\n")
        partial.replace(self.path)
