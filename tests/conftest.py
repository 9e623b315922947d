"""The order of the files, and --sample, which keeps the slow builds' runs short."""

import collections

import pytest

# These take longest, and would keep one worker busy alone if they began last.
FIRST = ["test_python", "test_torch", "test_hangs", "test_docs", "test_released_python"]


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run at most two cases of each test")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.stem not in FIRST)
    if not config.getoption("sample"):
        return
    cases = collections.defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)

    # An odd place in the second half differs from the first case in its first and last parameter.
    kept = {
        each[place]
        for each in cases.values()
        for place in (0, min(len(each) // 2 | 1, len(each) - 1))
    }
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
