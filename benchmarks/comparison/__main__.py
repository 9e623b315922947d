from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from . import report, timing
from .libraries import Libraries
from .sections import ON_LIMITED_LINKS, SECTIONS
from .works import FLOAT32

BENCHMARKS = Path(__file__).resolve().parents[1]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/compare")
    parser.add_argument("sections", nargs="*", help=f"some of: {', '.join(SECTIONS)}")
    parser.add_argument("--only", default="", help="the races whose names match this pattern")
    parser.add_argument("--without", default="^$", help="leave out the peers that match this one")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--output", type=Path, default="build/comparison", help="a folder")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {name!r}; they are {', '.join(SECTIONS)}")
    if options.rounds < 2:
        parser.error("--rounds must be 2 or more")
    return options


def hold(name: str, options: argparse.Namespace) -> report.Section:
    have = Libraries(options.build.resolve(), options.environments.resolve())
    section: report.Section = {"name": name, "title": SECTIONS[name].__doc__, "races": []}
    started: set[timing.Job] = set()
    with contextlib.ExitStack() as stack:
        for race in SECTIONS[name](have):
            if not re.search(options.only, race.name):
                continue
            wanted = [each for each in race.runners if not re.search(options.without, each.name)]
            race = race._replace(runners=wanted)
            for runner in race.runners:
                if not runner.settings:
                    print(f"{race.name}: skipping {runner.name}, as it is missing", file=sys.stderr)
            if not race.runners[0].settings:
                continue
            for job in {each.job for runner in race.runners for each in runner.settings} - started:
                stack.enter_context(job.running())
                started.add(job)
            results = [each._asdict() for each in timing.run(race, options.rounds)]
            size = sum(race.work.counts) * (4 if race.work.dtype == FLOAT32 else 2)
            section["races"].append({"name": race.name, "bytes": size, "results": results})
    return section


def hold_on_limited_links(name: str, options: argparse.Namespace) -> report.Section:
    """In a copy of this program that has the hosts."""
    flags = [f"--{key}={value}" for key, value in vars(options).items() if key != "sections"]
    script, *words = ON_LIMITED_LINKS[SECTIONS[name]].split()
    arguments = [each.format(bin=options.build.resolve() / "bin") for each in words]
    command = [
        str(BENCHMARKS / script),
        *arguments,
        sys.executable,
        "-m",
        "comparison",
        name,
        *flags,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as copy:
        try:
            if copy.wait() != 0:
                raise SystemExit(f"the section {name} has failed")
        finally:
            # Its processes all end with it, as it has a namespace for them.
            copy.kill()
    return dict(json.loads((options.output / "results.json").read_text())["sections"][0])


def main() -> None:
    options = parse()
    # Most ranks are stopped at any moment, and would stay so for ever.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    options.output.mkdir(parents=True, exist_ok=True)
    paths = f"{BENCHMARKS}:{options.build.resolve() / 'python'}"
    os.environ.update(PYTHONPATH=paths, PYTHONDONTWRITEBYTECODE="1", OMP_NUM_THREADS="1")
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")

    sections: list[report.Section] = []
    for name in options.sections or SECTIONS:
        needs_hosts = SECTIONS[name] in ON_LIMITED_LINKS and "LIMITED_HOSTS" not in os.environ
        section = (hold_on_limited_links if needs_hosts else hold)(name, options)
        if section["races"]:
            sections.append(section)
            print(report.table(section), end="\n\n", flush=True)
        (options.output / "results.json").write_text(json.dumps(report.document(sections)))
    (options.output / "tables.md").write_text("\n\n".join(map(report.table, sections)) + "\n")

    if not options.only and options.without == "^$":
        from . import plots

        for section in sections:
            plots.draw(section, options.output)


main()
