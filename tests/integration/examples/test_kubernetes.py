"""The manifests of examples/kubernetes, as they are, under a real control plane."""

import contextlib
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from control_plane import ControlPlane
from harness import SOURCE, succeed
from kubelet import Kubelet
from namespaces import network
from pythons import VARIABLES

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

EXAMPLES = SOURCE / "examples" / "kubernetes"
SIZE = 4
# One for the control plane, and one for each pod that a test will ever have.
HOSTS = 1 + 2 * SIZE
LEFT, KILLED = 75, 128 + signal.SIGKILL
FAILURE_COUNT = "batch.kubernetes.io/job-index-failure-count"

# It trains until the file `finish` exists. A rank then stays while the file `hold-RANK` does.
TRAINER = """
import os, signal, sys, time
import numpy as np, roundel

signal.signal(signal.SIGTERM, lambda *_: sys.exit(75))
print("starting")
roundel.init()

@roundel.elastic.run
def train(state):
    rank, size = roundel.rank(), roundel.size()
    members = ",".join(sorted(roundel.allgather_object(os.environ["RANK"])))
    print(f"from {state.step}")
    while not roundel.broadcast_object(os.path.exists("finish")):
        state.step += 1
        share = np.arange(24) * state.step * (np.arange(24) % size == rank)
        state.totals += roundel.allreduce(share, op=roundel.Sum)
        assert (state.totals == np.arange(24) * state.step * (state.step + 1) // 2).all()
        state.commit()
        print(f"committed {state.step} with {members}")
        time.sleep(0.05)

state = roundel.elastic.ObjectState(totals=np.zeros(24, int), step=0)
state.persist(os.environ["STATE_FOLDER"])
train(state)
print(f"finished at {state.step}")
while os.path.exists(f"hold-{os.environ['RANK']}"):
    time.sleep(0.05)
"""


class Cluster:
    def __init__(self, stack, folder):
        hosts = stack.enter_context(network(HOSTS))
        self.image, self.volume = folder / "image", folder / "volume"
        self.image.mkdir()
        self.volume.mkdir()
        self.api = ControlPlane(stack, hosts[0], folder / "control")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        variables = VARIABLES | {"PATH": path}
        self.kubelet = Kubelet(stack, self.api, hosts, folder / "pods", self.image, variables)
        self.wait = self.kubelet.wait

    def add_volume(self):
        spec = {
            "accessModes": ["ReadWriteMany"],
            "capacity": {"storage": "1Ti"},
            "hostPath": {"path": str(self.volume)},
        }
        volume = {"metadata": {"name": "shared"}, "spec": spec}
        self.api.request("POST", "/api/v1/persistentvolumes", volume)
        self.api.kubectl("apply", "-f", EXAMPLES / "volume.yaml")

    def start(self, manifest, program=None):
        if program is None:
            shutil.copy(EXAMPLES / "train.py", self.image)
        else:
            (self.image / "train.py").write_text(program)
        page = (SOURCE / "docs/guide/clusters.md").read_text()
        (make_secret,) = re.findall(r"(?m)^.*\| kubectl create secret .*", page)
        succeed(*self.api.entry, "bash", "-o", "pipefail", "-c", make_secret)
        if manifest != "fixed.yaml":
            self.add_volume()
        self.api.kubectl("apply", "-f", EXAMPLES / manifest)

    @property
    def pods(self):
        return list(self.kubelet.pods.values())

    def pod(self, index):
        """The latest."""
        return [pod for pod in self.pods if pod.spec["hostname"] == f"train-{index}"][-1]

    def status(self):
        return self.api.request("GET", "/apis/batch/v1/namespaces/default/jobs/train")["status"]

    def outcome(self):
        def find():
            conditions = self.status().get("conditions", [])
            return {each["type"] for each in conditions} & {"Complete", "Failed"}

        return self.wait(find).pop()

    def count(self, text):
        return sum(pod.log.read_text().count(text) for pod in self.pods)

    def last_commit(self):
        return max((step for pod in self.pods for step in numbers(pod, "committed")), default=0)

    def trains(self, indexes=range(SIZE)):
        """Waits until the pods of those indexes have all committed one new step, as one group."""
        before = self.last_commit()
        pattern = rf"(?m)^committed (\d+) with {','.join(map(str, indexes))}$"

        def find():
            steps = [set(re.findall(pattern, self.pod(i).log.read_text())) for i in indexes]
            return any(int(step) > before for step in set.intersection(*steps))

        self.wait(lambda: len(self.pods) >= SIZE and find())

    def finish(self):
        (self.image / "finish").touch()
        assert self.outcome() == "Complete", self.kubelet.describe()
        assert {code for pod in self.pods for code in pod.exit_codes} <= {0, LEFT, KILLED}
        self.check_no_commit_was_repeated()

    def check_no_commit_was_repeated(self):
        """A job that went back, or a second job, would commit a step in two groups."""
        groups = {}
        for pod in self.pods:
            text = pod.log.read_text()
            assert "Traceback" not in text, text
            steps = numbers(pod, "committed")
            assert steps == sorted(set(steps)), text
            for start, lines in re.findall(r"(?m)^from (\d+)\n((?:(?!from ).*\n)*)", text):
                for step, members in re.findall(r"committed (\d+) with (.*)", lines):
                    assert groups.setdefault(step, (start, members)) == (start, members), text


def numbers(pod, word):
    return [int(each) for each in re.findall(rf"(?m)^{word} (\d+)", pod.log.read_text())]


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, tmp_path)


def test_the_fixed_job_completes(cluster):
    cluster.start("fixed.yaml")

    assert cluster.outcome() == "Complete", cluster.kubelet.describe()
    assert [pod.exit_codes for pod in cluster.pods] == [[0]] * SIZE
    for index in range(SIZE):
        assert f"rank {index} of {SIZE}, from step 0" in cluster.pod(index).log.read_text()
    assert "weights: [" in cluster.pod(0).log.read_text()


def test_the_fixed_job_fails_with_its_first_pod(cluster):
    cluster.start("fixed.yaml", "import roundel\nroundel.init()\nassert roundel.rank() != 2")

    assert cluster.outcome() == "Failed"
    assert len(cluster.pods) == SIZE


def test_the_example_saves_its_model_before_the_elastic_job_completes(cluster):
    cluster.start("elastic.yaml")

    assert cluster.outcome() == "Complete", cluster.kubelet.describe()
    np.testing.assert_allclose(np.load(cluster.volume / "weights.npy"), np.arange(8), atol=1e-6)


def replace_index_0(cluster):
    deleted = cluster.pod(0)
    losses = cluster.count("going back to the last commit")
    cluster.api.kubectl("delete", "pod", deleted.name, "--wait=false")
    cluster.trains([1, 2, 3])
    cluster.trains()
    assert deleted.exit_codes[-1] == LEFT
    assert cluster.pod(0).address != deleted.address
    assert cluster.count("going back to the last commit") == losses


def test_new_pods_rejoin_and_only_a_crash_counts_as_a_failure(cluster):
    cluster.start("elastic.yaml", TRAINER)
    cluster.trains()
    replace_index_0(cluster)

    # It finds the job by the name of index 0, which has a new address by now.
    killed = cluster.pod(1)
    killed.container.send(signal.SIGKILL)
    cluster.trains([0, 2, 3])
    cluster.trains()

    # The kubelet has no turn in between, so this one never gets SIGTERM.
    evicted = cluster.pod(2)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted.name}}
    cluster.api.request("POST", f"pods/{evicted.name}/eviction", eviction)
    evicted.container.send(signal.SIGKILL)
    cluster.trains([0, 1, 3])
    cluster.trains()

    assert killed.exit_codes == evicted.exit_codes == [KILLED]
    counts = [cluster.pod(index).metadata["annotations"][FAILURE_COUNT] for index in range(SIZE)]
    assert counts == ["0", "1", "0", "0"]
    cluster.finish()


def test_containers_that_are_restarted_in_place_rejoin(cluster):
    cluster.start("elastic-in-place.yaml", TRAINER)
    cluster.trains()

    # The default backoff limit would end the Job at the sixth.
    for index in [0, 1, 0, 2, 3, 1, 0]:
        pod = cluster.pod(index)
        starts = len(numbers(pod, "from"))
        pod.container.send(signal.SIGKILL)
        cluster.wait(lambda pod=pod, starts=starts: len(numbers(pod, "from")) > starts)
        cluster.trains()
    assert len(cluster.pods) == SIZE
    replace_index_0(cluster)
    cluster.finish()


def test_a_job_that_loses_all_its_pods_resumes_from_the_volume(cluster):
    cluster.start("elastic.yaml", TRAINER)
    cluster.trains()
    deleted = cluster.pods

    cluster.api.kubectl("delete", "pods", "--all", "--wait=false")
    cluster.wait(lambda: all(pod.has_ended for pod in deleted))
    committed = cluster.last_commit()
    cluster.trains()

    assert [pod.exit_codes for pod in deleted] == [[LEFT]] * SIZE
    assert "resuming from /state/state-" in cluster.pod(0).log.read_text()
    assert numbers(cluster.pod(0), "from")[0] >= committed > 0
    cluster.finish()


@pytest.mark.parametrize("manifest", ["elastic.yaml", "elastic-in-place.yaml"])
def test_a_rank_that_comes_back_too_late_does_not_keep_the_job_from_completing(cluster, manifest):
    holds = [cluster.image / f"hold-{index}" for index in range(SIZE)]
    for hold in holds:
        hold.touch()
    cluster.start(manifest, TRAINER)
    cluster.trains()
    (cluster.image / "finish").touch()
    cluster.wait(lambda: all(numbers(pod, "finished at") for pod in cluster.pods))

    cluster.pod(0).container.send(signal.SIGKILL)
    cluster.wait(lambda: cluster.count("starting") > SIZE)
    for hold in holds:
        hold.unlink()

    cluster.finish()
    assert cluster.pod(0).exit_codes[-1] == LEFT
