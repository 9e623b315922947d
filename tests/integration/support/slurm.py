"""A real Slurm cluster on the hosts of namespaces.py. Its daemons are confined as in sshd.py."""

import contextlib
import secrets

from daemons import USER, Daemon, listens, own_identity, private_system, wait_until, write_lines
from harness import run
from names import named_entry, with_mounts
from namespaces import address, host_name, tool

CPUS_PER_NODE = 4
CONTROLLER_PORT = 6817
MUNGE_KEY_BYTES = 128

# Under the private /run, because a test's folder can be too deep for the path of a socket.
MUNGE_SOCKET = "/run/munge.socket"

SETTINGS = (
    "ClusterName=test",
    f"SlurmctldHost={host_name(0)}({address(0)})",
    f"SlurmctldPort={CONTROLLER_PORT}",
    f"SlurmUser={USER}",
    f"SlurmdUser={USER}",
    f"AuthInfo=socket={MUNGE_SOCKET}",
    "StateSaveLocation=/run/state",
    "SlurmctldPidFile=/run/slurmctld.pid",
    "SlurmdPidFile=/run/slurmd-%n.pid",
    "SlurmdSpoolDir=/run/spool-%n",
    "ProctrackType=proctrack/linuxproc",
    "TaskPlugin=task/none",
    "MpiDefault=none",
    "MailProg=/bin/true",
    "SelectType=select/cons_tres",
    "SelectTypeParameters=CR_CPU",
    # The nodes claim more processors than the machine may have.
    "SlurmdParameters=config_overrides",
    # By default a batch job waits for seconds. Just after start-up only backfill is prompt.
    "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1",
    "PartitionName=all Nodes=ALL Default=YES",
)


def write_config(host_count, folder):
    # Slurm loads a cgroup plugin even with no use for it, and that of version 2 would at once ask
    # systemd for a scope. That of version 1 does nothing until it is used.
    write_lines(folder / "cgroup.conf", "CgroupPlugin=cgroup/v1")
    nodes = [
        f"NodeName={host_name(index)} NodeAddr={address(index)} CPUs={CPUS_PER_NODE}"
        for index in range(host_count)
    ]
    return write_lines(folder / "slurm.conf", *nodes, *SETTINGS)


class SlurmCluster:
    """`entry` is a command prefix that runs srun, sbatch or salloc on the first host.

    An srun that is killed leaves a child to tell the controller. If the cluster has gone too, that
    child gives up after some 20 seconds.
    """

    def __init__(self, hosts, folder, naming):
        self.hosts = hosts
        self.folder = folder
        self.naming = naming
        self.mounts = private_system(folder)
        self.config = write_config(len(hosts), folder)
        self.entry = [*self.setting(hosts[0]), *own_identity()]
        self.daemons = []

    def setting(self, host):
        named = named_entry(self.hosts, host, self.folder, **self.naming)
        return [*named, *with_mounts(self.mounts), "env", f"SLURM_CONF={self.config}"]

    def start(self, stack, index, name, *flags):
        log = self.folder / f"{name}-{host_name(index)}.log"
        entry = self.setting(self.hosts[index])
        self.daemons.append(Daemon(stack, entry, [tool(name), *flags], log))

    def start_munge(self, stack):
        """One munged serves all hosts, since they share their files."""
        key = self.folder / "munge.key"
        key.touch(mode=0o600)
        key.write_bytes(secrets.token_bytes(MUNGE_KEY_BYTES))
        files = [f"--key-file={key}", "--pid-file=/run/munge.pid", "--seed-file=/run/munge.seed"]
        # Unforced, it objects to the owners and modes of the folders above its files.
        self.start(
            stack, 0, "munged", "--foreground", "--force", f"--socket={MUNGE_SOCKET}", *files
        )
        probe = [*self.entry, tool("munge"), "--no-input", f"--socket={MUNGE_SOCKET}"]
        wait_until(lambda: run(*probe).returncode == 0, self.daemons)

    def start_slurm(self, stack):
        self.start(stack, 0, "slurmctld", "-D")
        # A slurmd that finds no controller waits a while before it tries again.
        wait_until(lambda: listens(self.hosts[0], CONTROLLER_PORT), self.daemons)
        for index in range(len(self.hosts)):
            self.start(stack, index, "slurmd", "-D", "-N", host_name(index))
        wait_until(self.is_idle, self.daemons)

    def is_idle(self):
        states = run(*self.entry, tool("sinfo"), "--noheader", "--Node", "--format=%T").stdout
        return states.split() == ["idle"] * len(self.hosts)


@contextlib.contextmanager
def slurm_cluster(hosts, folder, **naming):
    """Gives a SlurmCluster once every node is idle. The keywords are those of named_entry()."""
    folder = folder / "slurm"
    folder.mkdir()
    cluster = SlurmCluster(hosts, folder, naming)
    with contextlib.ExitStack() as stack:
        cluster.start_munge(stack)
        cluster.start_slurm(stack)
        yield cluster
