"""The comparison with Open MPI runs. What it measures is not asserted."""

import pytest
from harness import BUILD, SOURCE, succeed


@pytest.mark.unsanitized
def test_it_gives_a_row_for_each_transport():
    output = succeed(SOURCE / "benchmarks/open-mpi", 4096, BUILD_DIR=BUILD)
    rows = [line.split() for line in output.splitlines() if line.split()[:1] == ["4096"]]
    assert len(rows) == 2
    assert all(float(row[-2]) > 0 for row in rows)
