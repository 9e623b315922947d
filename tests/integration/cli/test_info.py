"""`roundel info`."""

import re

import pytest
from harness import ROUNDEL, run, succeed

pytestmark = pytest.mark.no_tsan


def section(heading, **variables):
    output = succeed(ROUNDEL, "info", **variables)
    return output.partition(f"\n{heading}:\n")[2].partition("\n\n")[0].splitlines()


def options(**variables):
    return dict(line.strip().split("=", 1) for line in section("Options", **variables)[::2])


def test_it_starts_with_the_version():
    assert succeed(ROUNDEL, "info").startswith(succeed(ROUNDEL, "--version"))


def test_the_built_in_transports_are_available():
    states = dict(re.findall(r"\w+", line)[:2] for line in section("Transports"))
    assert states["shm"] == states["tcp"] == "available"


def test_one_instruction_set_is_in_use():
    assert sum("in use" in line for line in section("Instruction sets")) == 1


def test_whatever_is_unavailable_says_why():
    for line in section("Transports") + section("Instruction sets"):
        assert re.fullmatch(r"  \S+ +((in use|available)(: .+)?|unavailable: .+)", line)


def test_every_option_has_a_value_and_help():
    lines = section("Options")
    assert options()["ROUNDEL_TRANSPORT"] == "auto"
    assert all(re.fullmatch(r"  ROUNDEL_\w+=.+", line) for line in lines[::2])
    assert all(re.fullmatch(r" {6}\S.+", line) for line in lines[1::2])


def test_values_come_from_the_environment():
    assert options(ROUNDEL_TRANSPORT="tcp")["ROUNDEL_TRANSPORT"] == "tcp"


def test_a_bad_option_is_named():
    result = run(ROUNDEL, "info", ROUNDEL_TRANSPORT="pigeon")
    assert result.returncode == 1
    assert "ROUNDEL_TRANSPORT" in result.stderr
    assert "pigeon" in result.stderr


def test_it_joins_no_job():
    assert succeed(ROUNDEL, "info", RANK=1, WORLD_SIZE=4) == succeed(ROUNDEL, "info")
