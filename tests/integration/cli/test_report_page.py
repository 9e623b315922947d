"""`roundel report`: how names and bars are shown."""

import json
import re
import shutil

import pytest
from harness import succeed
from namespaces import network
from reports import Page
from traces import even, job, report_of, slow_rank_1

pytestmark = pytest.mark.no_tsan

ODD_NAME = '</th><img src=x>&"\x1b[2J\x9b\u202e\n}{\u4e16'
ODD_NAME_SHOWN = '</th><img src=x>&\\"\\x1b[2J\\u009b\\u202e\\x0a}{\u4e16'


def odd_job():
    table = {"rows": 5000, "zero_rows_percent": 98}
    return job(slow_rank_1, steps=300, transfer=90, name=ODD_NAME, host=ODD_NAME, table=table)


def assert_only_text(page):
    assert {ODD_NAME_SHOWN, f"rank 1 ({ODD_NAME_SHOWN})"} <= set(page.texts)
    assert not {"img", "script", "link"} & set(page.tags) and not {"src", "href"} & page.attributes


def test_names_stay_text_in_the_terminal_and_on_the_page(path):
    report = report_of(path, odd_job(), "--html", path.with_suffix(".html"))
    assert report.output.replace("\n", "").isprintable() and ODD_NAME_SHOWN in report.prose
    page = Page(path.with_suffix(".html").read_text())
    assert_only_text(page)
    assert page.tags.count("g") == 300 / 4


def test_a_long_name_keeps_both_ends_and_whole_characters(path):
    report = report_of(path, job(even, name="<" + "\u4e16" * 1000 + ">"))
    assert re.search('"<\u4e16+\\.\\.\\.\u4e16+>"', report.prose)


MEASURE = """<iframe src="page.html" width=1000 onload="
    const bars = this.contentDocument.querySelectorAll('#ranks rect');
    document.body.textContent = JSON.stringify([...bars].map(bar =>
        [bar.getBoundingClientRect().width, getComputedStyle(bar).fill]))"></iframe>"""


@pytest.mark.full
@pytest.mark.unsanitized
def test_chromium_draws_the_bars_to_scale(path, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("this needs the program chromium")

    def load(name):
        # It gets a network of its own, in which nothing can be reached.
        flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
        with network(1) as (host,):
            address = (tmp_path / name).as_uri()
            return Page(succeed(*host.entry, chromium, *flags, address, HOME=tmp_path))

    report_of(path, odd_job(), "--html", tmp_path / "page.html")
    assert_only_text(load("page.html"))
    (tmp_path / "measure.html").write_text(MEASURE)
    widths, colours = zip(*json.loads("".join(load("measure.html").texts)))
    whole = sum(widths[:5])
    assert whole > 300 and len(set(colours)) == 5
    expected = [10, 20, 60, 90, 0, 10, 80, 0, 90, 0, 10, 20, 60, 90, 0]
    assert [180 * each / whole for each in widths] == pytest.approx(expected, abs=0.5)
