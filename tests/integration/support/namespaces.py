"""Hosts for a test: network namespaces with names of their own, joined by a bridge.

The bridge is in one more namespace, so nothing touches the machine's network or leads out to it.
No namespace has a file that pins it. Each lives as long as a process that reads a pipe from the
test, and so it goes when the test does, however that ends.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import TIMEOUT, run
from ranks import Job

INTERFACE = "eth0"


def host_name(host):
    return f"node{host}"


def address(host):
    return f"10.0.0.{host + 1}"


def address6(host):
    return f"fd00::{host + 1:x}"


def tool(name):
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    return path or pytest.skip(f"several hosts need the program {name}")


@functools.cache
def privilege_flags():
    """What unshare needs to make a network here: nothing for root, or else a user namespace."""
    probes = ["bridge0 type bridge", "near type veth peer name far"]
    script = " && ".join(f"{tool('ip')} link add name {probe}" for probe in probes)
    for flags in ([], ["--user", "--map-root-user"]):
        result = run(tool("unshare"), *flags, "--net", "--uts", "sh", "-c", script)
        if result.returncode == 0:
            return flags
    return pytest.skip(f"network namespaces are not allowed here: {result.stderr.strip()}")


class Namespace:
    def __init__(self, stack, name, outer=None):
        start = [*outer.entry, tool("unshare")] if outer else [tool("unshare"), *privilege_flags()]
        script = f"{tool('hostname')} {name} && echo ready && exec cat"
        command = [*start, "--net", "--uts", "sh", "-c", script]
        self.holder = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        # Until it answers, the holder may still be in the machine's own namespaces.
        assert self.holder.stdout.readline() == b"ready\n"

        user = ["--user", "--preserve-credentials"] if privilege_flags() else []
        self.entry = [tool("nsenter"), f"--target={self.holder.pid}", *user, "--net", "--uts"]

    def configure(self, *lines):
        command = [*self.entry, tool("ip"), "-batch", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, timeout=TIMEOUT, check=True)

    def limit(self, rate):
        """Of its link, each way, as tc spells it."""
        shape = ["root", "tbf", "rate", rate, "burst", "128k", "latency", "20ms"]
        for side, device in (self, INTERFACE), (self.switch, self.port):
            command = [*side.entry, tool("tc"), "qdisc", "replace", "dev", device, *shape]
            subprocess.run(command, timeout=TIMEOUT, check=True)

    def cut_off(self):
        """Packets to and from it vanish, and nothing tells their senders so."""
        self.switch.configure(f"link set dev {self.port} nomaster")

    def apply_for(self, seconds, rule):
        """The kernel ends it, so that a busy machine cannot make it last longer."""
        element = f"elements = {{ tcp timeout {seconds * 1e3:.0f}ms }}"
        flag = f"set active {{ type inet_proto; flags timeout; {element}; }}"
        with self.firewall(f"meta l4proto @active {rule}", sets=[flag]):
            time.sleep(seconds)

    @contextlib.contextmanager
    def firewall(self, *rules, hooks=("input", "output"), sets=()):
        """Applies those rules of nftables to the host's packets, while the body runs."""
        body = "; ".join(rules)
        chains = [f"chain {e} {{ type filter hook {e} priority 0; {body}; }}" for e in hooks]
        script = "table inet test {\n" + "\n".join([*sets, *chains]) + "\n}\n"
        nft = [*self.entry, tool("nft")]
        subprocess.run([*nft, "-f", "-"], input=script, text=True, timeout=TIMEOUT, check=True)
        try:
            yield
        finally:
            subprocess.run([*nft, "delete table inet test"], timeout=TIMEOUT, check=True)

    def reconnect(self):
        self.switch.configure(f"link set dev {self.port} master bridge0")

    def add_bridge(self, name, network):
        """An interface that leads nowhere, as Docker's does. The default route goes there."""
        self.configure(f"link add name {name} up type bridge", f"address add {network} dev {name}")
        self.configure(f"route add default dev {name}")

    def sent_bytes(self):
        """The kernel's count of what left through the host's one link, headers included."""
        lines = Path(f"/proc/{self.holder.pid}/net/dev").read_text().splitlines()
        (line,) = (line for line in lines if line.strip().startswith(f"{INTERFACE}:"))
        return int(line.partition(":")[2].split()[8])


@contextlib.contextmanager
def network(host_count, families=lambda host: [4]):
    """Gives a list of hosts that can reach each other, by the versions of IP that each has."""
    with contextlib.ExitStack() as stack:
        switch = Namespace(stack, "switch")
        hosts = [Namespace(stack, host_name(host), switch) for host in range(host_count)]
        switch.configure("link add name bridge0 up type bridge")
        for index, host in enumerate(hosts):
            host.switch, host.port = switch, f"port{index}"
            far_end = f"name {INTERFACE} netns {host.holder.pid}"
            switch.configure(
                f"link add name port{index} master bridge0 up type veth peer {far_end}"
            )
            networks = {4: f"{address(index)}/24", 6: f"{address6(index)}/64 nodad"}
            host.configure(
                *(f"address add dev {INTERFACE} {networks[each]}" for each in families(index)),
                f"link set dev {INTERFACE} up",
                "link set dev lo up",
            )
        yield hosts


class SpreadJob(Job):
    """A job whose rank r runs on `hosts[placement[r]]`."""

    def __init__(self, hosts, placement, *command, **variables):
        rendezvous = {
            "MASTER_ADDR": address(placement[0]),
            "TEST_HOSTS": ",".join(map(str, placement)),
        }
        super().__init__(len(placement), *command, **rendezvous | variables)
        self.places = [hosts[host] for host in placement]

    def start(self, rank, prefix=(), **variables):
        # A rank that outlived a killed test would keep its namespace alive.
        dies_with_test = (tool("setpriv"), "--pdeathsig=KILL")
        return super().start(
            rank, (*self.places[rank].entry, *dies_with_test, *prefix), **variables
        )


def run_spread(hosts, placement, *command, code=0, **variables):
    """Runs all ranks to their end, and returns what each printed."""
    with SpreadJob(hosts, placement, *command, **variables) as job:
        job.start_all()
        return job.finish(code)


def write_remote_shell(hosts, path):
    """Makes a stand-in for ssh, by which a launcher on one of the hosts reaches the others."""
    lines = ["#!/bin/sh", "case $1 in"]
    lines += [f"{address(i)}) holder={host.holder.pid} ;;" for i, host in enumerate(hosts)]
    lines += ['*) echo "there is no host $1" >&2; exit 1 ;;', "esac", "shift"]
    # The launcher is in the hosts' user namespace already, if they have one.
    lines += [f'exec {tool("nsenter")} --target="$holder" --net --uts sh -c "$*"', ""]
    path.write_text("\n".join(lines))
    path.chmod(0o700)
    return path


def unread_bytes(process):
    """What the kernel keeps for each established TCP connection that a process holds."""
    folder = Path(f"/proc/{process.pid}")
    held = {os.readlink(descriptor) for descriptor in (folder / "fd").iterdir()}
    rows = [line.split() for line in (folder / "net/tcp").read_text().splitlines()[1:]]
    established = "01"
    own = (row for row in rows if row[3] == established and f"socket:[{row[9]}]" in held)
    return [int(row[4].partition(":")[2], 16) for row in own]


def count_connections(process):
    return len(unread_bytes(process))
