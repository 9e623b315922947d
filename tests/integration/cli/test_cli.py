"""The roundel program's version and usage errors."""

import re

import pytest
from elastic import TRAINER
from harness import ROUNDEL, SOURCE, run, succeed

pytestmark = pytest.mark.no_tsan


def test_the_version_is_the_headers():
    header = (SOURCE / "include" / "roundel" / "roundel.h").read_text()
    version = ".".join(re.findall(r"#define ROUNDEL_VERSION_[A-Z]+ (\d+)", header))
    assert succeed(ROUNDEL, "--version") == f"roundel {version}\n"


@pytest.mark.parametrize("spelling", ["-np 3", "-np3", "-np=3", "--num-proc 3", "--num-proc=3"])
def test_a_value_may_follow_its_flag_or_touch_it(spelling):
    assert len(succeed(ROUNDEL, "run", *spelling.split(), "echo").splitlines()) == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no command: expected one of run, server, bench, status, report, info"),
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
        ("bench allreduce --rows 3", "--rows does not go with allreduce"),
        ("help walk", 'unknown command "walk"'),
        ("help run bench", 'unexpected argument "bench"'),
        ("agnet", 'unknown command "agnet"'),
    ],
)
def test_a_usage_error_is_one_line_that_names_its_cause(words, cause):
    result = run(ROUNDEL, *words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert re.fullmatch(r'roundel: [^?]*; see "roundel (\w+ )?--help"\n', result.stderr)


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("rnu", "run"),
        ("benchmark", "bench"),
        ("help stat", "status"),
        ("--verison", "--version"),
        ("run -n 3 true", "-np"),
        ("run --np=3 true", "-np"),
        ("run -hosts a true", "--hosts"),
        ("run --max_np 3 true", "--max-np"),
        ("run --timeline t.json true", "--timeline-filename"),
        ("run --log-level warnin true", "warning"),
        ("bench alreduce", "allreduce"),
        ("bench reduce-scatter", "reduce_scatter"),
        ("bench --model resnet", "resnet50"),
        ("bench allreduce -j -", "-J"),
        ("bench allreduce --warmup-iters 1", "--warmup_iters"),
        ("bench allreduce -d flaot32", "float32"),
        ("bench allreduce -d uint33", "uint32"),
        ("bench allreduce -o summ", "sum"),
        ("bench allreduce --device CUDA0", "cuda"),
        ("bench allreduce --wire bfloat", "bfloat16"),
        ("status --jsno", "--json"),
        ("report --htm page", "--html"),
    ],
)
def test_a_slip_gets_a_guess(words, meant):
    result = run(ROUNDEL, *words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert f'; did you mean {meant}? See "roundel ' in result.stderr


@pytest.mark.parametrize(
    ("flags", "command"),
    [("-np 3", [ROUNDEL, "bench", "barrier"]), ("-np 3 --min-np 3", [TRAINER, 3])],
    ids=["fixed", "elastic"],
)
def test_a_job_warns_once_of_a_misspelt_option(flags, command):
    result = run(ROUNDEL, "run", *flags.split(), *command, ROUNDEL_TIMEUOT=5)
    assert result.returncode == 0
    assert result.stderr.count("did you mean ROUNDEL_TIMEOUT?") == 1


def test_control_characters_in_a_bad_argument_are_escaped():
    assert '"a\\x0a\\x1b[2J%n"' in run(ROUNDEL, "a\n\x1b[2J%n").stderr


def test_output_that_cannot_be_written_is_a_failure():
    result = run("sh", "-c", '"$0" --help >/dev/full', ROUNDEL)
    assert result.returncode == 1
    assert result.stderr == "roundel: cannot write to standard output: No space left on device\n"
