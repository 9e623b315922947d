"""Settings as people type them, as variables and as flags."""

import ctypes
import os
import re

import pytest
from harness import BUILD, ROUNDEL, run, succeed

pytestmark = pytest.mark.unsanitized

OFF = ["0", "off", "No", "NONE", " false\r\n"]
ON = ["1", "on", "Yes", "TRUE"]
TEXTS = ["", "never", "debug", "warnign", "2min", "0.0", "-1", "64K", "7:9", "./off", "é" * 2100]
TAKE_NAMES = ["TIMELINE", "STORE", "MODULES", "JOIN_HOSTS", "IFACE"]


@pytest.fixture(scope="module")
def read():
    """Gives whether the library takes the text, and then the value or what it expects."""
    library = ctypes.CDLL(BUILD / "lib" / "libroundel.so")

    def read_option(name, text):
        out = ctypes.create_string_buffer(4096)
        status = library.roundel_read_option(f"ROUNDEL_{name}".encode(), text.encode(), out)
        return status == 0, out.value.decode()

    return read_option


def flags_with_values():
    """Each with its option, from the help."""
    section = succeed(ROUNDEL, "help", "run").partition("set the library's options")[2]
    entries = re.split(r"\n(?=  -)", section.partition("\n\n")[0])[1:]
    found = [re.search(r"(?s)(--[\w-]+)(?:, [\w-]+)? [A-Z]{2}.*ROUNDEL_(\w+)", x) for x in entries]
    return [each.groups() for each in found if each]


def outcome_of(*words, **variables):
    """The options, or what was expected. Modules take long to load, so it finds none."""
    result = run(ROUNDEL, *words, ROUNDEL_MODULES="/dev/null", **variables)
    if result.returncode == 0:
        return re.findall(r"  ROUNDEL_\w+=.*", result.stdout)
    return re.search(r'": (expected .*?)(;? [sS]ee .*)?\n', result.stderr)[1]


def test_a_flag_and_its_variable_take_the_same_texts_and_refuse_in_the_same_words():
    flags = flags_with_values()
    assert len(flags) >= 9
    for flag, name in flags:
        for text in [*OFF, *ON[:2], *TEXTS]:
            unit = "M" if flag.endswith("-mb") and re.fullmatch(r"[\d.]+", text) else ""
            by_variable = outcome_of("info", **{f"ROUNDEL_{name}": text + unit})
            assert by_variable and outcome_of("run", flag, text, "--check-build") == by_variable


@pytest.mark.parametrize(
    "name, texts, meaning",
    [
        *[(name, OFF, "") for name in [*TAKE_NAMES, "PORTS"]],
        *[(name, OFF, "0") for name in ["FUSION_THRESHOLD", "MIN_RANKS", "REPLACE_GLOO"]],
        *[(name, [*OFF, "0s", "Never"], "never") for name in ["STALL_TIMEOUT", "STALL_WARNING"]],
        ("REPLACE_GLOO", ON, "1"),
        ("LOG", [*OFF, "error", "FATAL"], "off"),
        ("LOG", ["warn"], "warning"),
        ("LOG", [*ON, "debug", "trace"], "info"),
        ("TIMELINE", ["./off"], "./off"),
    ],
)
def test_words_mean_what_people_mean_by_them(read, name, texts, meaning):
    assert {read(name, text) for text in texts} == {(True, meaning)}
    shown = succeed(ROUNDEL, "info", **{f"ROUNDEL_{name}": texts[-1]})
    assert re.search(f"  ROUNDEL_{name}=(.*)", shown)[1].strip('"') == meaning


def test_on_is_no_name_and_nothing_but_none_turns_the_secret_off(read):
    assert not any(read(name, text)[0] for name in TAKE_NAMES for text in ON)
    assert [text for text in OFF if read("SECRET", text)[0]] == ["NONE"]
    refusal = run(ROUNDEL, "info", ROUNDEL_TIMELINE=1).stderr
    assert f'ROUNDEL_TIMELINE="1": expected {read("TIMELINE", "1")[1]}\n' in refusal
    assert read("LOG", "warnign")[1].endswith("did you mean warning?")
    assert read("NOTHING", "1") == (False, "")


def test_a_job_with_everything_off_runs_and_leaves_no_file(tmp_path):
    variables = {f"ROUNDEL_{name}": "off" for name in [*TAKE_NAMES, "PORTS", "STALL_TIMEOUT"]}
    hello = BUILD / "bin" / "hello"
    succeed(ROUNDEL, "run", "-np", 3, hello, cwd=tmp_path, HOROVOD_TIMELINE="t.json", **variables)
    assert os.listdir(tmp_path) == []
