"""Reads `roundel status --prometheus`, as strictly as a collector does."""

import re
import time

from harness import ROUNDEL, TIMEOUT, succeed

LABEL = r'([a-z_]+)="((?:[^"\\\n]|\\["\\n])*)"'
SAMPLE = re.compile(rf"(?P<name>\w+)(?:{{(?P<labels>{LABEL}(?:,{LABEL})*)}})? (?P<value>[\d.]+)")


def unescape(value):
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], value)


class Scrape:
    def __init__(self, *arguments, entry=()):
        self.text = succeed(*entry, ROUNDEL, "status", "--prometheus", *arguments)
        self.types, self.samples = {}, {}
        before, *families = re.split(r"(?m)^# HELP ", self.text)
        assert before == "" and self.text.endswith("\n")
        for family in families:
            self.read_family(*family.split("\n")[:-1])

    def read_family(self, help_line, type_line, *lines):
        name = help_line.split()[0]
        assert name not in self.types
        self.types[name] = "counter" if name.endswith("_total") else "gauge"
        assert type_line == f"# TYPE {name} {self.types[name]}"
        for line in lines:
            match = SAMPLE.fullmatch(line)
            assert match and match["name"] == name, line
            labels = re.findall(LABEL, match["labels"] or "")
            series = name, tuple((label, unescape(value)) for label, value in labels)
            assert series not in self.samples, line
            self.samples[series] = float(match["value"])

    def by(self, label, name, **wanted):
        """The values of a metric's series that have the wanted labels, by one of their labels."""
        return {
            dict(labels).get(label): value
            for (each, labels), value in self.samples.items()
            if each == f"roundel_{name}" and wanted.items() <= dict(labels).items()
        }

    def counts(self, name, **wanted):
        return list(self.by("worker", f"{name}_total", **wanted).values())

    def ranks_in(self, state):
        found = self.by("rank", "rank_state", state=state)
        return [int(rank) for rank, value in found.items() if value]

    @property
    def jobs(self):
        return self.samples["roundel_jobs", ()]


def scrape_until(condition, *arguments, entry=()):
    deadline = time.monotonic() + TIMEOUT
    while not condition(scrape := Scrape(*arguments, entry=entry)):
        assert time.monotonic() < deadline, scrape.text
    return scrape
