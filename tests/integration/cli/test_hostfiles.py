"""Lists of hosts, as people write them."""

import re

import pytest
from harness import ROUNDEL, run
from namespaces import network


@pytest.fixture(scope="module")
def place():
    """Runs the launcher where no name resolves, up to the point at which it calls the hosts."""
    with network(1) as [host]:
        start = [*host.entry, ROUNDEL, "run", "--verbose", "--remote-shell", "false"]
        yield lambda *flags: run(*start, *flags, "true")


def placement(result):
    found = re.findall(r"roundel: (\S+) gets ranks (\d+) to (\d+)", result.stderr)
    return [(name, int(last) - int(first) + 1) for name, first, last in found]


def read(place, folder, content):
    (folder / "hosts").write_bytes(content.encode() if isinstance(content, str) else content)
    return place("--hostfile", folder / "hosts")


@pytest.mark.parametrize(
    "content",
    [
        "a slots=2\nb slots=1\n",
        "a:2\nb",
        "a\na\nb\n",
        "a\nb\nA\n",
        "# the big one\n\n\ta\tslots=2   # two GPUs\r\n  \r\nb\r\n",
        "\ufeffa:2\rb:1\r",
        "a SLOTS = 2 max_slots=8\nb : 1\n",
        "a 2\nb cpu=1\nc slots=0\n",
        "a:2 slots=2\nb,\n",
        "a:2, b:1\n",
        "a\u00a0slots=2\n\ufeffb\u200b\n",
        "a:2 # größer\r\nb\r\n".encode("utf-8-sig"),
    ],
)
def test_ordinary_variations_mean_the_same(place, tmp_path, content):
    assert placement(read(place, tmp_path, content)) == [("a", 2), ("b", 1)]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"])
def test_another_encoding_is_refused_with_how_to_save_the_file(place, tmp_path, encoding):
    result = read(place, tmp_path, "a:2 # größer\r\nb\r\n".encode(encoding))
    assert (result.returncode, placement(result)) == (2, [])
    assert "it is not UTF-8 text; save it as UTF-8" in result.stderr


def test_a_discovery_script_must_print_utf8(place):
    result = place("--min-np", 1, "--host-discovery-script", r"printf 'a\000:\0002\000'")
    assert result.returncode == 1 and "its output is not UTF-8 text" in result.stderr


@pytest.mark.parametrize(
    "line, host",
    [
        ("[fd00::2]:4", ("fd00::2", 4)),
        ("[fd00::2:4]", ("fd00::2:4", 1)),
        ("fd00::2", ("fd00::2", 1)),
        ("fd00:: 4", ("fd00::", 4)),
        ("fd00::2:4 slots=3", ("fd00::2:4", 3)),
        ("fd00:0:0:0:0:0:0:2:4", ("fd00:0:0:0:0:0:0:2", 4)),
        ("me@[fe80::2%eth0]:2", ("me@fe80::2%eth0", 2)),
        ("me@gpu-1.example.:2", ("me@gpu-1.example.", 2)),
        ("10.0.0.9:8", ("10.0.0.9", 8)),
    ],
)
def test_addresses_and_users(place, tmp_path, line, host):
    assert placement(read(place, tmp_path, line)) == [host]
    assert placement(place("-H", line)) == [host]


@pytest.mark.parametrize(
    "line, cause",
    [
        ("fd00::2:4", "write [fd00::2:4] or [fd00::2]:4"),
        ("b:2222 slots=4", "both 2222 and 4 as the slots; a port for ssh goes after -p"),
        ("10.0.0.2 node1", '"node1" could be another host or a remark'),
        ("b,4", '"4" is not a host\'s name'),
        ("b slots=many", '"many" is not a number of slots'),
        ("b:", '"" is not a number of slots'),
        ("b:-1", '"-1" is not a number of slots'),
        ("b:99999999999999999999", "is not a number of slots from 0 to 65536"),
        ("b gpus=4", '"gpus" is unknown; expected slots=N'),
        ("node[1-4]", "a range of hosts is not expanded"),
        ("[workers]", "only an IPv6 address goes in brackets"),
        ("[10.0.0.2]:2222", "a port for ssh goes after -p"),
        ("b c", "put a comma before a host"),
        ("[fd00::2", "expected [ADDRESS]"),
        ("-oProxyCommand", "is not a host's name"),
        ("b;reboot", "is not a host's name"),
        ("b\x1b2J", r'"b\x1b2J" is not'),
        ("b" * 400, "is not a host's name"),
    ],
)
def test_a_doubtful_line_gets_its_number_and_the_cause(place, tmp_path, line, cause):
    result = read(place, tmp_path, f"# hosts\r\n\r\na:2\r\n{line}\r\n")
    assert result.returncode == 2
    assert ": line 4: " in result.stderr and cause in result.stderr


@pytest.mark.parametrize(
    "path, cause",
    [
        ("/dev/null", "it names no host"),
        ("/dev/zero", "it is larger than 16 MiB"),
        ("/bin/sh", "it is not UTF-8 text"),
        ("/", "Is a directory"),
        ("/nowhere", "No such file"),
    ],
)
def test_a_file_that_is_no_list_is_refused(place, path, cause):
    assert cause in place("--hostfile", path).stderr


def test_slots_are_filled_in_order(place):
    assert placement(place("-np", 5, "-H", "a:3", "-H", "b:4,c:1")) == [("a", 3), ("b", 2)]
    assert "needs 9 slots, but its hosts have 8" in place("-np", 9, "-H", "a:3,b:4,c").stderr
    assert "limit of 65536 ranks" in place("-H", "a:65536,b").stderr


def test_this_host_is_one_under_all_its_names_and_needs_no_ssh(place):
    result = place("-H", "NODE0,localhost,127.0.0.1,10.0.0.1,[::1]")
    assert (result.returncode, placement(result)) == (0, [("NODE0", 5)])


def test_the_most_hosts_that_a_job_can_have_are_read(place, tmp_path):
    (tmp_path / "hosts").write_text("".join(f"10.1.{i >> 8}.{i & 255}\n" for i in range(65536)))
    assert placement(place("-np", 1, "--hostfile", tmp_path / "hosts")) == [("10.1.0.0", 1)]
