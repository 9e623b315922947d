"""A real sshd on each host of namespaces.py."""

import contextlib
import os

import pytest
from daemons import Daemon, listens, private_system, wait_until, write_lines
from harness import SOURCE, run, succeed
from names import named_entry, with_mounts
from namespaces import host_name, privilege_flags, tool

PORTS = (22, 2222)
# Where scripts/test puts the server on a machine that has none.
UNPACKED = SOURCE / "build" / "openssh-server"


def make_key(path):
    succeed(tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path)
    return path


class SshServers:
    def __init__(self, hosts, folder, naming):
        self.hosts = hosts
        self.folder = folder
        self.naming = naming
        self.mounts = private_system(folder)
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
        return [*named, *with_mounts({"/etc/ssh/ssh_config": config} | self.mounts)]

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
            # From version 9.8 on, the server is several programs.
            *(f'SshdSessionPath "{path}"' for path in UNPACKED.glob("usr/lib/*/sshd-session")),
            *(f'SshdAuthPath "{path}"' for path in UNPACKED.glob("usr/lib/*/sshd-auth")),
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
    sshd = UNPACKED / "usr/sbin/sshd" if (UNPACKED / "usr").exists() else tool("sshd")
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
