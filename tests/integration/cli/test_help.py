"""The roundel program's help and its manual page."""

import os
import re
import shutil
import sys

import pytest
from elastic import launched
from harness import BIN, ROUNDEL, SOURCE, run, succeed
from helps import commands, examples_of, flags_of, help_of
from namespaces import network

pytestmark = pytest.mark.no_tsan

COMMANDS = ["run", "server", "bench", "status", "report", "info", "help"]
PAGE = SOURCE / "cli" / "roundel.1"
PATH = f"{BIN}{os.pathsep}{os.environ['PATH']}"

each_help = pytest.mark.parametrize("command", ["", *COMMANDS])


def test_it_lists_every_command_but_the_internal_one():
    assert commands() == COMMANDS
    assert "Internal" in help_of("agent")


@each_help
def test_each_way_to_ask_gives_the_same_help_in_short_lines(command):
    words = command.split()
    assert help_of(command).startswith(f"Usage: roundel {command}")
    assert succeed(ROUNDEL, *words, "-h") == succeed(ROUNDEL, "help", *words) == help_of(command)
    assert max(map(len, help_of(command).splitlines())) <= 80


def test_help_after_the_ranks_command_is_that_commands():
    assert succeed(ROUNDEL, "run", "-np", 1, "sh", "-c", 'echo "$0"', "--help") == "[0] --help\n"


def run_examples(command, folder, entry=()):
    assert examples_of(command)
    script = "\n".join(examples_of(command))
    return succeed(*entry, "sh", "-ec", script, cwd=folder, PATH=PATH)


@pytest.mark.parametrize(
    ("command", "signs"),
    [
        ("", ["ROUNDEL_TRANSPORT=auto", "allreduce: ranks 2"]),
        ("run", ["[2] rank 2 of 3", "[3] trained", "[4] trained"]),
        ("bench", ["1048576", '"model": "small"']),
        ("report", ["ranks"]),
        ("info", [f"ROUNDEL_FUSION_THRESHOLD={64 << 20}"]),
        ("help", ["Usage: roundel run"]),
    ],
)
def test_the_examples_work(command, signs, tmp_path):
    (tmp_path / "train.py").write_text("print('trained')\n")
    (tmp_path / "hosts.txt").write_text("localhost:4\n")
    (tmp_path / "hosts").write_text("#!/bin/sh\necho localhost:5\n")
    (tmp_path / "hosts").chmod(0o755)
    output = run_examples(command, tmp_path)
    assert [sign for sign in signs if sign not in output] == []


def test_the_examples_of_status_work(tmp_path):
    """In a network of its own, it sees no other test's job."""
    with network(1) as (host,), launched("-np", 2, "--min-np", 2, entry=host.entry) as watch:
        first = watch.group(2).processes[0]
        assert f"Job {first}, of 2" in run_examples("status", tmp_path, host.entry)
    assert f'"pid": {first}' in (tmp_path / "status.json").read_text()


@pytest.mark.parametrize(
    ("command", "pages"), [("run", ["reference/launcher.md", "guide/elastic.md"]), ("bench", ["reference/benchmark.md"])]
)
def test_the_docs_have_every_flag(command, pages):
    docs = "".join((SOURCE / "docs" / page).read_text() for page in pages)
    flags = flags_of(command, with_idle=False)
    assert [flag for flag in flags if not re.search(f"`{flag}[` ]", docs)] == ["-h", "--help"]


def test_the_manual_page_is_up_to_date(tmp_path):
    fresh = shutil.copy(PAGE, tmp_path / "roundel.1")
    succeed(sys.executable, SOURCE / "cli" / "manual.py", ROUNDEL, fresh)
    assert PAGE.read_text() == fresh.read_text(), f"run: cli/manual.py {ROUNDEL} {PAGE}"


def test_the_manual_page_has_every_flag_example_and_option():
    page = re.sub(r"\\f[BIR]", "", PAGE.read_text())
    page = page.replace(r"\-", "-").replace(r"\(aq", "'").replace(r"\(dq", '"')
    words, lines = set(re.findall(r"[\w-]+", page)), set(page.splitlines())
    assert set(re.findall(r"ROUNDEL_\w+", succeed(ROUNDEL, "info"))) <= words
    for command in ["", *COMMANDS]:
        assert set(flags_of(command)) <= words and set(examples_of(command)) <= lines


def test_the_manual_page_is_well_formed():
    mandoc = shutil.which("mandoc") or pytest.skip("checking the manual page needs mandoc")
    result = run(mandoc, "-T", "lint", "-W", "warning", PAGE)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
