"""Runs real daemons on the hosts of namespaces.py.

A daemon and all that it starts share a PID namespace, which ends when a pipe from the test closes.
The test sees those processes in /proc, but under other ids than getpid() gives them.
"""

import functools
import os
import subprocess
import time
from pathlib import Path

import pytest
from harness import TIMEOUT, run
from namespaces import privilege_flags, tool

POLL_SECONDS = 0.02

# Not root, which may be locked in /etc/shadow and whose home holds real keys and start-up files.
USER = "tester"

# The first process of a daemon's namespace. It reaps orphans, and leaves when the daemon or the
# pipe ends. A shell has its background jobs ignore SIGINT, which the daemon would hand down.
INIT = 'cat <&0 & env --default-signal "$@" </dev/null & wait -n'


def own_identity():
    """A command prefix that gives an ordinary user's ids back to a program on a host.

    Such a user is root there in name only. A daemon that took itself for root would try to change
    its groups, and be refused.
    """
    if not privilege_flags():
        return []
    if os.getuid() == 0:
        pytest.skip("daemons need an ordinary user, or a root that may make namespaces")
    return [tool("unshare"), f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"]


def own_processes():
    """A command prefix for a new PID namespace, with a /proc to match."""
    return [tool("unshare"), "--pid", "--kill-child", "--mount-proc"]


@functools.cache
def require_daemons():
    privileged = [tool("unshare"), *privilege_flags()]
    result = run(*privileged, *own_processes(), *own_identity(), "env", "--default-signal", "true")
    if result.returncode != 0:
        pytest.skip(f"daemons cannot be confined here: {result.stderr.strip()}")


class Daemon:
    """Runs a command that stays in the foreground. Nothing of it is left once `stack` closes."""

    def __init__(self, stack, entry, command, log):
        require_daemons()
        self.log = log
        confined = [*own_processes(), tool("bash"), "-c", INIT, "init", *own_identity()]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [str(word) for word in (*entry, *confined, *command)],
                env={"PATH": os.environ["PATH"]},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        stack.enter_context(self.process)


def wait_until(is_ready, daemons):
    deadline = time.monotonic() + TIMEOUT
    while not is_ready():
        alive = all(daemon.process.poll() is None for daemon in daemons)
        assert alive and time.monotonic() < deadline, "\n".join(
            f"{daemon.log.name}:\n{daemon.log.read_text()}" for daemon in daemons
        )
        time.sleep(POLL_SECONDS)


def listens(host, port):
    """Whether something on the host listens at that port on all IPv4 addresses."""
    lines = Path(f"/proc/{host.holder.pid}/net/tcp").read_text().splitlines()
    listening = "0A"
    return any(line.split()[1:4:2] == [f"00000000:{port:04X}", listening] for line in lines)


def write_lines(path, *lines):
    path.write_text("\n".join([*lines, ""]))
    return path


def private_system(folder):
    """Makes the mounts that give daemons an account, and a /run and /var/log to write in."""
    for name in ("home", "run", "log"):
        (folder / name).mkdir()
    # The account has two numbers for an ordinary user: see own_identity().
    ids = dict.fromkeys([(os.getuid(), os.getgid()), (0, 0)])
    accounts = [f"{USER}:*:{uid}:{gid}::{folder / 'home'}:/bin/sh" for uid, gid in ids]
    # sshd wants an account to drop its privileges to, which only its installation makes.
    others = [*Path("/etc/passwd").read_text().splitlines(), "sshd:*:65533:65533::/run:/bin/false"]
    return {
        "/etc/passwd": write_lines(folder / "passwd", *accounts, *others),
        # With no group "tty", sshd gives a terminal to the user's group, which needs no privilege.
        "/etc/group": write_lines(folder / "group", *(f"{USER}:*:{gid}:" for _, gid in ids)),
        "/var/log": folder / "log",
        "/run": folder / "run",
    }
