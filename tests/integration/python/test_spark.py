"""roundel.spark, on Spark itself."""

import json

import pytest
from clusters import EXAMPLES, run_on_hosts, suite
from harness import run
from namespaces import address
from pythons import VARIABLES, plain_python, python_with

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

MASTER = f"spark://{address(0)}:7077"
START_MASTER = (
    f"spark-class org.apache.spark.deploy.master.Master --host {address(0)} >master.log 2>&1 &\n"
)
# A compiler that tries less hard lets several virtual machines start on few cores.
JAVA = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"}


def run_spark(*scripts, **variables):
    prefix = 'export SPARK_LOCAL_DIRS=$TMPDIR _JAVA_OPTIONS="-Djava.io.tmpdir=$TMPDIR"\n'
    python = {"PYSPARK_PYTHON": python_with("clusters")}
    return run_on_hosts(*(prefix + script for script in scripts), **JAVA | python | variables)


def worker(cores):
    limits = f"--cores {cores} --memory 1g --work-dir $TMPDIR/work"
    return f"spark-class org.apache.spark.deploy.worker.Worker {limits} {MASTER}"


def offering(*gpus):
    """The lines that make the next worker offer those addresses."""
    offer = [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": gpus}]
    return f"""
        echo '{json.dumps(offer)}' >gpus.json
        export SPARK_WORKER_OPTS="-Dspark.worker.resourcesFile=$TMPDIR/gpus.json \
            -Dspark.worker.resource.gpu.amount={len(gpus)}"
    """


def test_one_host():
    assert " passed" in run_spark(suite("test_on_spark.py"), TEST_SPARK_MASTER="local[5]")


def test_a_standalone_cluster_of_two_hosts():
    first = f"{START_MASTER}{worker(3)} >worker.log 2>&1 &\n"
    output = run_spark(first + suite("test_on_spark.py"), worker(2), TEST_SPARK_MASTER=MASTER)
    assert " passed" in output and "SKIPPED" not in output


def test_elastic_jobs_on_two_hosts():
    first = f"{START_MASTER}{worker(3)} >worker.log 2>&1 &\n{suite('test_elastic_on_spark.py')}"
    output = run_spark(first, worker(2), TEST_SPARK_MASTER=MASTER)
    assert " passed" in output and "SKIPPED" not in output


def test_an_elastic_job_on_one_host():
    cases = suite("test_elastic_on_spark.py") + " -k 'replaced or python_worker'"
    assert "2 passed" in run_spark(cases, TEST_SPARK_MASTER="local[5]")


def test_ranks_see_the_gpus_of_their_tasks():
    first = f"{START_MASTER}{offering('5', '2', '7')}{worker(2)} >worker.log 2>&1 &\n"
    second = f"{offering('1', '0')}CUDA_VISIBLE_DEVICES=GPU-a,GPU-b {worker(2)}"
    output = run_spark(first + suite("test_on_spark_gpus.py"), second, TEST_SPARK_MASTER=MASTER)
    assert "3 passed" in output


def test_the_example_finds_the_line():
    output = run_spark(f"spark-submit --master 'local[3]' {EXAMPLES / 'on_spark.py'}")
    assert str([[2.0, -3.0]] * 3) in output


def test_importing_without_pyspark_says_what_to_install():
    program = "import sys; sys.modules['pyspark'] = None; import roundel.spark"
    result = run(*plain_python(), "-c", program, **VARIABLES)
    assert "roundel: roundel.spark needs PySpark (pip install pyspark)" in result.stderr
