"""The same program under other launchers, and under one inside another."""

import concurrent.futures
import json

import pytest
from harness import BIN, ROUNDEL, succeed
from names import named_entry
from namespaces import SpreadJob, address, network
from pythons import python_with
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
def test_srun_on_one_node_needs_not_even_a_home(slurm):
    assert places(slurm("srun", "-N1", "-n3", "env", "HOME=/dev/null", *JOIN)) == one_host(3)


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
