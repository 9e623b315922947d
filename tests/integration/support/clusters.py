"""Runs Spark or Ray on hosts that lead nowhere, with a suite of tests/clusters as the driver.

Both start daemons of their own. So each host also has a namespace of process ids, all of whose
processes the kernel ends with the first, and a scratch folder that is in memory.
"""

import contextlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import SOURCE, environment, run
from namespaces import address, host_name, network, tool
from pythons import TIMEOUT, VARIABLES, python_with

SUITES = SOURCE / "tests" / "clusters"
EXAMPLES = SOURCE / "examples" / "python"


def suite(*files):
    flags = ["-v", "--durations=0", "-p", "no:cacheprovider"]
    return shlex.join(["python", "-m", "pytest", *flags, *(str(SUITES / file) for file in files)])


def confined(host):
    apart = ["--pid", "--fork", "--kill-child", "--mount-proc"]
    words = [*host.entry, tool("setpriv"), "--pdeathsig=KILL", tool("unshare"), *apart]
    probe = run(*words, "true")
    if probe.returncode != 0:
        pytest.skip(f"namespaces of process ids are not allowed here: {probe.stderr.strip()}")
    return words


def preamble(scratch, host_count):
    names = "".join(f"{address(i)} {host_name(i)}\n" for i in range(host_count))
    return f"""
        mount -t tmpfs scratch {scratch}
        cd {scratch}
        echo '127.0.0.1 localhost\n{names}' >hosts
        mount --bind hosts /etc/hosts
    """


def run_on_hosts(*scripts, **variables):
    """Runs a shell script on each host until the first host's ends, and returns its output."""
    programs = python_with("clusters").parent
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(network(len(scripts)))
        # pytest's folders have names too long for Ray's sockets.
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        common = stack.enter_context(tempfile.TemporaryDirectory())
        own = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{VARIABLES['PYTHONPATH']}{os.pathsep}{SUITES}",
            "HOME": scratch,
            "TMPDIR": scratch,
            "TEST_HOST_COUNT": len(hosts),
            "TEST_SHARED_FOLDER": common,
        }
        shared = environment(**VARIABLES | own | variables)
        del shared["CUDA_VISIBLE_DEVICES"]

        processes, logs = [], []
        for host, script in zip(hosts, scripts):
            command = [*confined(host), "sh", "-ec", preamble(scratch, len(hosts)) + script]
            logs.append(stack.enter_context(tempfile.TemporaryFile("w+")))
            streams = {"stdin": subprocess.DEVNULL, "stdout": logs[-1], "stderr": logs[-1]}
            processes.append(stack.enter_context(subprocess.Popen(command, env=shared, **streams)))
            stack.callback(processes[-1].kill)

        with contextlib.suppress(subprocess.TimeoutExpired):
            processes[0].wait(TIMEOUT)
        outputs = [Path(f"/proc/self/fd/{log.fileno()}").read_text() for log in logs]
        print(*outputs, sep="\n")
        assert processes[0].returncode == 0
        return outputs[0]
