"""What the tests of the ways to install share: fresh sources, and the signs of a trained model."""

import re
import shutil

from harness import SOURCE

# For a command that builds or downloads.
SLOW = 1800

TRAINER = SOURCE / "examples" / "elastic_trainer.c"
NUMPY_TRAINER = SOURCE / "tests" / "python" / "numpy_trainer.py"


def copy_sources(folder):
    tree = folder / "source tree"
    shutil.copytree(SOURCE, tree, ignore=shutil.ignore_patterns("build", ".git"))
    return tree


def printed_program(page, language, word):
    """The first block of that language on the page that has the word in it."""
    blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (SOURCE / page).read_text())
    return next(each for each in blocks if word in each)


def assert_trains(output):
    """Either trainer has ended on three ranks, with one model that has learnt its task."""
    ends = re.findall(r"step 1000 .*accuracy (\S+) weights (\w+) ranks 3\b", output)
    assert len(ends) == 3 and len(set(ends)) == 1, output
    assert float(ends[0][0]) > 0.9


def transports(info):
    """What `roundel info` says of each."""
    return dict(re.findall(r"(?m)^  (\w+) +(.*)", info.split("\n\n")[1]))
