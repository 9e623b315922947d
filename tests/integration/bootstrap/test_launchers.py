"""The same program under other launchers, and under one inside another."""

import concurrent.futures
import json
import sys

import pytest
from harness import BIN, ROUNDEL, succeed
from names import named_entry
from namespaces import SpreadJob, address, network
from pythons import ENVIRONMENTS, VARIABLES, plain_python, python_with
from ranks import Job
from slurm import slurm_cluster

JOIN = (BIN / "scenario", "join")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]
TWO_AND_TWO = [f"{rank}/4 {rank % 2}/2 shm tcp" for rank in range(4)]
slow = pytest.mark.full


def one_host(size):
    return [f"{rank}/{size} {rank}/{size} shm" for rank in range(size)]


def places(output):
    return sorted(line.rpartition("] ")[2] for line in output.splitlines())


@pytest.fixture(scope="module")
def hosts():
    with network(3) as made:
        for host in made:
            host.add_bridge("docker0", "172.17.0.1/16")
        yield made


def tf_config(kind, index, **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


def test_tf_config_makes_the_chief_and_the_workers_a_job(hosts):
    cluster = {
        "worker": [f"{address(1)}:2223", f"{address(2)}:2222", f"{address(2)}:2223"],
        "chief": [f"{address(1)}:2222"],
        "evaluator": [f"{address(0)}:2222"],
    }
    tasks = [("chief", 0), ("worker", 0), ("worker", "1"), ("worker", 2), ("evaluator", 0)]
    unset = dict.fromkeys(["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"], "")
    with SpreadJob(hosts, [1, 1, 2, 2, 0], *JOIN) as job:
        for rank, task in enumerate(tasks):
            job.start(rank, TF_CONFIG=tf_config(*task, **cluster), **unset)
        assert job.finish() == [*TWO_AND_TWO, "0/1 0/1"]


@pytest.mark.parametrize(
    "value, words",
    [
        ("{}", "0/1 0/1"),
        (tf_config("worker", 0, worker=["anywhere"]), "0/1 0/1"),
        ("{'cluster': 1}", "TF_CONFIG is not JSON: at character 2"),
        ("[]", "TF_CONFIG must be an object"),
        ('{"cluster": {"worker": ["a:1"]}}', "has a cluster, but no task.type"),
        (tf_config("worker", 2, worker=["a:1", "b:1"]), 'lists 2 of type "worker", and task.index'),
        (
            tf_config("ps", 0, worker=["a:1"], ps=["b:1"]),
            'task.type "ps"; only a chief and workers',
        ),
        (tf_config("worker", 1, worker=["a", "b:1"]), 'the address "a"; expected HOST:PORT'),
        (tf_config("worker", 0, chief="a:1", worker=["b:1"]), 'list of addresses as its "chief"'),
        (tf_config("chief", 0, chief=["a:1"], worker={"0": "b:1"}), 'addresses as its "worker"'),
        (tf_config("worker", 0, worker=[1, 2]), "an address that is not a string"),
    ],
)
def test_a_tf_config_that_gives_no_job(value, words):
    assert words in succeed(*JOIN, TF_CONFIG=value)


def test_horovodruns_variables_never_give_four_jobs_of_one():
    assert "rank 1 of 4, but it has no way" in succeed(*JOIN, HOROVOD_RANK=1, HOROVOD_SIZE=4)


# Each launcher's variables for the rank and for the size, which some leave to the user.
OTHERS = [
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    *((rank, "WORLD_SIZE") for rank in ("PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "PMI_ID")),
]


@pytest.mark.parametrize("rank, size", OTHERS)
def test_another_launchers_variables_form_a_job_where_the_user_gives_a_place(rank, size):
    with Job(3, "scenario", "join", WORLD_SIZE="") as job:
        for each in range(3):
            job.start(each, RANK="", **{rank: each, size: 3})
        assert job.finish() == one_host(3)


@pytest.mark.parametrize("rank, size", OTHERS)
def test_without_a_place_they_are_named_with_what_to_set(tmp_path, rank, size):
    output = succeed(*JOIN, ROUNDEL_MODULES=tmp_path, **{rank: 0, size: 3})
    assert f"by {rank} and {size}, this is rank 0 of 3, but it has no way" in output
    assert "set MASTER_ADDR" in output


@pytest.mark.parametrize(
    "rank, size",
    [
        *OTHERS,
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ],
)
def test_a_rank_without_a_size_is_never_a_job_of_one(tmp_path, rank, size):
    for place in {}, {"ROUNDEL_STORE": tmp_path}:
        output = succeed(*JOIN, ROUNDEL_MODULES=tmp_path, **{rank: 0}, **place)
        assert output.startswith(f"roundel: {rank} ") and size in output
    assert succeed(*JOIN, **{rank: 0, size: 1}) == "0/1 0/1\n"


@pytest.mark.parametrize(
    "variables, words",
    [
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, "0/1 0/1"),
        ({"SLURM_PROCID": 0, "SLURM_STEP_ID": 0xFFFFFFFA}, "0/1 0/1"),
        ({"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1, "PMIX_RANK": 0}, "0/1 0/1"),
        ({"PMIX_RANK": 0, "OMPI_MCA_ess": "singleton"}, "0/1 0/1"),
        ({"SLURM_PROCID": 0, "SLURM_STEP_ID": 0}, "but SLURM_STEP_NUM_TASKS is not"),
        ({"SLURM_PROCID": 1}, "but SLURM_STEP_NUM_TASKS is not"),
    ],
)
def test_a_batch_script_a_step_of_one_task_and_an_mpi_singleton_are_alone(variables, words):
    assert words in succeed(*JOIN, **variables)


@pytest.mark.parametrize(
    "rank, variables",
    [
        ("MV2_COMM_WORLD_RANK", {"MV2_COMM_WORLD_SIZE": 3, "MV2_COMM_WORLD_LOCAL_SIZE": 3}),
        ("JSM_NAMESPACE_RANK", {"JSM_NAMESPACE_SIZE": 3, "JSM_NAMESPACE_LOCAL_SIZE": 3}),
        ("PALS_RANKID", {"WORLD_SIZE": 3, "PALS_LOCAL_SIZE": 3}),
    ],
)
def test_on_one_host_they_need_no_place(hosts, rank, variables):
    names = dict.fromkeys(["MPIRUN_ID", "PMIX_NAMESPACE", "PALS_APID"], 7)
    unset = dict.fromkeys(["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"], "")
    with SpreadJob(hosts, [0, 0, 0], *JOIN, **names) as job:
        for each in range(3):
            job.start(each, **unset | variables | {rank: each, "PMIX_RANK": each})
        assert job.finish() == one_host(3)


@pytest.mark.unsanitized
def test_python_finds_each_launchers_local_rank_before_init():
    pairs = [
        ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_SIZE"),
        ("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_SIZE"),
        ("FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE"),
        ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
        ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ]
    script = f"""
from unittest import mock
from roundel._runtime.devices import own_gpu
for place, (local_rank, ranks) in enumerate({pairs}):
    with mock.patch.dict("os.environ", {{local_rank: str(place), ranks: "8"}}):
        print(own_gpu(8))
"""
    assert succeed(*plain_python(), "-c", script, **VARIABLES).split() == list("01234")


AFTER_MPI_INIT = """
import ctypes, os, roundel
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
mpi.MPI_Init(None, None)
try:
    roundel.init()
    os.write(1, f"{roundel.rank()}/{roundel.size()}\\n".encode())
    roundel.shutdown()
except Exception as error:
    os.write(1, f"{error}\\n".encode())
mpi.MPI_Finalize()
"""


@slow
@pytest.mark.unsanitized
def test_the_variables_that_a_singleton_gives_itself_are_no_launchers(hosts):
    command = [sys.executable, "-c", AFTER_MPI_INIT]
    assert places(succeed(*hosts[0].entry, *command, **VARIABLES)) == ["0/1"]
    output = succeed(*hosts[0].entry, ROUNDEL, "run", "-np", 3, *command, **VARIABLES)
    assert places(output) == ["0/3", "1/3", "2/3"]


@slow
@pytest.mark.unsanitized
def test_prterun_gives_one_job_or_an_error_on_every_rank(hosts, tmp_path):
    prefix = ENVIRONMENTS / "openmpi5"
    if not (prefix / "bin" / "prterun").exists():
        pytest.skip(f"`scripts/test --full` has not made {prefix}")

    def under_prterun(*command, **variables):
        flags = ["--allow-run-as-root", "--map-by", ":oversubscribe", "--bind-to", "none", "-n", 3]
        return places(
            succeed(*hosts[0].entry, prefix / "bin/prterun", *flags, *command, **variables)
        )

    assert under_prterun(*JOIN, LD_LIBRARY_PATH=prefix / "lib") == one_host(3)
    assert under_prterun(*JOIN, WORLD_SIZE=3, ROUNDEL_STORE=tmp_path) == one_host(3)
    # Open MPI 4 does not know this launcher, and makes a singleton of each process.
    for errors in (
        under_prterun(*JOIN, ROUNDEL_MODULES=tmp_path),
        under_prterun(*JOIN),
        under_prterun(sys.executable, "-c", AFTER_MPI_INIT, **VARIABLES),
    ):
        assert ["set WORLD_SIZE" in line for line in errors] == [True] * 3, errors


@pytest.mark.parametrize(
    "nodes, first",
    [("10.0.0.[2-3,7],10.0.0.1", address(1)), ("10.[0-1].0.[3,5]", address(2))],
)
def test_slurms_variables_lead_to_the_first_node_of_a_list(hosts, nodes, first):
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": nodes}
    step |= {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 3, "ROUNDEL_SECRET": "none"}
    output = succeed(*hosts[0].entry, *JOIN, ROUNDEL_START_TIMEOUT=0.1, **step)
    assert f"{first} port 2" in output


OUTER = {"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "10.0.0.99", "MASTER_PORT": 1}


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "launchers, variables, jobs",
    [
        ([*MPIRUN, "-np", 3], OUTER, 1),
        ([ROUNDEL, "run", "-np", 2, *MPIRUN, "-np", 3], {}, 2),
        ([*MPIRUN, "-np", 2, ROUNDEL, "run", "-np", 3], {}, 2),
        ([*MPIRUN, "-np", 1, ROUNDEL, "run", "-np", 3, "sh", "-c", '"$@"; :', "sh"], OUTER, 1),
        ([ROUNDEL, "run", "-np", 3], {"TF_CONFIG": "x", "TORCHELASTIC_USE_AGENT_STORE": True}, 1),
    ],
)
def test_the_innermost_launcher_wins(hosts, launchers, variables, jobs):
    output = succeed(*hosts[0].entry, *launchers, *JOIN, **variables)
    assert places(output) == sorted(one_host(3) * jobs)


def torchrun(environment, *flags):
    return [python_with(environment), "-m", "torch.distributed.run", "--no-python", *flags]


def on_two_hosts(hosts, folder, command_for):
    def start(index):
        entry = named_entry(hosts, hosts[index + 1], folder)
        return succeed(*entry, *command_for(index), HOME=folder, OMP_NUM_THREADS=1)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        return places("".join(pool.map(start, range(2))))


each_torch = pytest.mark.parametrize(
    "torch", ["torch-newest", pytest.param("torch-oldest", marks=slow)]
)


@pytest.mark.unsanitized
@each_torch
def test_torchrun_on_one_host_needs_not_even_a_home(hosts, tmp_path, torch):
    command = torchrun(torch, "--nproc-per-node", 3, "env", "HOME=/dev/null", *JOIN)
    assert places(succeed(*named_entry(hosts, hosts[0], tmp_path), *command)) == one_host(3)


@pytest.mark.unsanitized
@each_torch
def test_torchrun_on_two_hosts_whose_agent_has_the_port(hosts, tmp_path, torch):
    flags = ["--nnodes", 2, "--nproc-per-node", 2, "--master-addr", "node1"]
    found = on_two_hosts(
        hosts, tmp_path, lambda index: torchrun(torch, *flags, "--node-rank", index, *JOIN)
    )
    assert found == TWO_AND_TWO


@slow
@pytest.mark.unsanitized
@each_torch
def test_torchrun_restarts_a_job_whose_rank_0_is_wherever_it_likes(hosts, tmp_path, torch):
    flags = ["--nnodes", 2, "--nproc-per-node", 2, "--max-restarts", 3, "--monitor-interval", 0.1]
    flags += ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"{address(2)}:29400"]
    # All ranks get through once, and then one fails while the others work.
    script = f"""
        cd "{tmp_path}"
        [ ! -e failed ] || exec "{JOIN[0]}" join
        "{JOIN[0]}" join >/dev/null
        [ $RANK = 3 ] || exec sleep 600
        touch failed; exit 1
    """

    def command_for(index):
        own = ["--local-addr", address(index + 1), "--rdzv-conf", f"is_host={index}"]
        return torchrun(torch, *flags, *own, "sh", "-c", script)

    assert on_two_hosts(hosts, tmp_path, command_for) == TWO_AND_TWO


@pytest.fixture(scope="module")
def slurm(hosts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    with slurm_cluster(hosts, folder) as cluster:
        yield lambda *words, **variables: succeed(
            *cluster.entry, *words, cwd=folder, HOME=folder, **variables
        )


@slow
@pytest.mark.parametrize("flags", [[], ["--mpi=pmi2"], ["-w", "node1,node2"]])
@pytest.mark.parametrize("outer", [{}, OUTER], ids=["alone", "within another job"])
def test_srun_needs_no_settings(slurm, flags, outer):
    output = slurm("srun", "-N2", "--ntasks-per-node=2", *flags, *JOIN, **outer)
    assert places(output) == TWO_AND_TWO


@slow
@pytest.mark.parametrize("plugin", ["none", "pmi2", "pmix"])
def test_srun_on_one_node_needs_not_even_a_home(slurm, plugin):
    srun = ["srun", f"--mpi={plugin}", "-N1", "-n3"]
    assert places(slurm(*srun, "env", "HOME=/dev/null", *JOIN)) == one_host(3)


@slow
def test_steps_side_by_side_form_jobs_of_their_own_even_on_one_block_of_ports(slurm):
    step = f'srun --overlap -N2 -n4 "{JOIN[0]}" join'
    script = f"for i in 1 2 3; do {step} & done; wait"
    output = slurm(
        "salloc", "-QN2", "--ntasks-per-node=2", "sh", "-c", script, ROUNDEL_PORTS="23000-23014"
    )
    assert places(output) == sorted(TWO_AND_TWO * 3)


@slow
def test_a_batch_script_is_no_rank_and_can_start_any_launcher(slurm, tmp_path):
    join = f'"{JOIN[0]}" join'
    script = f'{join}; srun {join}; srun -N1 -n1 "{ROUNDEL}" run -np 3 {join}'
    slurm(
        "sbatch", "--wait", "-N2", "--ntasks-per-node=2", "-o", tmp_path / "out", "--wrap", script
    )
    lines = [line for line in places((tmp_path / "out").read_text()) if "srun:" not in line]
    assert lines == sorted(["0/1 0/1", *TWO_AND_TWO, *one_host(3)])


@slow
def test_an_arbitrary_layout_needs_a_folder_and_says_so(slurm, tmp_path):
    srun = ["srun", "-n3", "-m", "arbitrary", "-w", "node2,node0,node1", *JOIN]
    assert all("or ROUNDEL_STORE to a shared folder" in line for line in places(slurm(*srun)))
    assert places(slurm(*srun, ROUNDEL_STORE=tmp_path)) == [f"{r}/3 0/1 tcp" for r in range(3)]


@slow
def test_an_arbitrary_layout_meets_through_slurms_pmi(slurm):
    srun = ["srun", "--mpi=pmi2", "-n3", "-m", "arbitrary", "-w", "node2,node0,node1"]
    assert places(slurm(*srun, *JOIN)) == [f"{rank}/3 0/1 tcp" for rank in range(3)]
    assert slurm(*srun, BIN / "scenario", "cycles", 3) == ""


@slow
@pytest.mark.parametrize("flags", [[], ["-pmi-port"]])
def test_hydra_within_an_allocation_gives_the_ranks(slurm, flags):
    hydra = ["mpiexec.mpich", "-iface", "eth0", *flags, "-ppn", 2, "-n", 4]
    assert places(slurm("salloc", "-QN2", "--ntasks-per-node=2", *hydra, *JOIN)) == TWO_AND_TWO
