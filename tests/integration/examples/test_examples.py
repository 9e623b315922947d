"""The example programs, run as a user runs them."""

import gzip
import os
import random
import re
import struct
import subprocess
from array import array
from operator import mul
from pathlib import Path

import pytest
from harness import BIN, ROUNDEL, TIMEOUT, environment, run, succeed

pytestmark = [pytest.mark.no_asan, pytest.mark.no_tsan]

HELLO = BIN / "hello"
TRAINER = BIN / "fashion_mnist"
REAL_DATA = Path("/usr/share/datasets/fashion-mnist")

SIDE = 28
PIXELS = SIDE * SIDE
LAYERS = [(PIXELS, 128), (128, 64), (64, 10)]
IMAGES = "train-images-idx3-ubyte.gz"
LABELS = "train-labels-idx1-ubyte.gz"
# Primes, so that they divide neither into batches nor among ranks.
TRAINING_COUNT = 131
TEST_COUNT = 23


def idx(shape, content):
    return gzip.compress(struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape) + content)


@pytest.fixture
def data(tmp_path):
    """A small data set of noise, half of it black as in the real one."""
    generator = random.Random(1)
    for part, count in ("train", TRAINING_COUNT), ("t10k", TEST_COUNT):
        pixels = bytes(max(0, generator.randrange(-256, 256)) for _ in range(count * PIXELS))
        labels = bytes(generator.randrange(10) for _ in range(count))
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(idx([count, SIDE, SIDE], pixels))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(idx([count], labels))
    return tmp_path


def trainer(ranks, *flags):
    return [ROUNDEL, "run", "-np", ranks, TRAINER, *flags]


def progress(output):
    """Each report, as (step, loss, accuracy in percent)."""
    pattern = r"step +(\d+)/\d+ .* loss (\S+) +test accuracy +(\S+)%"
    return [tuple(map(float, numbers)) for numbers in re.findall(pattern, output)]


def read_weights(path):
    weights = array("f", path.read_bytes())
    assert len(weights) == sum((inputs + 1) * outputs for inputs, outputs in LAYERS)
    return weights


def train(data, ranks, *flags, **variables):
    """Returns the final weights and the progress reports."""
    path = data / "weights"
    output = succeed(*trainer(ranks, "--data", data, "--save", path, *flags), **variables)
    weights = read_weights(path)
    path.unlink()
    return weights, progress(output)


def classify(weights, image):
    values, start = [pixel / 255 for pixel in image], 0
    for inputs, outputs in LAYERS:
        end = start + (inputs + 1) * outputs
        values.append(1)
        sums = [sum(map(mul, values, weights[start + i : end : outputs])) for i in range(outputs)]
        values, start = [max(value, 0) for value in sums], end
    return sums.index(max(sums))


@pytest.mark.parametrize("ranks", [3, 5])
def test_hello_tells_every_rank_the_sum(ranks):
    output = succeed(ROUNDEL, "run", "-np", ranks, HELLO)
    total = sum(range(1, ranks + 1))
    for rank in range(ranks):
        assert f"rank {rank} of {ranks} brought {rank + 1}, and the sum is {total}\n" in output


def test_hello_without_a_launcher_is_a_job_of_one():
    assert succeed(HELLO) == "rank 0 of 1 brought 1, and the sum is 1\n"


@pytest.mark.parametrize("program", [HELLO, TRAINER], ids=lambda path: path.name)
def test_an_example_passes_on_why_it_could_not_join(program):
    result = run(program, ROUNDEL_TRANSPORT="pigeon")
    assert result.returncode == 1
    assert "ROUNDEL_TRANSPORT" in result.stderr


@pytest.mark.unsanitized
@pytest.mark.skipif(not REAL_DATA.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_the_default_run_reaches_85_percent_and_saves_weights_that_classify(tmp_path):
    reports = progress(succeed(*trainer(3, "--save", tmp_path / "weights")))
    assert reports[-1][2] >= 85

    # Python is slow, so it takes a sample, and allows for the sample's error.
    sample = 300
    weights = read_weights(tmp_path / "weights")
    pixels = gzip.decompress((REAL_DATA / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((REAL_DATA / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    guesses = [classify(weights, pixels[i * PIXELS : (i + 1) * PIXELS]) for i in range(sample)]
    assert sum(guess == labels[i] for i, guess in enumerate(guesses)) >= 0.8 * sample


@pytest.mark.parametrize(
    ("ranks", "batch"),
    [(4, 32), (3, 32), (7, 25), (5, 3)],
    ids=["even shares", "uneven shares", "seven ranks", "empty shares"],
)
def test_many_ranks_match_one_rank_with_the_same_global_batch(data, ranks, batch):
    flags = ("--batch", batch, "--steps", 6)
    expected, expected_reports = train(data, 1, *flags)
    weights, reports = train(data, ranks, *flags)
    barely_trained, _ = train(data, 1, "--batch", batch, "--steps", 1)

    assert all(abs(a - b) < 1e-6 for a, b in zip(weights, expected))
    assert max(abs(a - b) for a, b in zip(barely_trained, expected)) > 1e-3
    assert len(reports) == len(expected_reports) > 0
    for report, expected_report in zip(reports, expected_reports):
        assert report == pytest.approx(expected_report, abs=2e-4)


@pytest.mark.parametrize("ranks", [3, 4])
def test_all_ranks_end_with_the_same_bits(data, ranks):
    succeed(*trainer(ranks, "--data", data, "--batch", 17, "--save", data / "rank{rank}.bin"))
    saved = {read_weights(data / f"rank{rank}.bin").tobytes() for rank in range(ranks)}
    assert len(saved) == 1


def test_the_seed_decides_the_weights_and_the_transport_does_not(data):
    def bits(seed, transport):
        flags = ("--batch", 17, "--epochs", 2, "--seed", seed)
        return train(data, 3, *flags, ROUNDEL_TRANSPORT=transport)[0].tobytes()

    assert bits(7, "shm") == bits(7, "tcp") != bits(8, "shm")


@pytest.mark.parametrize(
    ("flags", "steps"),
    [(["--epochs", 2], 2 * (TRAINING_COUNT // 20)), (["--epochs", 1, "--steps", 8], 8)],
    ids=["epochs", "steps"],
)
def test_the_run_has_the_length_asked_for_and_one_rank_reports_it(data, flags, steps):
    reported = [report[0] for report in train(data, 3, "--batch", 20, *flags)[1]]
    assert reported[-1] == steps
    assert reported == sorted(set(reported))


def test_progress_comes_through_a_pipe_before_the_trainer_ends(data):
    # Rank 0 cannot end, and so flush by ending, until this test opens the FIFO.
    fifo = data / "fifo"
    os.mkfifo(fifo)
    command = ["timeout", TIMEOUT, *trainer(3, "--data", data, "--steps", 2, "--save", fifo)]
    with subprocess.Popen(
        [str(word) for word in command],
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        assert any(" 2/2 " in line for line in job.stdout)
        succeed("cp", fifo, data / "weights")
    assert job.returncode == 0


def with_wrong_checksum(archive):
    return archive[:-8] + bytes([archive[-8] ^ 1]) + archive[-7:]


BLACK_IMAGES = idx([TRAINING_COUNT, SIDE, SIDE], bytes(TRAINING_COUNT * PIXELS))
DAMAGE = {
    "empty": (IMAGES, b"", f"{IMAGES} is cut short"),
    "not IDX": (IMAGES, b"<html>Not Found</html>", f"{IMAGES} is not a 3-dimensional IDX file"),
    "cut archive": (IMAGES, BLACK_IMAGES[:-20], f"{IMAGES}: unexpected end of file"),
    "cut trailer": (IMAGES, BLACK_IMAGES[:-4], f"{IMAGES}: unexpected end of file"),
    "checksum": (IMAGES, with_wrong_checksum(BLACK_IMAGES), f"{IMAGES}: incorrect data check"),
    "short content": (IMAGES, idx([2, SIDE, SIDE], bytes(PIXELS)), f"{IMAGES} is cut short"),
    "long content": (LABELS, idx([2], bytes(3)), f"{LABELS} is longer than its header says"),
    "no items": (IMAGES, idx([0, SIDE, SIDE], b""), f"{IMAGES} claims 0 items"),
    "huge count": (IMAGES, idx([2**32 - 1, SIDE, SIDE], b""), "claims 4294967295 items"),
    "image size": (IMAGES, idx([1, SIDE, 32], bytes(SIDE * 32)), "a side of 32 pixels"),
    "label count": (LABELS, idx([5], bytes(5)), f"{TRAINING_COUNT} train images but 5 labels"),
    "label value": (
        LABELS,
        idx([TRAINING_COUNT], bytes(range(TRAINING_COUNT))),
        "train image 10 the label 10",
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_corrupt_data_is_refused_with_the_reason(data, damage):
    name, content, message = DAMAGE[damage]
    (data / name).write_bytes(content)
    result = run(TRAINER, "--data", data)
    assert result.returncode == 1
    assert message in result.stderr


def test_missing_data_fails_the_job_and_names_the_file_and_the_package(tmp_path):
    result = run(*trainer(3, "--data", tmp_path))
    assert result.returncode != 0
    assert f"cannot open {tmp_path / IMAGES}" in result.stderr
    assert "dataset-fashion-mnist" in result.stderr


def test_data_missing_on_one_rank_ends_the_job(data):
    script = 'if [ "$RANK" = 1 ]; then exec "$0" --data "$1/absent"; fi; exec "$0" --data "$1"'
    result = run(ROUNDEL, "run", "-np", 3, "sh", "-c", script, TRAINER, data)
    assert result.returncode != 0
    assert f"cannot open {data / 'absent' / IMAGES}" in result.stderr


def test_a_batch_larger_than_the_data_is_refused(data):
    result = run(TRAINER, "--data", data, "--batch", TRAINING_COUNT + 1)
    assert result.returncode == 1
    assert f"more than the {TRAINING_COUNT} training images" in result.stderr


def test_weights_that_cannot_be_saved_fail_the_job(data):
    path = data / "absent" / "weights"
    result = run(*trainer(3, "--data", data, "--steps", 1, "--save", path))
    assert result.returncode != 0
    assert f"cannot write {path}" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--epochs 0",
        "--epochs 1.5",
        "--steps many",
        "--batch -4",
        "--batch 99999999999999999999",
        "--seed=",
        "--data=",
        "--save",
        "--speed 3",
        "stray",
    ],
)
def test_a_bad_flag_is_named(flags):
    result = run(TRAINER, *flags.split())
    assert result.returncode == 2
    assert re.split("[ =]", flags)[0] in result.stderr


def test_help_lists_every_flag_and_credits_the_data():
    output = succeed(TRAINER, "--help")
    for words in "--epochs", "--steps", "--batch", "--seed", "--data", "--save", "Zalando Research":
        assert words in output
