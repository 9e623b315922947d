"""A real Kubernetes control plane, on the loopback interface of one host of namespaces.py."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import tempfile
from pathlib import Path

import pytest
from daemons import Daemon, wait_until, write_lines
from harness import TIMEOUT, run, succeed
from namespaces import address
from pythons import ENVIRONMENTS

PROGRAMS = ENVIRONMENTS / "kubernetes" / "bin"
ETCD = "http://127.0.0.1:2379"
ETCD_PEER = "http://127.0.0.1:2380"
API_PORT = 6443
# Not that of the nodes' life cycle, since no node sends heartbeats.
CONTROLLERS = "job,endpointslice,persistentvolume-binder"


class ControlPlane:
    """Its host has to be the first of the network."""

    def __init__(self, stack, host, folder):
        if not PROGRAMS.exists():
            pytest.skip(f"scripts/test --full has not made {PROGRAMS.parent}")
        self.stack, self.host, self.folder = stack, host, folder
        self.config = folder / "kubeconfig"
        # A test's folder can be too deep for the path of a socket.
        self.socket = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "api"
        self.daemons = []
        folder.mkdir()

        self.start_etcd()
        self.start_api_server()
        client = [f"--kubeconfig={self.config}", "--leader-elect=false", "--secure-port=0"]
        self.start("kube-controller-manager", *client, f"--controllers={CONTROLLERS}")
        self.start("kube-scheduler", *client)
        # It lets the test reach the server from outside the host's network.
        self.start("kubectl", "proxy", client[0], f"--unix-socket={self.socket}")
        wait_until(lambda: "Starting to serve" in self.daemons[-1].log.read_text(), self.daemons)

    def start(self, name, *flags):
        log = self.folder / f"{name}.log"
        self.daemons.append(Daemon(self.stack, self.host.entry, [PROGRAMS / name, *flags], log))

    def start_etcd(self):
        self.start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
            f"--listen-peer-urls={ETCD_PEER}",
        )

    def start_api_server(self):
        token, key = secrets.token_hex(), self.folder / "accounts.key"
        tokens = write_lines(self.folder / "tokens", f"{token},tester,tester,system:masters")
        succeed(PROGRAMS / "openssl", "genrsa", "-out", key, 2048)
        self.write_config(token)
        self.start(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            "--bind-address=127.0.0.1",
            f"--secure-port={API_PORT}",
            f"--advertise-address={address(0)}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.1.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            # The first taints new nodes, and the second gives each pod a volume with a token.
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
        )
        probe = [*self.entry, "kubectl", "get", "--raw=/readyz"]
        wait_until(lambda: run(*probe).returncode == 0, self.daemons)

    def write_config(self, token):
        cluster = {
            "server": f"https://127.0.0.1:{API_PORT}",
            "certificate-authority": str(self.folder / "apiserver.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.write_text(json.dumps(config))

    @property
    def entry(self):
        """A command prefix under which kubectl knows this cluster, and no other."""
        path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
        variables = [f"KUBECONFIG={self.config}", f"HOME={self.folder}", f"PATH={path}"]
        return [*self.host.entry, "env", "-i", *variables]

    def kubectl(self, *words):
        return succeed(*self.entry, "kubectl", *words)

    def request(self, method, path, body=None, tolerated=()):
        """Far cheaper than kubectl. A relative path is one of the core API's default namespace."""
        if not path.startswith("/"):
            path = f"/api/v1/namespaces/default/{path}"
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT)
            connection.sock.connect(str(self.socket))
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"Content-Type": f"application/{kind}"})
            response = connection.getresponse()
            answer = response.read()
        assert response.status < 300 or response.status in tolerated, answer
        return json.loads(answer)

    def list(self, path):
        return self.request("GET", path)["items"]
