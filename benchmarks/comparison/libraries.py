"""How to start each library, and the settings that are worth trying for it."""

from __future__ import annotations

import functools
import json
import os
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .timing import Job, Setting

OPEN_MPI_ALGORITHMS = "own choice, linear, two trees, doubling, ring, segmented ring, Rabenseifner"
MPICH_ALGORITHMS = {0: "own choice", 3: "doubling", 4: "Rabenseifner"}
# Those of I_MPI_ADJUST_ALLREDUCE that come first at some size on two ranks. Intel names only the
# first twelve.
INTEL_MPI_ALGORITHMS = {2: "Rabenseifner", 8: "ring"} | {
    each: f"preset {each}" for each in (13, 14, 17, 20, 23)
}
# What each rank is bound to, and its variables.
HOROVOD_SETTINGS = [
    ("none", {}),
    ("none", {"HOROVOD_CYCLE_TIME": "0.01"}),
    ("none", {"HOROVOD_CYCLE_TIME": "0.01", "HOROVOD_FUSION_THRESHOLD": "0"}),
    ("core", {"HOROVOD_CYCLE_TIME": "0.01"}),
    ("core", {"HOROVOD_CYCLE_TIME": "0.5"}),
]
FLOOR_CHUNKS_KIB = 32, 128, 512
# Starts a rank on one of the hosts of benchmarks/limited.
REMOTE_SHELL = """sh -c 'exec ip netns exec "$0" sh -c "$1"'"""
ISOLATED = str(Path(__file__).resolve().parents[1] / "isolated")


@functools.cache
def _can_isolate() -> bool:
    """If not, unshare has said why."""
    return subprocess.run([ISOLATED, "true"], check=False).returncode == 0


def with_variants(settings: Sequence[Setting], variants: dict[int, str]) -> list[Setting]:
    return [
        Setting(", ".join(filter(None, [each.words, words])), each.job, number)
        for each in settings
        for number, words in variants.items()
    ]


def _free_addresses(count: int) -> list[str]:
    holders = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in holders]
    for each in holders:
        each.close()
    return addresses


@dataclass
class Libraries:
    """Each method starts jobs of its own. It gives no settings if the library is not installed."""

    build: Path
    environments: Path

    def _python(self, environment: str, module: str, library: str) -> list[str]:
        python = self.environments / environment / "bin" / "python"
        return [str(python), "-m", f"comparison.{module}_rank", library] if python.exists() else []

    def _launched(self, rank: list[str], ranks: int, hosts: bool, **more: str) -> list[Setting]:
        command = [str(self.build / "bin" / "roundel"), "run", "-np", str(ranks)]
        if hosts:
            command += ["-H", ",".join(f"10.0.0.{i + 1}:1" for i in range(ranks))]
            command += [
                "--remote-shell",
                REMOTE_SHELL,
                "-x",
                "COMPARISON_SOCKET",
                "-x",
                "PYTHONPATH",
            ]
        return [Setting("", Job([(command + rank, more)], ranks))] if rank else []

    def roundel(self, ranks: int = 2, hosts: bool = False, **variables: str) -> list[Setting]:
        return self._launched([str(self.build / "bin" / "roundel_rank")], ranks, hosts, **variables)

    def in_python(
        self, environment: str, module: str, library: str, ranks: int = 2, hosts: bool = False
    ) -> list[Setting]:
        rank = self._python(environment, module, library)
        return self._launched(rank, ranks, hosts, GLOO_SOCKET_IFNAME="eth0" if hosts else "lo")

    def on_one_core(self, environment: str, module: str, library: str) -> list[Setting]:
        rank = self._python(environment, module, library)
        pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *rank]
        return self._launched(pinned, 1, False) if rank else []

    def floor(self, transport: str) -> list[Setting]:
        job = Job([([str(self.build / "bin" / "floor_rank"), transport], {})])
        return [Setting(f"chunks of {each} KiB", job, each) for each in FLOOR_CHUNKS_KIB]

    def open_mpi(
        self, transport: str, ranks: int = 2, oversubscribed: bool = False
    ) -> list[Setting]:
        """conda-forge's if it is there, or else the system's."""
        own = self.environments / "open-mpi" / "bin"
        launcher, folder = (own / "mpirun", own) if own.exists() else ("mpirun", self.build / "bin")
        flags = f"""--allow-run-as-root --oversubscribe -np {ranks}
            --bind-to {"none" if oversubscribed else "core:overload-allowed"}
            --mca mpi_yield_when_idle {int(oversubscribed)} --mca coll_tuned_use_dynamic_rules 1
            --mca pml ob1 --mca btl self,{"tcp" if transport == "tcp" else "vader"}
            --mca btl_tcp_if_include lo"""
        # Version 5's launcher refuses to keep to loopback.
        flags += "" if own.exists() else " --mca oob_tcp_if_include lo"
        job = Job([([str(launcher), *flags.split(), str(folder / "mpi_rank")], {})], ranks)
        return [Setting(each, job, i) for i, each in enumerate(OPEN_MPI_ALGORITHMS.split(", "))]

    def mpich(self) -> list[Setting]:
        own = self.environments / "mpich" / "bin"
        if not own.exists():
            return []
        command = [str(own / "mpirun"), "-np", "2", "-bind-to", "core", str(own / "mpi_rank")]
        device = Job([(command, {})])
        generic = Job([(command, {"MPIR_CVAR_DEVICE_COLLECTIVES": "none"})])
        by_algorithm = [Setting(words, generic, i) for i, words in MPICH_ALGORITHMS.items()]
        return [Setting("device's collectives", device), *by_algorithm]

    def intel_mpi(self) -> list[Setting]:
        """The first two leave the algorithm to it. Its launcher listens on every interface."""
        own = self.environments / "intel-mpi"
        if not (own / "bin" / "mpi_rank").exists() or not _can_isolate():
            return []
        flags = "-bootstrap fork -localhost 127.0.0.1 -iface lo -n 2"
        launcher = [ISOLATED, str(own / "bin" / "mpiexec.hydra"), *flags.split()]
        command = [*launcher, str(own / "bin" / "mpi_rank")]
        common = {"I_MPI_ROOT": str(own), "I_MPI_FABRICS": "shm", "I_MPI_PIN_DOMAIN": "core"}
        # On AMD's processors its own choice of transport copies with SSE.
        choices = {"own choice": {}, "own choice, AVX2": {"I_MPI_SHM": "bdw_avx2"}}
        for number, words in INTEL_MPI_ALGORITHMS.items():
            choices[words] = {"I_MPI_ADJUST_ALLREDUCE": str(number)}
        return [Setting(words, Job([(command, common | more)])) for words, more in choices.items()]

    def horovod(self, module: str) -> list[Setting]:
        rank = self._python("horovod", module, "horovod")
        launcher = [str(self.environments / "horovod" / "bin" / "mpirun"), "-np", "2"]
        settings = []
        for binding, variables in HOROVOD_SETTINGS * bool(rank):
            words = [f"{name[8:].lower()}={value}" for name, value in variables.items()]
            words += ["bound"] * (binding == "core")
            command = [*launcher, "-bind-to", binding, *rank]
            job = Job([(command, variables | {"HOROVOD_CACHE_CAPACITY": "4096"})])
            settings.append(Setting(", ".join(words), job))
        return settings

    def deepspeed(self) -> list[Setting]:
        """It never removes its shared memory."""
        rank = self._python("deepspeed", "deepspeed", "serve")
        if not rank or not _can_isolate():
            return []
        command = [ISOLATED, str(self.build / "bin" / "roundel"), "run", "-np", "2", *rank]
        return [Setting("", Job([(command, {"GLOO_SOCKET_IFNAME": "lo"})]))]

    def psum(self, environment: str) -> list[Setting]:
        """JAX's own collectives, over Gloo."""
        rank, [address] = self._python(environment, "jax", "gloo"), _free_addresses(1)
        job = Job([(rank, {"COORDINATOR": address, "PROCESS": str(i)}) for i in range(2)])
        return [Setting("", job)] * bool(rank)

    def strategy(self, environment: str) -> list[Setting]:
        """MultiWorkerMirroredStrategy. A variant is the megabytes in a pack."""
        rank, cluster = self._python(environment, "tensorflow", "strategy"), _free_addresses(2)
        tasks = [{"type": "worker", "index": i} for i in range(2)]
        configs = [json.dumps({"cluster": {"worker": cluster}, "task": each}) for each in tasks]
        job = Job([(rank, {"TF_CONFIG": each}) for each in configs], stops=False)
        packs = {0: "one pack", 1: "packs of 1 MB", 4: "packs of 4 MB"}
        return with_variants([Setting("", job)] * bool(rank), packs)
