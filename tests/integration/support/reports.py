"""Reads the figures out of what `roundel report` prints, and the text of its page."""

import html.parser
import re

from harness import ROUNDEL, succeed

PARTS = ["input", "compute", "waiting for other ranks", "exposed communication"]
MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3}
BYTES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


class Report:
    def __init__(self, path, *flags, **variables):
        self.output = succeed(ROUNDEL, "report", path, *flags, **variables)
        self.prose = " ".join(self.output.split())
        self.findings = re.findall(r"\n\n([A-Z][a-z ]+)\.", self.output)
        self.parts = [self.milliseconds(f"{part} ") for part in PARTS]

    def milliseconds(self, before):
        number, unit = re.search(rf"{before}([\d.]+) (us|ms|s)\b", self.prose).groups()
        return float(number) * MILLISECONDS[unit]

    def bytes(self, before):
        number, unit = re.search(rf"{before}([\d.]+) ([kMG]?B)\b", self.prose).groups()
        return float(number) * BYTES[unit]

    def number(self, pattern):
        return float(re.search(pattern.format(r"([\d.]+)"), self.prose)[1])

    @property
    def outside(self):
        return self.milliseconds("outside steps ")

    @property
    def shares(self):
        """The percentage in each row of the table."""
        rows = re.findall(r"(?m)^  (\w[a-z ]+?) +[\d.]+ \w+ +(\d+)% ", self.output)
        return {name: int(share) for name, share in rows}

    @property
    def gain(self):
        return self.milliseconds("Gain: at most ")


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], set()
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)
