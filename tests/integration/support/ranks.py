"""Starts the ranks of a job as separate processes, so that a test can watch or harm each."""

import secrets
import select
import socket
import subprocess
import tempfile

import pytest
from harness import BIN, TIMEOUT, environment

HOST = socket.gethostname()

each_transport = pytest.mark.parametrize("transport", ["shm", "tcp"])


def reserve_port():
    """A socket that keeps a free port from others, while rank 0 can still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Rank:
    def __init__(self, command, variables):
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=environment(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
        )

    def errors(self):
        self.log.seek(0)
        return self.log.read()

    def read_line(self):
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], self.errors()
        return self.process.stdout.readline().decode().rstrip("\n")

    def resume(self):
        self.process.stdin.write(b"\n")

    def finish(self, code=0, timeout=TIMEOUT):
        """Waits for it to exit with that code, and returns the rest of its output."""
        output = self.process.communicate(timeout=timeout)[0].decode()
        assert self.process.returncode == code, output + self.errors()
        return output.rstrip("\n")


class Job:
    """As a context, it ends whichever of its processes are left."""

    def __init__(self, size, *command, **variables):
        self.holder = reserve_port()
        self.port = self.holder.getsockname()[1]
        self.size = size
        self.command = (BIN / command[0], *command[1:])
        rendezvous = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port}
        rendezvous["ROUNDEL_SECRET"] = secrets.token_hex()
        self.variables = rendezvous | variables
        self.ranks = []

    def start(self, rank, prefix=(), **variables):
        self.ranks.append(
            Rank((*prefix, *self.command), self.variables | {"RANK": rank} | variables)
        )
        return self.ranks[-1]

    def start_all(self):
        return [self.start(rank) for rank in range(self.size)]

    def finish(self, code=0, timeout=TIMEOUT):
        try:
            return [rank.finish(code, timeout) for rank in self.ranks]
        except (AssertionError, subprocess.TimeoutExpired):
            print(*(f"rank {i}: {rank.errors()}" for i, rank in enumerate(self.ranks)), sep="\n")
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for rank in self.ranks:
            with rank.process, rank.log:
                rank.process.kill()
        self.holder.close()


def run_job(size, *command, code=0, **variables):
    """Runs all ranks to their end, and returns what each printed."""
    with Job(size, *command, **variables) as job:
        job.start_all()
        return job.finish(code)
