"""The roundel program's help, version and usage errors."""

import re

import pytest
from harness import ROUNDEL, SOURCE, run, succeed


def test_the_version_is_the_headers():
    header = (SOURCE / "include" / "roundel" / "roundel.h").read_text()
    version = ".".join(re.findall(r"#define ROUNDEL_VERSION_[A-Z]+ (\d+)", header))
    assert succeed(ROUNDEL, "--version") == f"roundel {version}\n"


def test_help_lists_every_command():
    listed = re.findall(r"^  ([a-z]+) ", succeed(ROUNDEL, "--help"), re.MULTILINE)
    assert listed == ["run", "bench", "status", "report", "info"]


@pytest.mark.parametrize("flag", ["-h", "--help"])
@pytest.mark.parametrize("command", ["run", "bench", "status", "report", "info"])
def test_each_command_has_its_own_help(command, flag):
    assert succeed(ROUNDEL, command, flag).startswith(f"Usage: roundel {command}")


@pytest.mark.parametrize(
    ("command", "pages"), [("run", ["launcher.md", "elastic.md"]), ("bench", ["benchmark.md"])]
)
def test_the_manual_has_every_flag(command, pages):
    flags = succeed(ROUNDEL, command, "--help").partition("Flags:")[2]
    manual = "".join((SOURCE / "docs" / page).read_text() for page in pages)
    for flag in re.findall(r"(?<= )--?[A-Za-z][\w-]*", flags):
        assert flag in ("-h", "--help") or re.search(f"`{flag}[` ]", manual), flag


@pytest.mark.parametrize("spelling", ["-np 3", "-np3", "-np=3", "--num-proc 3", "--num-proc=3"])
def test_a_value_may_follow_its_flag_or_touch_it(spelling):
    assert len(succeed(ROUNDEL, "run", *spelling.split(), "echo").splitlines()) == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no command: expected one of run, bench, status, report, info"),
        ("walk", 'unknown command "walk"'),
        ("--fast", 'unknown flag "--fast"'),
        ("--version=2", "--version takes no value"),
        ("report", "no trace"),
        ("report one two", 'unexpected argument "two"'),
        ("info more", 'unexpected argument "more"'),
        ("info -x", 'unknown flag "-x"'),
        ("run true", "-np must say how many ranks"),
        ("run -np", "-np needs a value"),
        ("run -np 3", "no command to run"),
        ("run -np 3 --", "no command to run"),
        ("run -np 0 true", '-np "0": expected a whole number from 1 to 65536'),
        ("run -np 3x true", '-np "3x"'),
        ("run -np 99999999999999999999 true", '-np "99999999999999999999"'),
        ("run -np 3 --grace -1 true", '--grace "-1"'),
        ("run -n 3 true", "did you mean -np?"),
        ("run -np 3 --gracious true", 'unknown flag "--gracious"'),
        ("bench", "expected --model, or one of allreduce, broadcast"),
        ("bench gossip", 'collective "gossip": expected one of allreduce, broadcast'),
        ("bench allreduce broadcast", 'unexpected argument "broadcast"'),
        ("bench allreduce -b lots", '-b "lots": expected a size'),
        ("bench allreduce -b 2K -e 1K", "-b 2048 is more than -e 1024"),
        ("bench allreduce -i 0", '-i "0": expected a size above zero'),
        ("bench allreduce -f 0", '-f "0"'),
        ("bench allreduce --iters 0", '--iters "0"'),
        ("bench allreduce -w -1", '-w "-1"'),
        ("bench allreduce -m 0", '-m "0"'),
        ("bench allreduce -np 3 -d complex", '-d "complex": expected one of all, int8,'),
        ("bench allreduce -o xor", '-o "xor": expected one of all, sum,'),
        ("bench allreduce -J", "-J needs a value"),
        ("bench broadcast -r -1", '-r "-1": expected a rank'),
        ("bench broadcast -r 1", "-r 1: the last rank of this job is 0"),
        ("bench broadcast -np 3 -r 3", "-r 3: the last rank of this job is 2"),
        ("bench --model vgg", '--model "vgg": expected one of resnet50, bert,'),
        ("bench --model small -b 8", "-b does not go with --model"),
        ("bench broadcast --model small", "broadcast does not go with --model"),
    ],
)
def test_a_usage_error_is_one_line_that_names_its_cause(words, cause):
    result = run(ROUNDEL, *words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert re.fullmatch(r'roundel: .*; see "roundel (\w+ )?--help"\n', result.stderr)


def test_control_characters_in_a_bad_argument_are_escaped():
    assert '"a\\x0a\\x1b[2J%n"' in run(ROUNDEL, "a\n\x1b[2J%n").stderr


def test_output_that_cannot_be_written_is_a_failure():
    result = run("sh", "-c", '"$0" --help >/dev/full', ROUNDEL)
    assert result.returncode == 1
    assert result.stderr == "roundel: cannot write to standard output: No space left on device\n"
