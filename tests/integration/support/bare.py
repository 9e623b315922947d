"""A Debian system with nothing but the essential packages, to install Roundel in."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import SOURCE, run, succeed
from installs import SLOW

# Only ever copied. debootstrap makes it if it is not there.
ORIGINAL = Path(os.environ.get("TEST_BARE_ROOT", SOURCE / "build" / "bare-root"))
# With these, it reaches the same packages as this machine.
SETTINGS = ["etc/resolv.conf", "etc/ssl/certs/ca-certificates.crt", "etc/pip.conf"]

# The mounts are in a namespace of their own, and go with it.
ENTER = """
mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && mount -t tmpfs shm "$0/dev/shm" &&
exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive "$@"
"""
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "plm", "isolated"]
MPIRUN += ["-x", "ROUNDEL_TRANSPORT=mpi", "-np", 3]


def make_original():
    release = Path("/etc/os-release").read_text()
    if not re.search(r"(?m)^ID=debian$", release) or not shutil.which("debootstrap"):
        pytest.skip("making a bare system needs Debian and debootstrap")
    (suite,) = re.findall(r"(?m)^VERSION_CODENAME=(\w+)", release)
    partial = ORIGINAL.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    flags = ["--variant=minbase", "--include=ca-certificates"]
    succeed("unshare", "--mount", "debootstrap", *flags, suite, partial, timeout=SLOW)
    partial.rename(ORIGINAL)


class BareSystem:
    def __init__(self, folder):
        if os.geteuid() != 0 or run("unshare", "--mount", "true").returncode != 0:
            pytest.skip("a bare system needs root, and a mount namespace")
        if not ORIGINAL.exists():
            make_original()
        self.root = folder / "root"
        succeed("cp", "--archive", ORIGINAL, self.root)

    def __enter__(self):
        self.copy_settings()
        # Nothing that it installs may start a service.
        policy = self.root / "usr/sbin/policy-rc.d"
        policy.write_text("#!/bin/sh\nexit 101\n")
        policy.chmod(0o755)
        self.succeed("apt-get", "update")
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.root)

    def copy_settings(self):
        for name in SETTINGS:
            if Path("/", name).exists():
                (self.root / name).unlink(missing_ok=True)
                shutil.copy(Path("/", name), self.root / name)

    def succeed(self, *command):
        return succeed("unshare", "--mount", "sh", "-c", ENTER, self.root, *command, timeout=SLOW)

    def install(self, *packages):
        flags = ["--yes", "--no-install-recommends", "-o", "DPkg::Options::=--force-unsafe-io"]
        self.succeed("apt-get", "install", *flags, *packages)
        # A newer ca-certificates writes its own list.
        self.copy_settings()

    def bring(self, file):
        """Returns its path inside."""
        shutil.copy(file, self.root / "tmp")
        return f"/tmp/{file.name}"

    def has_library(self, name):
        return f"{name}.so" in self.succeed("ldconfig", "--print-cache")
