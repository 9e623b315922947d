"""Runs `roundel run` with small programs as ranks, and follows it while it runs."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import textwrap

from harness import ROUNDEL, TIMEOUT, environment

RANKS = 3


def python(*parts):
    prelude = (
        "import os, signal, socket, subprocess, sys\n"
        "rank = int(os.environ['RANK'])\n"
        "def wait_for(name): open(name).read()\n"
        "def release(name): open(name, 'w').close()\n"
    )
    return [sys.executable, "-uSc", prelude + "\n".join(map(textwrap.dedent, parts))]


def launcher(*command, ranks=RANKS):
    return [str(word) for word in (ROUNDEL, "run", "-np", ranks, *command)]


def tagged(text):
    return sorted(f"[{rank}] {text.format(rank=rank)}" for rank in range(RANKS))


def is_ready(descriptor, timeout=TIMEOUT):
    return bool(select.select([descriptor], [], [], timeout)[0])


class Job:
    """A launcher that is still running, and the processes that its ranks have announced."""

    def __init__(self, command, **keywords):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(
            command, env=environment(), bufsize=0, start_new_session=True, **streams | keywords
        )
        self.watched = {}

    def read_until(self, ending=b"\n", stream=None):
        stream = stream or self.process.stdout
        data = b""
        while not data.endswith(ending):
            assert is_ready(stream), data
            byte = stream.read(1)
            assert byte, data
            data += byte
        return data.decode()

    def read_lines(self):
        return sorted(self.read_until().rstrip("\n") for _ in range(RANKS))

    def watch_announced_processes(self):
        for line in self.read_lines():
            self.watched |= {int(word): os.pidfd_open(int(word)) for word in line.split()[1:]}

    def survivors(self, timeout=0):
        return [pid for pid, handle in self.watched.items() if not is_ready(handle, timeout)]

    def finish(self):
        output, errors = self.process.communicate(timeout=TIMEOUT)
        return self.process.returncode, (output or b"").decode(), (errors or b"").decode()

    def close(self):
        with self.process:
            self.process.kill()
        for pid in self.survivors():
            signal.pidfd_send_signal(self.watched[pid], signal.SIGKILL)
        for handle in self.watched.values():
            os.close(handle)


@contextlib.contextmanager
def starting_jobs(folder):
    """Starts jobs in a folder with two FIFOs, through which ranks can wait for each other."""
    jobs = []
    for name in ("first", "second"):
        os.mkfifo(folder / name)

    def start_job(command, **keywords):
        jobs.append(Job(command, cwd=folder, **keywords))
        return jobs[-1]

    try:
        yield start_job
    finally:
        for job in jobs:
            job.close()
