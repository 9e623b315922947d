"""The order of the tests, --sample, and what a skip means under TEST_STRICT."""

import collections
import os
import zlib

import pytest

IS_STRICT = bool(os.environ.get("TEST_STRICT"))
SANITIZERS = ["asan", "tsan"]


def pytest_addoption(parser):
    parser.addoption("--sample", choices=SANITIZERS, help="run only that sanitizer's cases")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    # A long test would keep one worker busy alone if it began last.
    items.sort(key=lambda item: item.get_closest_marker("long") is None)
    if sanitizer := config.getoption("sample"):
        kept = sample(items, sanitizer)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def sample(items, sanitizer):
    """Two cases of each test. If both sanitizers run the test, each gets one of them."""
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.path.name, item.originalname].append(item)

    side = SANITIZERS.index(sanitizer)
    kept = set()
    for (_file, name), cases in tests.items():
        # An odd place in the second half differs from case 0 in its first and last parameter.
        pair = cases[0], cases[min(len(cases) // 2 | 1, len(cases) - 1)]
        if cases[0].get_closest_marker(f"no_{SANITIZERS[1 - side]}"):
            kept.update(pair)
        else:
            # The name decides, so that neither sanitizer always gets the same transport.
            kept.add(pair[(zlib.crc32(name.encode()) + side) % 2])
    return kept


def fail_if_skipped(report):
    if IS_STRICT and report.skipped:
        _path, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"TEST_STRICT allows no skip. {reason}"


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    # Software can be installed, but hardware cannot.
    if not (item.get_closest_marker("gpu") or item.get_closest_marker("hardware")):
        fail_if_skipped(report)
