"""roundel.spark, on Spark itself."""

import pytest
from clusters import EXAMPLES, run_on_hosts, suite
from harness import run
from namespaces import address
from pythons import VARIABLES, plain_python, python_with

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

MASTER = f"spark://{address(0)}:7077"
# A compiler that tries less hard lets several virtual machines start on few cores.
JAVA = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"}


def run_spark(*scripts, **variables):
    prefix = 'export SPARK_LOCAL_DIRS=$TMPDIR _JAVA_OPTIONS="-Djava.io.tmpdir=$TMPDIR"\n'
    python = {"PYSPARK_PYTHON": python_with("clusters")}
    return run_on_hosts(*(prefix + script for script in scripts), **JAVA | python | variables)


def worker(cores):
    limits = f"--cores {cores} --memory 1g --work-dir $TMPDIR/work"
    return f"spark-class org.apache.spark.deploy.worker.Worker {limits} {MASTER}"


def test_one_host():
    assert " passed" in run_spark(suite("test_on_spark.py"), TEST_SPARK_MASTER="local[5]")


def test_a_standalone_cluster_of_two_hosts():
    master = f"spark-class org.apache.spark.deploy.master.Master --host {address(0)}"
    first = f"{master} >master.log 2>&1 &\n{worker(3)} >worker.log 2>&1 &\n"
    output = run_spark(first + suite("test_on_spark.py"), worker(2), TEST_SPARK_MASTER=MASTER)
    assert " passed" in output and "SKIPPED" not in output


def test_the_example_finds_the_line():
    output = run_spark(f"spark-submit --master 'local[3]' {EXAMPLES / 'on_spark.py'}")
    assert str([[2.0, -3.0]] * 3) in output


def test_importing_without_pyspark_says_what_to_install():
    program = "import sys; sys.modules['pyspark'] = None; import roundel.spark"
    result = run(*plain_python(), "-c", program, **VARIABLES)
    assert "roundel: roundel.spark needs PySpark (pip install pyspark)" in result.stderr
