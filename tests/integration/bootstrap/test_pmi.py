"""Meeting through a launcher's PMI-1 server, with no MPI module."""

import json
import shutil
import sys
import types

import pytest
from harness import BIN, SUPPORT, run, succeed
from names import named_entry
from namespaces import address, network, write_remote_shell
from pythons import ENVIRONMENTS, VARIABLES, plain_python

JOIN = (BIN / "scenario", "join")
ONE_HOST = [f"{rank}/3 {rank}/3 shm" for rank in range(3)]
TWO_AND_TWO = [f"{rank}/4 {rank % 2}/2 shm tcp" for rank in range(4)]
GREETING = ["init", "get_maxes", "get_my_kvsname"]


@pytest.fixture(scope="module")
def hosts():
    with network(2) as made:
        yield made


@pytest.fixture
def launch(hosts, tmp_path):
    def under_own_launcher(*command, variables=(), host=hosts[0], **settings):
        launcher = [sys.executable, SUPPORT / "pmi_launcher.py", json.dumps(settings)]
        variables = {"ROUNDEL_MODULES": tmp_path, "HOME": tmp_path} | dict(variables)
        output = succeed(*host.entry, *launcher, *command, XDG_CONFIG_HOME="", **variables)
        return types.SimpleNamespace(**json.loads(output))

    return under_own_launcher


@pytest.mark.parametrize("way", ["descriptor", "port", "mpirun_rsh"])
def test_ranks_meet_and_end_their_sessions(launch, way):
    job = launch(*JOIN, way=way)
    greeting = GREETING if way == "descriptor" else ["initack", *GREETING]
    assert job.outputs == ONE_HOST
    assert job.commands[0] == [*greeting, "put", "barrier_in", "finalize"]
    assert job.commands[1:] == [[*greeting, "barrier_in", "get", "finalize"]] * 2


def test_the_launcher_never_carries_the_secret(launch, tmp_path):
    (notice,) = launch(*JOIN).values
    assert notice.split(",")[4] == "-"
    assert (tmp_path / ".config/roundel/key").exists()


@pytest.mark.parametrize("way", ["descriptor", "port"])
def test_a_module_for_another_mpi_is_passed_over_even_within_a_step_of_slurm(launch, way):
    step = {"SLURM_STEP_ID": 0, "PMIX_RANK": 0, "MPI_LOCALNRANKS": 1, "ROUNDEL_MODULES": ""}
    assert launch(*JOIN, way=way, variables=step).outputs == ONE_HOST


@pytest.mark.parametrize(
    "way, commands", [("descriptor", []), ("port", ["initack", *GREETING, "finalize"])]
)
def test_one_host_needs_no_home_and_asks_for_no_more_than_the_size(launch, way, commands):
    job = launch(*JOIN, way=way, variables={"MPI_LOCALNRANKS": 3, "HOME": "/dev/null"})
    assert (job.outputs, job.commands) == (ONE_HOST, [commands] * 3)


def test_the_port_gives_the_size_where_the_user_gives_the_place(launch, tmp_path):
    for place in {"MASTER_ADDR": "localhost", "MASTER_PORT": 29500}, {"ROUNDEL_STORE": tmp_path}:
        job = launch(*JOIN, way="port", variables=place)
        assert (job.outputs, job.values) == (ONE_HOST, [])


def test_a_single_process_at_a_port_is_a_job_of_one(launch):
    assert launch(*JOIN, way="port", size=1).outputs == ["0/1 0/1"]


@pytest.mark.parametrize("way", ["descriptor", "port"])
def test_one_session_serves_many_groups_in_turn(launch, way):
    commands = launch(BIN / "scenario", "cycles", "4", way=way).commands[1]
    assert [commands.count(each) for each in ("init", "get", "finalize")] == [1, 4, 1]


def test_addresses_beyond_the_limit_on_a_value_are_left_out(launch):
    long = [f"fd00:1111:2222:3333:4444:5555:6666:{0x1000 + each:x}" for each in range(10)]
    with network(1) as (host,):
        host.configure(*(f"address add dev eth0 {each}/64 nodad" for each in long))
        job = launch(*JOIN, host=host, value_limit=256)
    first, *others = job.values[0].split(",")[6:]
    assert (job.outputs, first) == (ONE_HOST, address(0))
    assert set() < set(others) < set(long)


def test_a_rank_that_stays_away_is_a_timeout_and_the_launcher_is_left_to_end_the_job(launch):
    script = '[ $PMI_RANK = 1 ] || exec "$@"'
    job = launch("sh", "-c", script, "sh", *JOIN, variables={"ROUNDEL_START_TIMEOUT": 1})
    for rank in 0, 2:
        assert job.outputs[rank] == (
            f"roundel: rank {rank} waited at the launcher's PMI server (PMI_FD), but not all 3 "
            "ranks called init within 1 s (ROUNDEL_START_TIMEOUT)"
        )
        assert "finalize" not in job.commands[rank]


@pytest.mark.parametrize(
    "replies, words",
    [
        ({"init": ""}, "(PMI_PORT) sent no response_to_init within 1 s"),
        ({"get_maxes": None}, "cannot read maxes from the launcher's PMI server"),
        ({"init": "cmd=response_to_init rc=-1"}, 'refused a request with "cmd=response_to_init'),
        ({"init": "HTTP/1.1 400\x1b"}, r'sent "HTTP/1.1 400\x1b"; expected response_to_init'),
        ({"init": "x" * 2000}, "Message too long"),
        ({"get_maxes": "cmd=maxes vallen_max=9"}, "expected a vallen_max from 256"),
        ({"get_my_kvsname": "cmd=my_kvsname"}, "expected a kvsname"),
        ({"initack": "cmd=initack\ncmd=set size=0"}, "expected a size from"),
        ({"initack": "cmd=initack\ncmd=set size=3\ncmd=set rank=7"}, "expected a rank from"),
    ],
)
def test_a_server_that_misbehaves_is_named(launch, replies, words):
    variables = {"ROUNDEL_START_TIMEOUT": 1 if "" in replies.values() else 60}
    job = launch(*JOIN, way="port", replies=replies, variables=variables)
    assert [words in output for output in job.outputs] == [True] * 3, job.outputs
    assert not any("finalize" in commands for commands in job.commands)


@pytest.mark.parametrize(
    "variables, words",
    [
        ({"PMI_RANK": 1, "PMI_SIZE": 3, "PMI_FD": 1}, 'PMI_FD="1" is not a socket'),
        ({"PMI_RANK": 1, "PMI_SIZE": 3, "PMI_FD": "x"}, 'PMI_FD="x" is not a socket'),
        ({"PMI_ID": 0, "PMI_PORT": "4000"}, 'PMI_PORT="4000": expected HOST:PORT'),
        ({"PMI_ID": 0, "PMI_PORT": "127.0.0.1:4000"}, 'reach PMI_PORT="127.0.0.1:4000": Conn'),
    ],
)
def test_a_server_that_is_not_there_is_named(hosts, variables, words):
    assert words in succeed(*hosts[0].entry, *JOIN, **variables)


CHILDREN = """
import ctypes, os, subprocess, sys
import roundel

roundel.init()
roundel.shutdown()
subprocess.run(sys.argv[1:], close_fds=False, check=True)
if os.fork() == 0:
    try:
        roundel.init()
    except Exception as error:
        print(error, flush=True)
    ctypes.CDLL(None).exit(0)
os.wait()
roundel.init()
print(roundel.allgather_object(roundel.rank()))
"""


@pytest.mark.unsanitized
def test_children_of_a_rank_neither_use_its_session_nor_end_it(launch):
    job = launch(*plain_python(), "-c", CHILDREN, *JOIN, variables=VARIABLES)
    for output, commands in zip(job.outputs, job.commands, strict=True):
        spawned, forked, own = output.splitlines()
        assert "is not a socket that this process has inherited" in spawned
        assert "was forked from a rank" in forked
        assert own == "[0, 1, 2]"
        assert commands.index("finalize") == len(commands) - 1


# Real launchers


def real_mpi(name):
    """Its launcher, and its library."""
    if name == "mpich":
        launcher = shutil.which("mpiexec.mpich")
        return launcher or pytest.skip("`scripts/test --full` installs MPICH"), "libmpich.so.12"
    prefix = ENVIRONMENTS / name
    if not (prefix / "bin/mpiexec.hydra").exists():
        pytest.skip(f"`scripts/test --full` has not made {prefix}")
    return prefix / "bin/mpiexec.hydra", prefix / "lib/libmpi.so"


@pytest.fixture(
    params=["mpich", "mpich -pmi-port", "mvapich", "mvapich -pmi-port", "intel-mpi"],
)
def hydra(request, hosts, tmp_path):
    """Runs a command on so many ranks of each host."""
    name, *flags = request.param.split()
    launcher, library = real_mpi(name)
    shell = write_remote_shell(hosts, tmp_path / "shell")
    if name == "intel-mpi":
        flags += ["-bootstrap", "rsh", "-bootstrap-exec", shell]
    else:
        flags += ["-launcher", "rsh", "-launcher-exec", shell]

    def start(host_count, per_host, *command, **variables):
        places = ",".join(address(host) for host in range(host_count))
        layout = ["-iface", "eth0", "-hosts", places, "-ppn", per_host, "-n", host_count * per_host]
        variables = {"ROUNDEL_MODULES": tmp_path, "HOME": tmp_path, "TEST_MPI": library} | variables
        entry = named_entry(hosts, hosts[0], tmp_path, own_is_loopback=False)
        return run(*entry, launcher, *flags, *layout, *command, MPIEXEC_TIMEOUT=100, **variables)

    return start


def lines_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return sorted(result.stdout.splitlines())


@pytest.mark.full
@pytest.mark.unsanitized
def test_hydra_needs_no_setting(hydra):
    assert lines_of(hydra(1, 3, *JOIN, HOME="/dev/null")) == ONE_HOST
    assert lines_of(hydra(2, 2, *JOIN)) == TWO_AND_TWO
    assert lines_of(hydra(2, 2, *JOIN, ROUNDEL_MODULES="")) == TWO_AND_TWO
    assert lines_of(hydra(2, 2, BIN / "scenario", "cycles", 5)) == []


# It loads MPI outside the global scope, as Python does, and first, since conda's needs a newer
# OpenSSL than the system's. The constants are those of MPICH's ABI.
BESIDE_MPI = """
import ctypes, os, sys

WORLD, INT, SUM = 0x44000000, 0x4C000405, 0x58000003
mpi = ctypes.CDLL(os.environ["TEST_MPI"])
import roundel

sums = []
for step in sys.argv[1].split():
    if step == "roundel":
        roundel.init()
        sums.append(sum(roundel.allgather_object(roundel.rank())))
        roundel.shutdown()
    elif step == "start":
        mpi.MPI_Init(None, None)
    else:
        rank, total = ctypes.c_int(), ctypes.c_int()
        mpi.MPI_Comm_rank(WORLD, ctypes.byref(rank))
        mpi.MPI_Allreduce(ctypes.byref(rank), ctypes.byref(total), 1, INT, SUM, WORLD)
        sums.append(total.value)
mpi.MPI_Finalize()
os.write(1, f"{sums}\\n".encode())
"""


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("steps", ["start roundel sum roundel", "roundel start roundel sum"])
def test_the_programs_own_mpi_works_before_and_after(hydra, steps):
    network = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0", "FI_PROVIDER": "tcp"}
    result = hydra(2, 2, *plain_python(), "-c", BESIDE_MPI, steps, **network, **VARIABLES)
    assert lines_of(result) == ["[6, 6, 6]"] * 4
