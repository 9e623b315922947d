"""The steps of `scripts/test --gpu`. Each returns its part of the result file."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from bundle import SOURCE
from results import Record, count_tests, judge, read_comparison

# With the start-up and the grace, that keeps a step under 10 minutes.
STEP_SECONDS = 540
GRACE_SECONDS = 15

# For pytest's -k. A test goes to the first step that it fits, so each runs exactly once.
TESTS = {
    "torch": "torch",
    "tensorflow": "tensorflow or keras",
    "staging": "test_cuda.py and (staged or without_nccl or through_the_host)",
    "conformance": "conform",
    "scenarios": "test_cuda.py",
    "programs": "gpu",
}
# What the others rest on comes first.
STEPS = [
    *("conformance", "scenarios", "staging", "programs", "torch", "tensorflow"),
    *("beside-nccl", "bench"),
]
NO_TESTS_SELECTED = 5


def stop(process: subprocess.Popen[str]) -> None:
    """After an interrupt, pytest still writes its report."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def execute(command: list[object], deadline: float, **variables: str) -> tuple[int | None, str]:
    """Shows its output as it comes, and returns that. The exit code is None if time ran out."""
    process = subprocess.Popen(
        [str(word) for word in command],
        cwd=SOURCE,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
        # A shell's background job ignores it, and it is what makes pytest write its report.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    lines = []

    def relay() -> None:
        for line in process.stdout or []:
            print(line, end="", flush=True)
            lines.append(line)

    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    try:
        code = process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        code = None
    finally:
        stop(process)
    reader.join(GRACE_SECONDS)
    return code, "".join(lines)


def outcome_of(code: int | None) -> str:
    return {0: "passed", None: "out of time"}.get(code, "failed")


def selection(step: str) -> str:
    earlier = list(TESTS.values())[: list(TESTS).index(step)]
    return " and not ".join(f"({words})" for words in [TESTS[step], *earlier])


@dataclass
class Runner:
    build: Path
    gpus: int
    is_rehearsal: bool
    pytest_arguments: list[str]

    def run(self, step: str) -> Record:
        began = time.monotonic()
        deadline = began + STEP_SECONDS
        if step in TESTS:
            record = self.test(step, deadline)
        else:
            record = {"beside-nccl": self.compare, "bench": self.bench}[step](deadline)
        return record | {"seconds": round(time.monotonic() - began)}

    def test(self, step: str, deadline: float) -> Record:
        report = self.build / f"{step}.xml"
        flags = ["-m", "gpu", "-k", selection(step), "-v", "-p", "no:cacheprovider"]
        # A file that this machine cannot import fails the step, but the tests still run.
        flags += ["--continue-on-collection-errors", f"--junitxml={report}", *self.pytest_arguments]
        code, _ = execute([sys.executable, "-m", "pytest", *flags], deadline)
        record = count_tests(report) if report.exists() else {}
        is_empty = code == NO_TESTS_SELECTED or (code == 0 and not record.get("passed"))
        record = {"outcome": "skipped" if is_empty else outcome_of(code)} | record
        # They may have left tests out.
        return record | {"pytest_arguments": self.pytest_arguments}

    def compare(self, deadline: float) -> Record:
        # The double would take hours over the usual sizes.
        sizes = [8, 1 << 20] if self.is_rehearsal else []
        command = ["bash", SOURCE / "benchmarks/nccl", *sizes]
        code, output = execute(command, deadline, BUILD_DIR=str(self.build), RANKS=str(self.gpus))
        rows = read_comparison(output)
        # The sizes that are missing might have been the worst.
        targets = judge(rows, self.gpus) if code == 0 else []
        outcome = "failed" if code == 0 and not rows else outcome_of(code)
        return {"outcome": outcome, "rows": rows, "targets": targets}

    def bench(self, deadline: float) -> Record:
        sweep = f"allreduce -b 8 -e {'256K' if self.is_rehearsal else '256M'} -f 32"
        runs = [f"{sweep} -o sum", f"{sweep} -o average", "--model small"]
        runs += [] if self.is_rehearsal else ["--model resnet50"]
        brief = ["-n", 1, "-w", 0] if self.is_rehearsal else []
        record: Record = {"outcome": "passed", "reports": {}}
        for index, words in enumerate(runs):
            report = self.build / f"bench-{index}.json"
            command = [self.build / "bin/roundel", "bench", "--device", "cuda", "-np", self.gpus]
            code, _ = execute([*command, *words.split(), *brief, "-J", report], deadline)
            if code != 0:
                record["outcome"] = outcome_of(code)
            elif self.is_rehearsal:
                record["reports"][words] = {"wrong": json.loads(report.read_text())["wrong"]}
            else:
                record["reports"][words] = json.loads(report.read_text())
            if code is None:
                break
        return record
