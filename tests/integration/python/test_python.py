"""Runs the suites of tests/python on three ranks, and the Python examples."""

import re
import sys

import pytest
from harness import run
from namespaces import network, run_spread
from pythons import (
    EXAMPLES,
    VARIABLES,
    figures,
    launch,
    plain_python,
    python_with,
    run_suites,
)

OLDEST = pytest.param("oldest", marks=pytest.mark.full)
each_tensorflow = pytest.mark.parametrize("environment", ["newest", OLDEST])


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_arrays(transport):
    run_suites(plain_python(), "numpy", ROUNDEL_TRANSPORT=transport)


@pytest.mark.long
@pytest.mark.unsanitized
@each_tensorflow
def test_tensorflow(environment):
    run_suites([python_with(environment)], "tensorflow")


@pytest.mark.long
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "environment, markers",
    [
        ("newest", "keras_on_tensorflow and not slow_keras and not one_line"),
        ("newest", "keras_on_tensorflow and not slow_keras and one_line"),
        pytest.param("newest", "keras_on_tensorflow and slow_keras", marks=pytest.mark.full),
        pytest.param("oldest", "keras_on_tensorflow", marks=pytest.mark.full),
    ],
    ids=["newest", "newest-one-line", "newest-rest", "oldest"],
)
def test_keras(environment, markers):
    run_suites([python_with(environment)], markers)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "markers",
    ["tf_keras", pytest.param("keras_on_tensorflow and not tf_keras", marks=pytest.mark.full)],
    ids=["sample", "rest"],
)
def test_tf_keras(markers):
    run_suites([python_with("newest")], markers, TF_USE_LEGACY_KERAS=1)


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "environment, backend", [("newest", "tensorflow"), ("torch-newest", "torch")]
)
def test_keras_on_two_ranks(environment, backend):
    markers = f"keras_on_{backend} and two_ranks"
    run_suites([python_with(environment)], markers, 2, KERAS_BACKEND=backend)


@pytest.mark.unsanitized
def test_a_job_forms_after_tensorflow_has_made_boringssl_global():
    code = (
        "import tensorflow, roundel; roundel.init(); print(roundel.allreduce(roundel.rank() / 2))"
    )
    assert launch(2, python_with("newest"), "-c", code, ROUNDEL_START_TIMEOUT=60).endswith("0.25")


def example(name, *arguments):
    return launch(3, python_with("newest"), EXAMPLES / name, *arguments)


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_keras_example_learns():
    assert figures("val_accuracy", example("keras_fit.py"))[-1] > 0.83


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_custom_loop_example_learns():
    assert figures("accuracy", example("custom_loop.py"))[0] > 0.82


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_word2vec_example_trains_what_no_rank_has_room_for(tmp_path):
    cap = 2400 * 10**6
    command = ["prlimit", f"--data={cap}", python_with("newest"), EXAMPLES / "word2vec.py"]
    alone = run(*command, cwd=tmp_path, **VARIABLES)
    assert alone.returncode != 0 and re.search("OOM|[Mm]emory|alloc", alone.stderr), alone.stderr

    output = launch(4, *command, cwd=tmp_path)
    assert figures("their state take", output)[0] * 10**6 > cap
    losses = figures("loss", output)
    assert losses[-1] < 0.7 * losses[0]
    assert figures("sent", output)[0] < 2


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_autoencoder_example_learns():
    first, second = figures("loss", example("autoencoder.py", 2))
    assert second < 0.7 * first


@pytest.mark.unsanitized
def test_places_on_hosts_of_different_sizes():
    code = """import roundel as r; r.init()
print(r.local_rank(), r.local_size(), r.cross_rank(), r.cross_size(), r.is_homogeneous())
r.barrier()"""
    with network(3) as hosts:
        outputs = run_spread(hosts, [0, 1, 1, 2, 2], sys.executable, "-c", code, **VARIABLES)
    expected = ["0 1 0 3", "0 2 1 3", "1 2 0 2", "0 2 2 3", "1 2 1 2"]
    assert outputs == [f"{each} False" for each in expected]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "environment, moving, module",
    [
        ("torch-newest", "import torch; del torch._C._current_autograd_node", "torch"),
        pytest.param(
            "newest",
            "import keras; del keras.layers.BatchNormalization._moments",
            "keras",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_private_name_that_a_framework_has_moved_fails_the_import(environment, moving, module):
    result = run(python_with(environment), "-c", f"{moving}; import roundel.{module}", **VARIABLES)
    assert re.search(
        rf"ImportError: roundel: .* has no \S*{moving.rpartition('.')[2]}", result.stderr
    )
