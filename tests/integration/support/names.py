"""Host names for the hosts of namespaces.py, from an /etc/hosts that only the test's programs see.

Each command gets a mount namespace of its own, so there is nothing to undo afterwards.
"""

import functools
import hashlib
import os
import shlex

import pytest
from harness import run
from namespaces import address, host_name, privilege_flags, tool

# What Debian's installer gives a machine's own name. No other machine can reach it there.
OWN_ADDRESS = "127.0.1.1"


def with_mounts(mounts):
    """A command prefix under which each path in `mounts` shows the file or folder it maps to."""
    bind = [tool("mount"), "--no-mtab", "--bind"]
    steps = [shlex.join([*bind, str(source), path]) for path, source in mounts.items()]
    return [tool("unshare"), "--mount", "sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh"]


@functools.cache
def require_private_mounts():
    privileged = [tool("unshare"), *privilege_flags()]
    result = run(*privileged, *with_mounts({"/etc/hosts": "/dev/null"}), "true")
    if result.returncode != 0:
        pytest.skip(f"private mounts are not allowed here: {result.stderr.strip()}")


def hosts_text(hosts, host, own_is_loopback, extra_lines):
    lines = ["127.0.0.1 localhost", "::1 localhost", *extra_lines]
    for index, other in enumerate(hosts):
        is_loopback = own_is_loopback and other is host
        lines.append(f"{OWN_ADDRESS if is_loopback else address(index)} {host_name(index)}")
    return "\n".join([*lines, ""])


def named_entry(hosts, host, folder, own_is_loopback=True, extra_lines=()):
    """A command prefix that runs a program on `host`, where the names of all `hosts` resolve.

    The extra lines come before those of the hosts. The program keeps the command's process id,
    and is killed if the thread that started it ends.
    """
    require_private_mounts()
    text = hosts_text(hosts, host, own_is_loopback, extra_lines)
    # Named by content, so that a later call never rewrites what a running program reads.
    path = folder / f"hosts-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    if not path.exists():
        path.write_text(text)
    # With no name server, a lookup of any other name fails at once.
    mounts = {"/etc/hosts": path, "/etc/resolv.conf": os.devnull}
    present = {name: source for name, source in mounts.items() if os.path.exists(name)}
    return [*host.entry, tool("setpriv"), "--pdeathsig=KILL", *with_mounts(present)]
