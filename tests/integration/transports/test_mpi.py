"""The MPI transport, under a real mpirun."""

import os
import re
import shutil

import pytest
from harness import BIN, BUILD, ROUNDEL, SOURCE, TIMEOUT, run, succeed
from namespaces import INTERFACE, address, network, tool, write_remote_shell
from pythons import ENVIRONMENTS
from ranks import HOST, run_job

pytestmark = [
    pytest.mark.skipif(
        "ROUNDEL_SANITIZE:STRING=thread" in (BUILD / "CMakeCache.txt").read_text(),
        reason="ThreadSanitizer cannot see how MPI's own threads synchronise",
    ),
    pytest.mark.no_tsan,
]

SMALL_CALLS = BUILD / "lib" / "small_calls"
JOINED = re.compile(r"has joined: ranks \d+, hosts (\d+), transport (.*), algorithm (\w+)")

each_algorithm = pytest.mark.parametrize("algorithm", ["native", "tree"])


@pytest.fixture(autouse=True)
def ignore_leaks(monkeypatch):
    """Open MPI leaks from plugins that it has unloaded by then, which no suppression can name."""
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0")


def open_mpi(interface, **parameters):
    parameters = {"oob_tcp_if_include": interface, "btl_tcp_if_include": interface} | parameters
    # Left to itself, Open MPI spends a while looking for special network cards.
    parameters |= {"pml": "ob1", "btl": "self,vader,tcp", "mpi_yield_when_idle": 1}
    words = [word for pair in parameters.items() for word in ("--mca", *pair)]
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *words]


OPEN_MPI = open_mpi("lo")
MPICH = ["mpiexec.mpich", "-iface", "lo", "-genv", "UCX_TLS", "self,sm"]


def launch(size, program, *words, launcher=OPEN_MPI, timeout=TIMEOUT, **variables):
    """Runs a job that must succeed. The transport is MPI unless the variables say otherwise."""
    # The launcher's own limit comes first, since it also ends the ranks.
    variables = {"ROUNDEL_TRANSPORT": "mpi", "MPIEXEC_TIMEOUT": timeout} | variables
    command = [*launcher, "-np", size, BIN / program, *words]
    result = run(*command, timeout=timeout + 10, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def lines_of(*arguments, **keywords):
    return sorted(launch(*arguments, **keywords).stdout.splitlines())


def conform(size, algorithm, seed, **keywords):
    """Returns the hosts, transports and algorithm that every rank logged."""
    keywords = {"ROUNDEL_ALGORITHM": algorithm, "ROUNDEL_LOG": "info"} | keywords
    result = launch(size, "conformance", seed, **keywords)
    assert result.stdout.count("operations conform") == size
    choices = JOINED.findall(result.stderr)
    assert choices == choices[:1] * size
    return choices[0]


# Results


@each_algorithm
@pytest.mark.parametrize(
    "size", [3, *(pytest.param(size, marks=pytest.mark.full) for size in (2, 4, 5, 7))]
)
def test_it_conforms(size, algorithm):
    assert conform(size, algorithm, seed=size)[2] == algorithm


@pytest.mark.parametrize("size", [3, pytest.param(4, marks=pytest.mark.full)])
def test_it_conforms_when_tensors_take_many_calls(size):
    conform(size, "native", seed=11, ROUNDEL_MODULES=SMALL_CALLS)


def test_the_limit_on_a_call_decides_how_many_a_tensor_takes():
    floats = 30_000
    assert lines_of(3, "mpi_scenario", "count_calls", floats) == ["1"] * 3
    small = lines_of(3, "mpi_scenario", "count_calls", floats, ROUNDEL_MODULES=SMALL_CALLS)
    assert small == [str(floats * 4 // 3000)] * 3


def test_native_sums_give_all_ranks_the_same_bits():
    digests = lines_of(5, "mpi_scenario", "digest_of_sums")
    assert digests == digests[:1] * 5


def test_our_operators_work_on_whichever_thread_mpi_runs_them():
    adapt = open_mpi("lo", coll_adapt_priority=100)
    outputs = lines_of(3, "mpi_scenario", "operators_on_any_thread", 100_003, launcher=adapt)
    assert outputs == ["done"] * 3


def test_only_what_mpi_cannot_do_takes_our_schedules_and_counts_as_sent():
    expected = {"urgent", "ordered", "wire_dtype", "send", "dense_sparse"}
    assert set(lines_of(3, "mpi_scenario", "own_schedules")) == expected


@pytest.mark.full
@pytest.mark.unsanitized
@each_algorithm
def test_an_allreduce_of_more_than_two_to_the_31_elements_takes_bounded_scratch(algorithm):
    mebibytes = lines_of(3, "scenario", "huge", ROUNDEL_ALGORITHM=algorithm)
    assert [int(each) < 64 for each in mebibytes] == [True] * 3


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("collective", ["broadcast", "allgather", "alltoall", "reduce_scatter"])
def test_the_other_collectives_take_more_than_two_to_the_31_elements(collective):
    launch(3, "mpi_scenario", f"huge_{collective}")


# What is chosen

ASKED = "mpi (as ROUNDEL_TRANSPORT asks)"
MET = "mpi (between hosts, as the ranks met through it)"
CONTROL = "shm (for control within each host)"


@pytest.mark.parametrize(
    "transport, links, algorithm",
    [("", "shm (within each host)", "auto"), ("mpi", f"{CONTROL} and {ASKED}", "native")],
)
def test_mpirun_needs_no_setting_and_the_log_says_what_was_chosen(transport, links, algorithm):
    result = launch(3, "hello", ROUNDEL_TRANSPORT=transport, ROUNDEL_LOG="info")
    assert result.stdout.count("the sum is 6") == 3
    assert JOINED.findall(result.stderr) == [("1", links, algorithm)] * 3


def test_a_group_reports_the_transports_that_it_uses():
    assert lines_of(3, "scenario", "transports_in_use") == ["mpi"] * 3 + ["shm"] * 3


def test_without_a_launcher_it_is_a_job_of_one():
    output = succeed(BIN / "hello", ROUNDEL_TRANSPORT="mpi", OMPI_MCA_ess_singleton_isolated=1)
    assert output == "rank 0 of 1 brought 1, and the sum is 1\n"


def info_on_mpi(**variables):
    return re.search(r"(?m)^  mpi +(.*)", succeed(ROUNDEL, "info", **variables))[1]


def test_info_says_when_auto_takes_it_and_which_mpi_it_is():
    assert info_on_mpi().startswith(
        "available: auto takes it between hosts that meet only over MPI; Open MPI v"
    )


def test_info_says_why_it_is_unavailable(tmp_path):
    assert info_on_mpi(ROUNDEL_MODULES=tmp_path) == (
        f'unavailable: there is no "{tmp_path}/mpi.so" (ROUNDEL_MODULES)'
    )


# Several hosts


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    """Gives the keywords for a job with so many ranks on each host, and no MASTER_ADDR."""
    with network(3) as hosts:
        shell = write_remote_shell(hosts, tmp_path_factory.mktemp("hosts") / "shell")
        mpirun = open_mpi(INTERFACE, plm_rsh_agent=shell, plm_rsh_no_tree_spawn=1)
        start = [*hosts[0].entry, tool("setpriv"), "--pdeathsig=TERM", *mpirun]

        def keywords(*counts):
            slots = ",".join(f"{address(host)}:{count}" for host, count in enumerate(counts))
            places = ",".join(str(host) for host, count in enumerate(counts) for _ in range(count))
            launcher = [*start, "--leave-session-attached", "--host", slots]
            return {"launcher": launcher, "TEST_HOSTS": places}

        yield keywords


@pytest.mark.no_asan
@pytest.mark.parametrize(
    "counts, links",
    [
        ((2, 1, 1), f"shm (within each host) and {MET}"),
        pytest.param((1, 1, 1), MET, marks=pytest.mark.full),
    ],
    ids=["2+1+1", "1+1+1"],
)
def test_with_no_setting_hosts_that_only_mpi_joins_conform(spread, counts, links):
    unset = {"ROUNDEL_TRANSPORT": "", "ROUNDEL_ALGORITHM": ""}
    assert conform(sum(counts), "tree", 21, **spread(*counts), **unset) == ("3", links, "auto")


@pytest.mark.parametrize(
    "counts, links",
    [((1, 1, 1), ASKED), pytest.param((2, 1, 2), f"{CONTROL} and {ASKED}", marks=pytest.mark.full)],
    ids=["1+1+1", "2+1+2"],
)
def test_native_collectives_conform_across_hosts(spread, counts, links):
    assert conform(sum(counts), "native", 22, **spread(*counts)) == ("3", links, "native")


def test_hosts_that_are_given_an_address_meet_there_and_use_tcp(spread):
    # The hosts are this test's own, so every port on them is free.
    rendezvous = {"MASTER_ADDR": address(0), "MASTER_PORT": 29500, "ROUNDEL_TRANSPORT": ""}
    assert (
        lines_of(3, "scenario", "transports_in_use", **spread(1, 1, 1), **rendezvous) == ["tcp"] * 3
    )


def test_hosts_that_met_over_mpi_can_go_on_over_tcp(spread):
    lines = lines_of(3, "scenario", "join", **spread(2, 1), ROUNDEL_TRANSPORT="tcp")
    assert sorted(lines) == ["0/3 0/2 tcp", "1/3 1/2 tcp", "2/3 0/1 tcp"]


# A program that owns MPI


@pytest.mark.parametrize(
    "transport, algorithm", [("mpi", "native"), ("mpi", "tree"), ("auto", "auto")]
)
def test_a_program_runs_two_rounds_on_part_of_its_ranks_and_keeps_mpi(transport, algorithm):
    settings = {"ROUNDEL_TRANSPORT": transport, "ROUNDEL_ALGORITHM": algorithm}
    sums = lines_of(5, "mpi_scenario", "two_rounds_on_halves", **settings)
    assert sums == [str(1 + 3)] * 2 + [str(0 + 2 + 4)] * 3


@pytest.mark.parametrize(
    "manner, state", [("shut_down", "finalized"), ("left_open", "running"), ("owned", "running")]
)
def test_we_finalize_only_what_we_started_and_no_group_still_uses(manner, state):
    assert lines_of(3, "mpi_scenario", "state_at_exit", manner) == [state] * 3


def test_mpi_ends_on_the_thread_that_started_it_though_the_caller_has_gone():
    finalizers = lines_of(3, "mpi_scenario", "joined_by_a_thread_that_ends")
    assert finalizers == ["the thread that started MPI"] * 3


@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_the_example_trainer_learns_what_one_rank_would(transport):
    (alone,) = lines_of(1, "mpi_trainer", ROUNDEL_TRANSPORT=transport)
    (together,) = lines_of(3, "mpi_trainer", ROUNDEL_TRANSPORT=transport)
    assert together == alone.replace("ranks 1", "ranks 3")
    weights = [float(word) for word in together.partition("weights")[2].split()]
    assert weights == pytest.approx([2, -3, 0.5, 1], abs=0.01)


# Errors


def test_every_rank_hears_of_one_whose_thread_level_is_too_low():
    message = (
        f"roundel: rank 1 ({HOST}): Roundel calls MPI from its own threads, but MPI is running at "
        "a thread level below MPI_THREAD_MULTIPLE; ask for that in MPI_Init_thread"
    )
    assert lines_of(3, "mpi_scenario", "low_thread_level", 1) == [message] * 3


def test_a_finalized_mpi_is_an_error_on_every_rank():
    message = "roundel: the program has called MPI_Finalize"
    assert lines_of(3, "mpi_scenario", "init_after_finalize") == [message] * 3


@each_algorithm
def test_finalizing_before_shutdown_is_an_error_and_not_an_abort(algorithm):
    errors = lines_of(3, "mpi_scenario", "finalize_too_soon", ROUNDEL_ALGORITHM=algorithm)
    assert ["called MPI_Finalize before roundel_shutdown" in line for line in errors] == [True] * 3


def test_the_survivors_abandon_a_collective_that_a_lost_rank_never_entered():
    lenient = open_mpi("lo", orte_allowed_exit_without_sync=1)
    # A shutdown that waited this long for the lost rank would outlast the test.
    errors = lines_of(
        3, "mpi_scenario", "loss_inside_a_call", launcher=lenient, ROUNDEL_TIMEOUT="1h"
    )
    start = f'roundel: allreduce "doomed": lost rank 1 ({HOST})'
    assert [line[: len(start)] for line in errors] == [start] * 2


def test_an_error_of_mpi_on_one_rank_reaches_all_in_its_words():
    lenient = open_mpi("lo", orte_allowed_exit_without_sync=1)
    errors = lines_of(3, "mpi_scenario", "error_inside_a_call", launcher=lenient)
    assert ["MPI_Allreduce failed: MPI_ERR_TRUNCATE" in line for line in errors] == [True] * 3


def test_init_gives_up_on_a_rank_that_never_calls_it():
    lenient = open_mpi("lo", orte_allowed_exit_without_sync=1)
    errors = lines_of(
        3, "mpi_scenario", "one_stays_away", launcher=lenient, ROUNDEL_START_TIMEOUT=0.2
    )
    assert ["called roundel_init within 0.2 s" in line for line in errors] == [True] * 2


def test_a_recovery_is_refused_and_the_job_goes_on():
    errors = lines_of(3, "mpi_scenario", "recovery_refused")
    assert ["under MPI cannot recover" in line for line in errors] == [True] * 3


def test_a_job_may_end_with_a_set_that_mpi_has_served():
    assert lines_of(3, "mpi_scenario", "set_outlives_the_job") == ["0", "1", "1"]


@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_an_unusable_communicator_is_an_error_on_every_rank(transport):
    reasons = [
        "it is MPI_COMM_NULL",
        "the program has called MPI_Finalize",
        "the program has not called MPI_Init_thread",
    ]
    refusals = lines_of(3, "mpi_scenario", "unusable_communicators", ROUNDEL_TRANSPORT=transport)
    assert refusals == [f"roundel: config.mpi_comm: {why}" for why in reasons for _ in range(3)]


def test_a_missing_module_is_an_error_on_every_rank(tmp_path):
    message = f'roundel: ROUNDEL_TRANSPORT=mpi: there is no "{tmp_path}/mpi.so" (ROUNDEL_MODULES)'
    assert lines_of(3, "mpi_scenario", "refused", ROUNDEL_MODULES=tmp_path) == [message] * 3


@pytest.mark.parametrize(
    "version, name",
    [
        (
            "Intel(R) MPI Library 2021.6 for Linux* OS\n",
            "Intel(R) MPI Library 2021.6 for Linux* OS",
        ),
        ("MVAPICH2 Version      :\t2.3.7\nMVAPICH2 Device :\tch3\n", "MVAPICH2 Version: 2.3.7"),
        ("MPI VERSION    : CRAY MPICH version 7.7.10\n", "MPI VERSION: CRAY MPICH version 7.7.10"),
    ],
    ids=["intel", "mvapich2", "cray"],
)
def test_a_program_with_one_of_mpichs_kin_is_refused_by_name(version, name):
    message = (
        f"roundel: ROUNDEL_TRANSPORT=mpi: the program uses {name}, but the mpi module was built "
        "for another MPI; build Roundel with this one"
    )
    refusals = run_job(3, "mpi_scenario", "linked_with", version, ROUNDEL_TRANSPORT="mpi")
    assert refusals == [message] * 3


def test_another_launcher_is_an_error_on_every_rank():
    message = (
        "roundel: the mpi module was built for Open MPI, and the job was not started by its mpirun"
    )
    assert run_job(3, "mpi_scenario", "refused", ROUNDEL_TRANSPORT="mpi") == [message] * 3


def test_native_collectives_without_mpi_are_an_error_on_every_rank():
    for refusal in run_job(3, "mpi_scenario", "refused", ROUNDEL_ALGORITHM="native"):
        assert refusal.endswith("collectives of its own; set ROUNDEL_TRANSPORT=mpi")


# Open MPI 5


@pytest.fixture(scope="module")
def open_mpi_5(tmp_path_factory):
    """Gives the keywords for four ranks on two hosts. It is binary compatible with Open MPI 4."""
    prefix = ENVIRONMENTS / "openmpi5"
    if not (prefix / "bin" / "mpirun").exists():
        pytest.skip(f"`scripts/test --full` has not made {prefix}, which needs conda or mamba")
    libraries = {"LD_LIBRARY_PATH": prefix / "lib"}
    assert "Open MPI v5." in info_on_mpi(**libraries)

    with network(2) as hosts:
        shell = write_remote_shell(hosts, tmp_path_factory.mktemp("hosts") / "shell")
        launcher = [*hosts[0].entry, tool("setpriv"), "--pdeathsig=TERM", prefix / "bin" / "mpirun"]
        launcher += ["--allow-run-as-root", "--bind-to", "none", "-x", "LD_LIBRARY_PATH"]
        launcher += ["--prtemca", "plm_ssh_agent", shell, "--mca", "mpi_yield_when_idle", 1]
        launcher += ["--host", f"{address(0)}:2,{address(1)}:2"]
        yield {"launcher": launcher, "TEST_HOSTS": "0,0,1,1", **libraries}


@pytest.mark.full
@pytest.mark.unsanitized
def test_our_operators_work_with_the_default_collectives_of_open_mpi_5(open_mpi_5):
    outputs = lines_of(4, "mpi_scenario", "operators_on_any_thread", 1 << 20, **open_mpi_5)
    assert outputs == ["done"] * 4


@pytest.mark.full
@pytest.mark.unsanitized
@each_algorithm
def test_it_conforms_with_open_mpi_5(open_mpi_5, algorithm):
    assert conform(4, algorithm, 41, **open_mpi_5) == ("2", f"{CONTROL} and {ASKED}", algorithm)


# MPICH

MPICH_TIMEOUT = 900


@pytest.fixture(scope="module")
def mpich_modules(tmp_path_factory):
    """Only the module depends on the MPI, so the programs of the usual build can load it."""
    if not shutil.which("mpicc.mpich"):
        pytest.skip("MPICH is not installed; `scripts/test --full` installs it")
    build = tmp_path_factory.mktemp("mpich")
    settings = ["MPI_C_COMPILER=mpicc.mpich", "ROUNDEL_MPI=ON", "ROUNDEL_CUDA=OFF"]
    definitions = [f"-D{each}" for each in (*settings, "ROUNDEL_WERROR=ON")]
    succeed("cmake", "-S", SOURCE, "-B", build, "-G", "Ninja", *definitions)
    succeed("cmake", "--build", build, "--target", "roundel_mpi")
    return build / "lib" / "roundel"


@pytest.mark.full
@pytest.mark.unsanitized
@each_algorithm
def test_it_conforms_with_mpich(mpich_modules, algorithm):
    assert "MPICH" in info_on_mpi(ROUNDEL_MODULES=mpich_modules)
    conform(3, algorithm, 31, launcher=MPICH, timeout=MPICH_TIMEOUT, ROUNDEL_MODULES=mpich_modules)


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("flags", [[], ["-pmi-port"]])
def test_mpich_needs_no_setting_and_meets_over_a_module_that_fits(mpich_modules, flags):
    keywords = {
        "launcher": MPICH + flags,
        "ROUNDEL_MODULES": mpich_modules,
        "ROUNDEL_TRANSPORT": "",
    }
    assert launch(3, "hello", **keywords).stdout.count("the sum is 6") == 3
    assert launch(1, "hello", **keywords).stdout.count("the sum is 1") == 1
    # Without the number of local ranks, meeting through PMI would need a key file.
    homeless = [*MPICH, *flags, "-np", 3, "env", "-u", "MPI_LOCALNRANKS", "HOME=/dev/null"]
    output = succeed(*homeless, BIN / "hello", ROUNDEL_MODULES=mpich_modules, XDG_CONFIG_HOME="")
    assert output.count("the sum is 6") == 3


@pytest.mark.full
@pytest.mark.unsanitized
def test_a_program_with_another_mpi_than_the_module_is_refused(mpich_modules):
    refusals = lines_of(3, "mpi_scenario", "refused", ROUNDEL_MODULES=mpich_modules)
    assert ["the mpi module was built for another MPI" in line for line in refusals] == [True] * 3
