import contextlib
import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("elastic_cases", "functions")


@pytest.fixture
def marks():
    """A folder that ranks on all hosts see, unlike TMPDIR."""
    with tempfile.TemporaryDirectory(dir=os.environ.get("TEST_SHARED_FOLDER")) as folder:
        yield Path(folder)


@pytest.fixture
def proxy(monkeypatch):
    from proxy import Proxy

    with contextlib.closing(Proxy(monkeypatch)) as made:
        yield made
