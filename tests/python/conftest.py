"""Every rank of a job runs these same tests. tests/integration/python starts them."""

import gc
import os
import re

import pytest
import roundel

# The markers that say in which jobs a file runs. pyproject.toml describes them.
JOBS = {"numpy", "tensorflow", "torch", "keras_on_tensorflow", "keras_on_torch", "tf_keras"}
JOBS |= {"torch_cuda", "jax", "keras_on_jax"}

# A framework makes millions of objects as it loads and traces. At Python's default of 700, the
# collector takes a fifth of the time.
gc.set_threshold(100_000)


def pytest_ignore_collect(collection_path, config):
    """pytest imports a file to learn its markers, and another framework's would fail to import."""
    wanted = JOBS.intersection(re.findall(r"\w+", config.getoption("markexpr")))
    if not wanted or not collection_path.match("test_*.py"):
        return None
    marked = JOBS.intersection(re.findall(r"pytest\.mark\.(\w+)", collection_path.read_text()))
    if not marked:
        raise pytest.UsageError(
            f"no job runs {collection_path}: mark it with one of {sorted(JOBS)}"
        )
    return None if marked & wanted else True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of the tests that are not marked as slow, it marks three in four."""
    keras = [each for each in items if each.get_closest_marker("keras_on_tensorflow")]
    quick = [each for each in keras if not each.get_closest_marker("slow_keras")]
    for place, each in enumerate(quick):
        if place % 4 != 0:
            each.add_marker(pytest.mark.slow_keras)
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)


@pytest.fixture(autouse=True)
def in_step(request):
    roundel.init()
    fewest = 2 if request.node.get_closest_marker("two_ranks") else 3
    assert roundel.size() >= fewest, "two ranks would hide mistakes of order"
    yield
    roundel.barrier(name="end of the test")


@pytest.fixture
def ends():
    """The set of the first and the last rank."""
    members = roundel.add_process_set([roundel.size() - 1, 0])
    yield members
    roundel.barrier(name="done with the set")
    assert roundel.remove_process_set(members)


@pytest.fixture(scope="module")
def gloo(tmp_path_factory):
    """A group of Gloo's, beside a default group of Roundel's."""
    import roundel.torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # At one port, a rank might reach the store of the module before as that closes.
    roundel.init()
    path = roundel.broadcast_object(tmp_path_factory.mktemp("store") / "file")
    dist.init_process_group(
        "roundel", f"file://{path}", rank=roundel.rank(), world_size=roundel.size()
    )
    yield dist.new_group(backend="gloo")
    dist.destroy_process_group()
