"""Finds the ports that a rank listens on."""

import contextlib
import ipaddress
import os
import re
import sys
import time
from pathlib import Path

from harness import TIMEOUT


def decoded(digits):
    """The kernel prints an address as words in the host's byte order."""
    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
    return str(ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words)))


def listening_addresses(pid):
    """The (address, port) of each TCP socket that a process listens on, as the kernel has them."""
    links = []
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(entry))
    inodes = set(re.findall(r"socket:\[(\d+)\]", " ".join(links)))
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    found = [row[1].split(":") for row in rows if row[3] == "0A" and row[9] in inodes]
    return [(address, int(port, 16)) for address, port in found]


def wait_for_listener(rank):
    deadline = time.monotonic() + TIMEOUT
    while not (addresses := listening_addresses(rank.process.pid)):
        assert time.monotonic() < deadline, rank.errors()
        time.sleep(0.005)
    return addresses
