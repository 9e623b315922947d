"""The Python API of every release still holds, and its programs and stored files still work.

Put the lines for a new name or parameter in python/api.txt in the next release's folder. Only a
break with an upgrade step changes an older release's lines or programs, and never its stored files.
"""

import json
import sys
from typing import NamedTuple

import pytest
from api_changes import broken, read_facts, unrecorded
from api_listing import Listing
from harness import SOURCE, SUPPORT
from pythons import launch, plain_python, python_with

RELEASES = sorted((SOURCE / "tests" / "released").glob("*/python"))
SOURCES = SOURCE / "plugins" / "python"
FRAMEWORKS = ("tensorflow", "torch", "jax", "keras")
# Every call of these raised NotImplementedError, so no program relies on their parameters.
PLACEHOLDERS = {"roundel.spark.run_elastic(*args, **kwargs)"}


def is_served_by(frameworks, name):
    second = f"{name}.".split(".")[1]
    return second in frameworks or second not in FRAMEWORKS


def public_modules(frameworks):
    paths = [each.relative_to(SOURCES).with_suffix("") for each in SOURCES.glob("roundel/**/*.py")]
    names = [".".join(each.parts).removesuffix(".__init__") for each in paths]
    public = [each for each in names if "._" not in each and is_served_by(frameworks, each)]
    return sorted(public, key=lambda each: ("keras" in each, each))


def recorded_facts(frameworks):
    text = "\n".join((each / "api.txt").read_text() for each in RELEASES)
    lines = [line for line in text.splitlines() if line not in PLACEHOLDERS]
    return [each for each in read_facts(lines) if is_served_by(frameworks, each[0])]


class Outcome(NamedTuple):
    printed: str
    programs: list
    recorded: list
    current: list
    flaws: list


def case(environment, program, *frameworks, name=None, marks=()):
    name = name or environment or program
    # The tests of one outcome go to one worker, which runs the job once.
    marks = [*marks, pytest.mark.xdist_group(f"released-{name}")]
    if frameworks:
        marks.append(pytest.mark.unsanitized)
    return pytest.param((environment, program, frameworks), id=name, marks=marks)


@pytest.fixture(
    scope="module",
    params=[
        case(None, "numpy"),
        case("newest", "keras", "tensorflow", "keras"),
        case("torch-newest", "torch", "torch", "keras"),
        case("jax-newest", "jax", "jax", "keras"),
        case("jax-newest", "flax", "jax", "keras", name="flax", marks=[pytest.mark.full]),
        case("torch-oldest", "torch", "torch", marks=[pytest.mark.full]),
    ],
)
def outcome(request, tmp_path_factory):
    environment, program, frameworks = request.param
    folder = tmp_path_factory.mktemp(program)
    python = [python_with(environment)] if environment else plain_python()
    programs = sorted(each for release in RELEASES for each in release.glob(f"on_{program}*.py"))
    job = [SUPPORT / "released_job.py", *programs, "--"]
    variables = {"KERAS_BACKEND": frameworks[0]} if frameworks else {}
    printed = launch(3, *python, *job, *public_modules(frameworks), cwd=folder, **variables)
    listing = json.loads((folder / "listing.json").read_text())
    facts = recorded_facts(frameworks), read_facts(listing["lines"])
    return Outcome(printed, programs, *facts, listing["flaws"])


def test_the_released_programs_run_to_their_end(outcome):
    assert outcome.printed.count("all is as released") == len(outcome.programs) > 0


def test_nothing_that_was_released_is_gone_or_incompatible(outcome):
    assert outcome.recorded
    assert broken(outcome.recorded, outcome.current) == []


def test_all_that_is_public_is_recorded(outcome):
    assert unrecorded(outcome.recorded, outcome.current) == []


def test_all_that_is_public_is_meant_to_be_and_has_a_docstring(outcome):
    assert outcome.flaws == []


@pytest.mark.parametrize(
    "new, is_compatible",
    [
        ("f(a, b=1, *, c=2, **more)", True),
        ("f(a, b=1, d=0, *, c=2, e=0, **more)", True),
        ("f(a=0, b=1, c=2, **more)", True),
        ("g(a, b=1, *, c=2, **more)", False),
        ("f(x, b=1, *, c=2, **more)", False),
        ("f(a, d=0, b=1, *, c=2, **more)", False),
        ("f(a, b=2, *, c=2, **more)", False),
        ("f(a, b, *, c=2, **more)", False),
        ("f(a, *, b=1, c=2, **more)", False),
        ("f(a, /, b=1, *, c=2, **more)", False),
        ("f(a, b=1, **more)", False),
        ("f(a, b=1, *, c=2, d, **more)", False),
        ("f(a, b=1, *, c=2)", False),
        ("f", False),
    ],
)
def test_the_check_tells_growth_from_breakage(new, is_compatible):
    old = "f(a, b=1, *, c=2, **more)"
    assert broken(read_facts([old]), read_facts([new])) == [old] * (not is_compatible)
    assert unrecorded(read_facts([old]), read_facts([new])) == [new] * (new != old)


RELEASED = '''"""A package."""
__all__ = ["LIMIT", "Old", "Thing"]
LIMIT = 1
class Thing(KeyError):
    """A thing."""
    def __init__(self):
        self.size = 0
    def grow(self, by=1):
        """It grows."""
Old = Thing
'''


@pytest.mark.parametrize(
    "old, new, complaint",
    [
        ("LIMIT = 1", "LIMIT = 2", "made.LIMIT = 1"),
        ('"Old", ', "", "made.Old.size"),
        ("KeyError", "OSError", "made.Thing inherits KeyError"),
        ("by=1", "by=2", "made.Thing.grow(self, by=1)"),
        ("size = 0", "size = self.spare = 0", "made.Thing.spare"),
        ("LIMIT = 1", "LIMIT = 1; import os", "made.os is exposed, but not in __all__"),
        ('"""It grows."""', "pass", "made.Thing.grow has no docstring"),
        ('"""A thing."""', "", "made.Thing has no docstring"),
    ],
)
def test_the_check_sees_a_change_in_a_package(old, new, complaint, tmp_path, monkeypatch):
    def listing_of(source, folder):
        folder.mkdir()
        (folder / "made.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        listing = Listing("made")
        listing.add_module("made")
        del sys.modules["made"]
        return read_facts(listing.lines), listing.flaws

    recorded, flaws = listing_of(RELEASED, tmp_path / "released")
    assert flaws == []
    current, flaws = listing_of(RELEASED.replace(old, new), tmp_path / "changed")
    assert complaint in broken(recorded, current) + unrecorded(recorded, current) + flaws
