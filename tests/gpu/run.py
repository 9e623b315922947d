"""What `scripts/test --gpu` does. It needs only Python 3.9, and what is in build/bundle."""

from __future__ import annotations

import argparse
import datetime
import os
import signal
import sys
import tempfile
from pathlib import Path

import bundle
import machine
from results import ON_HARDWARE, ON_THE_DOUBLE, ResultFile
from steps import STEPS, Runner

FOLDER = bundle.SOURCE / "build" / "gpu"


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/test --gpu", epilog="Arguments after -- go to pytest."
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"{', '.join(STEPS)}; or all")
    parser.add_argument(
        "--rehearse", type=int, metavar="DEVICES", help="run on so many devices of the CPU double"
    )
    parser.add_argument("--result", type=Path, metavar="FILE", help="the result file to add to")
    end = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:end])
    arguments.for_pytest = words[end + 1 :]
    for step in arguments.steps:
        if step not in STEPS:
            parser.error(f'there is no step "{step}"; the steps are {", ".join(STEPS)}')
    if arguments.rehearse is not None and not 1 <= arguments.rehearse <= 8:
        parser.error("--rehearse takes 1 to 8 devices")
    return arguments


def set_environment(build: Path) -> None:
    # The run must use the modules of the bundle, with the settings that the result implies.
    for name in [name for name in os.environ if name.startswith("ROUNDEL_")]:
        del os.environ[name]
    paths = [str(build / "python"), os.environ.get("PYTHONPATH")]
    os.environ.update(
        TEST_BUILD_DIR=str(build),
        TEST_REQUIRE_GPU="1",
        PYTHONPATH=os.pathsep.join(filter(None, paths)),
        PYTHONUNBUFFERED="1",
        # The machine's own plugins were installed for another pytest.
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )


def summarize(results: ResultFile) -> None:
    print(f"\n== {results.path} ({results.subject['ran_on']})")
    for name, step in results.steps.items():
        kinds = [kind for kind in ("passed", "failed", "skipped", "seconds") if kind in step]
        print(f"{name:12} {step['outcome']:12}", ", ".join(f"{step[k]} {k}" for k in kinds))
    for each in results.steps["beside-nccl"].get("targets", []):
        verdict = {True: "met", False: "MISSED", None: "not judged"}[each["met"]]
        figure = "" if each["worst"] is None else f" ({each['worst']}, limit {each['limit']})"
        print(f"{each['op']} beside {each['beside']}, {each['target']}: {verdict}{figure}")


def run_steps(arguments: argparse.Namespace, build: Path) -> bool:
    if arguments.rehearse is None:
        # A machine without a GPU hears that first, since no bundle would help it.
        machine.gpu_names()
    manifest = bundle.read_manifest()
    bundle.unpack(build)
    set_environment(build)
    if arguments.rehearse is None:
        machine.use_the_frameworks_nccl()
    else:
        machine.use_the_double(build, arguments.rehearse)

    gpus = machine.gpu_names()
    # The device decides and not the flag, in case the double came by LD_LIBRARY_PATH.
    is_rehearsal = machine.DOUBLES_NAME in gpus
    subject = {"ran_on": ON_THE_DOUBLE if is_rehearsal else ON_HARDWARE}
    path = arguments.result or FOLDER / ("rehearsal.json" if is_rehearsal else "result.json")
    results = ResultFile(path, subject | manifest | machine.describe(build, gpus), STEPS)
    runner = Runner(build, len(gpus), is_rehearsal, arguments.for_pytest)

    steps = arguments.steps or STEPS
    for step in steps:
        print(f"\n== {step}", flush=True)
        began = {"began": datetime.datetime.now(datetime.timezone.utc).isoformat("T", "seconds")}
        results.record(step, {"outcome": "unfinished"} | began)
        results.record(step, runner.run(step) | began)
    summarize(results)
    return all(results.steps[step]["outcome"] in ("passed", "skipped") for step in steps)


def main() -> None:
    arguments = parse(sys.argv[1:])
    # The steps are in sessions of their own, and so have to be stopped from here.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    FOLDER.mkdir(parents=True, exist_ok=True)
    # The system's folder for temporary files may not allow programs to run.
    with tempfile.TemporaryDirectory(dir=FOLDER) as build:
        sys.exit(0 if run_steps(arguments, Path(build)) else 1)


if __name__ == "__main__":
    main()
