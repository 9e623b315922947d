"""A real sshd on each host of namespaces.py, and the means to run other daemons there.

A daemon and all that it starts share a PID namespace, which ends when a pipe from the test closes.
The test sees those processes in /proc, but under other ids than getpid() gives them.
"""

import contextlib
import functools
import os
import subprocess
import time
from pathlib import Path

import pytest
from harness import TIMEOUT, run, succeed
from names import covering, named_entry
from namespaces import host_name, privilege_flags, tool

PORTS = (22, 2222)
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
    lines = Path(f"/proc/{host.keeper.pid}/net/tcp").read_text().splitlines()
    listening = "0A"
    return any(line.split()[1:4:2] == [f"00000000:{port:04X}", listening] for line in lines)


def write_lines(path, *lines):
    path.write_text("\n".join([*lines, ""]))
    return path


def private_system(folder):
    """Makes the covers that give daemons an account, and a /run and /var/log to write in."""
    for name in ("home", "run", "log"):
        (folder / name).mkdir()
    # The account has two numbers for an ordinary user: see own_identity().
    ids = dict.fromkeys([(os.getuid(), os.getgid()), (0, 0)])
    accounts = [f"{USER}:*:{uid}:{gid}::{folder / 'home'}:/bin/sh" for uid, gid in ids]
    others = Path("/etc/passwd").read_text().splitlines()
    return {
        "/etc/passwd": write_lines(folder / "passwd", *accounts, *others),
        # With no group "tty", sshd gives a terminal to the user's group, which needs no privilege.
        "/etc/group": write_lines(folder / "group", *(f"{USER}:*:{gid}:" for _, gid in ids)),
        "/var/log": folder / "log",
        "/run": folder / "run",
    }


def make_key(path):
    succeed(tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path)
    return path


class SshServers:
    def __init__(self, hosts, folder, naming):
        self.hosts = hosts
        self.folder = folder
        self.naming = naming
        self.covers = private_system(folder)
        # Run by root, sshd insists on this empty folder to confine its own children in.
        (folder / "run/sshd").mkdir(mode=0o755)
        # Without it, a login with a terminal prints a complaint among the command's output.
        (folder / "log/lastlog").touch()
        self.identity = make_key(folder / "identity")
        self.host_key = make_key(folder / "host_key")
        public_key = self.host_key.with_suffix(".pub").read_text().strip()
        self.known_hosts = write_lines(folder / "known_hosts", f"* {public_key}")

    def entry(self, host, has_identity=True, knows_host_key=True):
        """A command prefix that runs a program on `host`, where ssh reaches every host."""
        config = self.client_config(has_identity, knows_host_key)
        named = named_entry(self.hosts, host, self.folder, **self.naming)
        return [*named, *covering({"/etc/ssh/ssh_config": config} | self.covers)]

    def client_config(self, has_identity, knows_host_key):
        path = self.folder / f"ssh_config-{has_identity:d}{knows_host_key:d}"
        if not path.exists():
            write_lines(
                path,
                f'IdentityFile "{self.identity if has_identity else "none"}"',
                "IdentityAgent none",
                f'GlobalKnownHostsFile "{self.known_hosts if knows_host_key else os.devnull}"',
                # A key that one command accepts stays unknown to the next.
                f"UserKnownHostsFile {os.devnull}",
                # The default exchange makes a login take almost twice as long.
                "KexAlgorithms curve25519-sha256",
            )
        return path

    def server_config(self):
        return write_lines(
            self.folder / "sshd_config",
            *(f"Port {port}" for port in PORTS),
            f'HostKey "{self.host_key}"',
            f'AuthorizedKeysFile "{self.identity}.pub"',
            "AuthenticationMethods publickey",
            "PidFile none",
            # The keys lie below a temporary folder that everyone can write to.
            "StrictModes no",
        )


def allow_low_ports(host):
    """An ordinary user's sshd has no privilege. The setting holds for this host's network only."""
    if privilege_flags():
        setting = "/proc/sys/net/ipv4/ip_unprivileged_port_start"
        result = run(*host.entry, "sh", "-c", f"echo 0 >{setting}")
        if result.returncode != 0:
            pytest.skip(f"sshd cannot have its port here: {result.stderr.strip()}")


@contextlib.contextmanager
def ssh_servers(hosts, folder, **naming):
    """Gives SshServers once all of them listen. The keywords are those of named_entry()."""
    tool("ssh")
    sshd = tool("sshd")
    folder = folder / "ssh"
    folder.mkdir()
    servers = SshServers(hosts, folder, naming)
    command = [sshd, "-D", "-e", "-f", servers.server_config()]
    with contextlib.ExitStack() as stack:
        daemons = []
        for index, host in enumerate(hosts):
            allow_low_ports(host)
            log = folder / f"sshd-{host_name(index)}.log"
            daemons.append(Daemon(stack, servers.entry(host), command, log))
        wait_until(lambda: all(listens(host, port) for host in hosts for port in PORTS), daemons)
        yield servers
