"""A job over a long link: see docs/guide/networks.md."""

import re

import pytest
from harness import BIN, SOURCE, run
from namespaces import privilege_flags, tool

# Small packets make a new connection's buffers and first window as small as on real networks.
RANKS = """for rank in 0 1; do
    host=10.0.0.$((rank + 1))
    ip -n $host link set eth0 mtu 1500 txqueuelen 10000
    tc -n $host qdisc replace dev eth0 root tbf rate 100mbit burst 64k latency 100ms
    RANK=$rank ip netns exec $host "$@" &
    ranks+=($!)
done
wait ${ranks[0]} && wait ${ranks[1]}"""


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("encrypt", [1, 0])
def test_the_probe_finds_the_links_rate_and_not_that_of_slow_start(encrypt):
    """The link sets the rate, which asks little of the processor. Slow start gives a fifth."""
    privilege_flags()
    tool("tc")
    link = [SOURCE / "benchmarks/distant", BIN / "long_link", 25, "inf"]
    result = run(
        *[*link, "bash", "-c", RANKS, "ranks", BIN / "scenario", "traffic", 2],
        WORLD_SIZE=2,
        MASTER_ADDR="10.0.0.1",
        MASTER_PORT=29500,
        ROUNDEL_SECRET="only for this test's own network",
        ROUNDEL_ENCRYPT=encrypt,
        ROUNDEL_LOG="info",
    )
    assert result.returncode == 0, result.stderr
    assert 50 <= int(re.search(r"carries (\d+) Mbit/s", result.stderr)[1]) <= 200
