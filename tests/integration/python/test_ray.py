"""roundel.ray, on Ray itself, and what it shares with roundel.spark."""

import secrets

import pytest
from clusters import EXAMPLES, SUITES, run_on_hosts, suite
from harness import run, succeed
from namespaces import address
from pythons import VARIABLES, launch, plain_python, python_with

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

HEAD = f"{address(0)}:6379"


def node(host, cores):
    """Its GPUs are only numbers, which Ray hands out without looking for a device."""
    role = "--head --port 6379 --include-dashboard false" if host == 0 else f"--address {HEAD}"
    resources = f"--num-cpus {cores} --num-gpus {cores} --object-store-memory 100000000"
    return f"ray start {role} --node-ip-address {address(host)} {resources} --disable-usage-stats"


def run_ray(*scripts):
    # The variables are those of a cluster that was started from within another job.
    foreign = {"TORCHELASTIC_USE_AGENT_STORE": "True", "ROUNDEL_STORE": "inherited"}
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    return run_on_hosts(*scripts, RAY_ADDRESS=HEAD, RAY_USAGE_STATS_ENABLED=0, **foreign | token)


def test_a_cluster_of_two_hosts():
    first = f"{node(0, 3)}\n{suite('test_on_ray.py')}"
    assert " passed" in run_ray(first, f"{node(1, 2)} --block")


def test_elastic_jobs_on_two_hosts():
    first = f"{node(0, 3)}\n{suite('test_elastic_on_ray.py')}"
    assert " passed" in run_ray(first, f"{node(1, 2)} --block")


def test_the_example_finds_the_line_on_one_host():
    output = run_ray(f"{node(0, 1)}\npython {EXAMPLES / 'on_ray.py'}")
    assert str([[2.0, -3.0]] * 3) in output


def test_placement_ports_and_failures():
    assert " passed" in run_on_hosts(suite("test_parts.py"), "true")


def test_the_same_function_works_under_roundel_run():
    program = "import functions; print(functions.reduce_and_describe(7)['sum'])"
    output = launch(3, python_with("clusters"), "-c", program, cwd=SUITES)
    assert output == str([sum(7 * (r + 1) + i * r for r in range(3)) for i in range(5)])


def test_importing_without_ray_says_what_to_install():
    program = "import sys; sys.modules['ray'] = None; import roundel.ray"
    result = run(*plain_python(), "-c", program, **VARIABLES)
    assert "roundel: roundel.ray needs Ray (pip install ray)" in result.stderr


def test_importing_roundel_imports_neither_ray_nor_pyspark():
    program = "import roundel, sys; print({'ray', 'pyspark'} & set(sys.modules))"
    assert succeed(python_with("clusters"), "-c", program, **VARIABLES) == "set()\n"
