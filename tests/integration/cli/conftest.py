import pytest


@pytest.fixture
def path(tmp_path):
    """Where a test of `roundel report` keeps its trace."""
    return tmp_path / "trace.json"
