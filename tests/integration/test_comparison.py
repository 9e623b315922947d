"""The comparison with Open MPI runs. What it measures is not asserted."""

import re

import pytest
from harness import BUILD, SOURCE, succeed
from namespaces import privilege_flags


@pytest.mark.unsanitized
def test_it_gives_a_row_for_each_transport():
    output = succeed(SOURCE / "benchmarks/open-mpi", 4096, BUILD_DIR=BUILD)
    rows = [line.split() for line in output.splitlines() if line.split()[:1] == ["4096"]]
    assert len(rows) == 2
    assert all(float(row[-2]) > 0 for row in rows)


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_benchmark_over_limited_links_runs():
    privilege_flags()
    output = succeed(SOURCE / "benchmarks" / "network", 1, "4M", BUILD_DIR=BUILD)
    shares = [float(share) for share in re.findall(r"sent +([\d.]+)", output)]
    assert len(shares) == 2 and all(1 <= share < 1.2 for share in shares)
