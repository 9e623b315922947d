"""Stands in for the kubelet, the pod network and the cluster's DNS, under a real control plane.

Each pod gets a host of namespaces.py that no pod had before, and so a new address, which vanishes
when the pod ends. Its container is the first process of a PID namespace, as under a real runtime.
Every image is this machine's files, with a given working directory.

No pod is ever reported as ready, as if it had a probe that passes late.
"""

import base64
import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from http import HTTPStatus
from pathlib import Path

from harness import TIMEOUT
from names import require_private_mounts
from namespaces import address, tool

NODE = "node"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
POLL_SECONDS = 0.2
# The file of names keeps one length, so that it is rewritten in place by a single write.
HOSTS_BYTES = 4096
# A manifest that uses more would pass without having been run as it says.
KNOWN_FIELDS = {"name", "image", "command", "env", "volumeMounts", "resources", "imagePullPolicy"}
KNOWN_FIELDS |= {"terminationMessagePath", "terminationMessagePolicy"}


def timestamp():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def make_root(root, mounts):
    """Gives the commands that fill a new root with this machine's folders, and then `mounts`."""
    root.mkdir()
    commands = []
    for each in Path("/").iterdir():
        if each.is_symlink():
            (root / each.name).symlink_to(os.readlink(each))
        elif each.is_dir() and str(each) not in mounts:
            (root / each.name).mkdir()
            commands.append(["--rbind", each, root / each.name])
    for path, source in mounts.items():
        if os.path.dirname(path) == "/":
            Path(f"{root}{path}").mkdir()
        commands.append(["--bind", source, f"{root}{path}"])
    commands.append(["--types=proc", "proc", root / "proc"])
    commands.append(["--types=tmpfs", "--read-only", "shm", root / "dev/shm"])
    return [[tool("mount"), "--no-mtab", *each] for each in commands]


class Container:
    def __init__(self, stack, host, setup, command, variables, log):
        # Until the setup has mounted another /proc, that gives the id which the test knows.
        steps = ["read -r pid _ </proc/self/stat"]
        steps += [shlex.join(map(str, each)) for each in setup]
        steps += ['echo "$pid"', 'exec "$@" >&2']
        dies_with_parent = [tool("setpriv"), "--pdeathsig=KILL"]
        # The outer shell stays outside, and gives a death by a signal the status that runtimes do.
        outer = [tool("unshare"), "--pid", "--mount", "bash", "-c", '"$@"; exit $?', "runtime"]
        inner = ["sh", "-c", " && ".join(steps), "container", *command]
        with log.open("a") as output:
            self.process = subprocess.Popen(
                [*host.entry, *dies_with_parent, *outer, *dies_with_parent, *map(str, inner)],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=output,
            )
        stack.enter_context(self.process)
        stack.callback(self.process.kill)
        self.started_at = timestamp()
        self.pid = int(self.process.stdout.readline() or 0)
        assert self.pid, log.read_text()

    def send(self, number):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Pod:
    def __init__(self, kubelet, description, host_number):
        self.kubelet = kubelet
        self.metadata, self.spec = description["metadata"], description["spec"]
        self.name = self.metadata["name"]
        (self.container_spec,) = self.spec["containers"]
        assert set(self.container_spec) <= KNOWN_FIELDS
        self.host, self.address = kubelet.hosts[host_number], address(host_number)
        self.log = kubelet.folder / f"{self.name}.log"
        self.exit_codes = []
        self.deadline = None
        self.has_ended = False
        self.start_container()

    def value_of(self, variable):
        source = variable.get("valueFrom")
        if source is None:
            return variable["value"]
        if reference := source.get("secretKeyRef"):
            secret = self.kubelet.api.request("GET", f"secrets/{reference['name']}")
            return base64.b64decode(secret["data"][reference["key"]]).decode()
        kind, key = re.fullmatch(
            r"metadata\.(\w+)\['(.*)'\]", source["fieldRef"]["fieldPath"]
        ).groups()
        return self.metadata[kind][key]

    def folder_of(self, mount):
        api = self.kubelet.api
        (volume,) = (each for each in self.spec["volumes"] if each["name"] == mount["name"])
        claim_name = volume["persistentVolumeClaim"]["claimName"]
        name = api.request("GET", f"persistentvolumeclaims/{claim_name}")["spec"]["volumeName"]
        return api.request("GET", f"/api/v1/persistentvolumes/{name}")["spec"]["hostPath"]["path"]

    def start_container(self):
        kubelet, spec = self.kubelet, self.container_spec
        root = kubelet.folder / f"{self.name}-{len(self.exit_codes)}"
        mounts = {each["mountPath"]: self.folder_of(each) for each in spec.get("volumeMounts", [])}
        mounts["/etc/hosts"] = kubelet.names
        # With no name server, a lookup of any other name fails at once.
        if os.path.exists("/etc/resolv.conf"):
            mounts[os.path.realpath("/etc/resolv.conf")] = os.devnull
        setup = [[tool("hostname"), self.spec["hostname"]], *make_root(root, mounts)]
        command = [tool("chroot"), root, "env", f"--chdir={kubelet.workdir}", *spec["command"]]
        variables = kubelet.variables | {each["name"]: self.value_of(each) for each in spec["env"]}
        self.container = Container(kubelet.stack, self.host, setup, command, variables, self.log)
        self.report("Running", {"running": {"startedAt": self.container.started_at}})

    def report(self, phase, state):
        container = {key: self.container_spec[key] for key in ("name", "image")}
        restarts = len(self.exit_codes) - self.has_ended
        status = {
            "phase": phase,
            "podIP": self.address,
            "podIPs": [{"ip": self.address}],
            "conditions": [{"type": "Ready", "status": "False"}],
            "containerStatuses": [container | {"state": state, "restartCount": restarts}],
        }
        self.kubelet.api.request("PATCH", f"pods/{self.name}/status", {"status": status})

    def end(self, code):
        self.has_ended = True
        self.host.cut_off()
        times = {"startedAt": self.container.started_at, "finishedAt": timestamp()}
        self.report("Failed" if code else "Succeeded", {"terminated": times | {"exitCode": code}})

    def sync(self, grace):
        """`grace` is None unless the pod is being deleted."""
        if grace is not None and self.deadline is None:
            self.deadline = time.monotonic() + grace
            self.container.send(signal.SIGTERM)
        if self.deadline is not None and time.monotonic() > self.deadline:
            self.container.send(signal.SIGKILL)

        if not self.has_ended and (code := self.container.process.poll()) is not None:
            self.exit_codes.append(code)
            if code != 0 and grace is None and self.spec["restartPolicy"] == "OnFailure":
                self.start_container()
            else:
                self.end(code)
        if self.has_ended and grace:
            path = f"pods/{self.name}?gracePeriodSeconds=0"
            self.kubelet.api.request("DELETE", path, tolerated=[HTTPStatus.NOT_FOUND])


class Kubelet:
    """It acts only within wait(). `variables` and `workdir` are those of the image."""

    def __init__(self, stack, api, hosts, folder, workdir, variables):
        require_private_mounts()
        self.stack, self.api, self.hosts, self.folder = stack, api, hosts, folder
        self.workdir = workdir
        self.variables = {name: str(value) for name, value in variables.items()}
        self.pods = {}
        folder.mkdir()
        self.names = folder / "hosts"
        self.names.touch()
        node = {"metadata": {"name": NODE}, "status": {"capacity": {"pods": str(len(hosts))}}}
        api.request("POST", "/api/v1/nodes", node)

    def publish_names(self):
        """As a cluster's DNS does for a headless Service, to a pod of the same namespace."""
        lines = ["127.0.0.1 localhost"]
        for each in self.api.list(SLICES):
            service = each["metadata"]["labels"]["kubernetes.io/service-name"]
            is_headless = "service.kubernetes.io/headless" in each["metadata"]["labels"]
            for endpoint in each["endpoints"] or []:
                if is_headless and endpoint["conditions"]["ready"] and "hostname" in endpoint:
                    lines.append(f"{endpoint['addresses'][0]} {endpoint['hostname']}.{service}")
        with self.names.open("r+") as file:
            file.write("\n".join(lines).ljust(HOSTS_BYTES, "\n"))

    def sync(self):
        for each in self.api.list(f"pods?fieldSelector=spec.nodeName={NODE}"):
            name = each["metadata"]["name"]
            if name not in self.pods:
                # The first host is the control plane's.
                self.pods[name] = Pod(self, each, 1 + len(self.pods))
            self.pods[name].sync(each["metadata"].get("deletionGracePeriodSeconds"))
        self.publish_names()

    def wait(self, find):
        deadline = time.monotonic() + TIMEOUT
        while not (found := find()):
            assert time.monotonic() < deadline, self.describe()
            time.sleep(POLL_SECONDS)
            self.sync()
        return found

    def describe(self):
        logs = [
            f"== {pod.name}, {pod.address}, {pod.exit_codes}\n{pod.log.read_text()[-1500:]}"
            for pod in self.pods.values()
        ]
        return "\n".join([self.api.kubectl("get", "jobs,pods,events"), *logs])
