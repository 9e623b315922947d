"""What README.md and docs/ show must work.

A fenced block marked `sh` or `python` is run, and one marked `c` is compiled. Mark a block `text`
to show output, or a command that cannot run on one machine.
"""

import os
import re
import shutil
import textwrap
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from harness import BIN, BUILD, ROUNDEL, SOURCE, run, succeed
from pythons import WITH_ALIAS, launch, plain_python, python_with

pytestmark = pytest.mark.unsanitized

PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")])
FENCED = re.compile(r"^( *)```(\w*).*\n((?:.*\n)*?)\1``` *$", re.MULTILINE)

# Commands that build or install, or that use what such commands leave behind.
SETS_UP = re.compile(
    r"scripts/|\.ci/run|\bbuild/|(?<![\w./-])(cmake|ctest|pkg-config|apt-get|pip)\s"
)
# The docs show `scripts/test --full`, which comes back to this file.
NESTED = "TEST_INSIDE_DOCS"
SET_UP_TIMEOUT = 3600

COMPILER = ["cc", "-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{SOURCE / 'include'}"]
FRAGMENT_HEADERS = ["roundel/transport.h", "stdbool.h", "stdio.h", "stdlib.h", "string.h"]
# What a fragment may use without declaring it.
FRAGMENT_CONTEXT = """
extern roundel_group *group;
extern roundel_request *request;
extern roundel_status status;
"""


class Block(NamedTuple):
    page: Path
    line: int
    code: str


def name_of(page):
    return str(page.relative_to(SOURCE))


def find_blocks(language):
    for page in PAGES:
        text = page.read_text()
        for match in FENCED.finditer(text):
            if match[2] == language:
                yield Block(page, text.count("\n", 0, match.start()) + 2, textwrap.dedent(match[3]))


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=[name_of(page) for page in pages])


def each_block(blocks):
    return pytest.mark.parametrize(
        "block", blocks, ids=[f"{name_of(block.page)}:{block.line}" for block in blocks]
    )


COMMANDS = [block for block in find_blocks("sh") if not SETS_UP.search(block.code)]
SET_UPS = [block for block in find_blocks("sh") if block not in COMMANDS]
PROGRAMS = [block for block in find_blocks("c") if re.search(r"\bmain\(", block.code)]
FRAGMENTS = [block for block in find_blocks("c") if block not in PROGRAMS]
CALLERS = [
    each for each in find_blocks("python") if re.search(r"(roundel|horovod)\.run\(", each.code)
]
RANKS = [block for block in find_blocks("python") if block not in CALLERS]

# A framework takes longer to import than these programs take to run, so they share a job.
IN_TURN = """import runpy, sys, roundel
for program in sys.argv[1:]:
    print("==", program, flush=True)
    runpy.run_path(program, run_name="__main__")
    roundel.shutdown()
"""


def run_shell(block, folder, **keywords):
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    succeed("bash", "-euxo", "pipefail", "-c", block.code, cwd=folder, PATH=path, **keywords)


def with_location(block):
    """The code, such that the compiler's messages point into the page."""
    return f'#line {block.line} "{name_of(block.page)}"\n{block.code}'


def prose_of(page):
    return FENCED.sub("", page.read_text())


def links_of(page):
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    return re.findall(r"\]\(([^)\s]+)", prose) + re.findall(r"(?m)^\[[^]]+\]: +(\S+)", prose)


def anchors_of(page):
    """The anchors that GitHub gives to the headings."""
    headings = re.findall(r"(?m)^#+ +(.*?) *$", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return True
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    if not (target.exists() and target.is_relative_to(SOURCE)):
        return False
    return not parts.fragment or target.suffix != ".md" or parts.fragment in anchors_of(target)


def test_the_readme_shows_commands():
    assert SOURCE / "README.md" in {block.page for block in COMMANDS + SET_UPS}


def test_the_index_lists_every_page():
    docs = SOURCE / "docs"
    rows = re.findall(r"(?m)^\| \[[^]]+\]\(([^)]+)\)", (docs / "index.md").read_text())
    assert sorted(docs / row for row in rows) == sorted(docs.glob("*/**/*.md"))


@each_block(COMMANDS)
def test_a_command_succeeds(block):
    run_shell(block, SOURCE)


@pytest.mark.full
@pytest.mark.skipif(NESTED in os.environ, reason="a command in the docs started this run")
@each_page(sorted({block.page for block in SET_UPS}))
def test_the_set_up_commands_of_a_page_succeed_in_order_in_a_fresh_tree(page, tmp_path):
    tree, home = tmp_path / "roundel", tmp_path / "home"
    shutil.copytree(SOURCE, tree, symlinks=True, ignore=shutil.ignore_patterns("build"))
    home.mkdir()

    for block in (block for block in SET_UPS if block.page == page):
        variables = {NESTED: 1, "HOME": home}
        # Keeps an installation in the default prefix out of the real /usr/local.
        if "--install" in block.code and not re.search("--prefix|INSTALL_PREFIX", block.code):
            variables["DESTDIR"] = tmp_path / "root"
        run_shell(block, tree, timeout=SET_UP_TIMEOUT, **variables)


@each_block(PROGRAMS)
def test_a_program_compiles_and_runs_on_three_ranks(block, tmp_path):
    source, program, libraries = tmp_path / "program.c", tmp_path / "program", BUILD / "lib"
    source.write_text(with_location(block))
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lroundel", "-lm", "-pthread"]
    succeed(*COMPILER, source, "-o", program, *link)
    succeed(ROUNDEL, "run", "-np", 3, program, cwd=tmp_path)


def environment_of(block):
    if "import jax" in block.code:
        return "jax-newest"
    return "torch-newest" if "import torch" in block.code else "newest"


def check_output(block, output):
    if block.page.name in ("README.md", "jax.md"):
        losses = re.findall(r"loss: (\S+)", output)
        assert losses and float(losses[-1]) < 0.01


@pytest.mark.parametrize("environment", ["newest", "torch-newest", "jax-newest"])
def test_the_python_programs_run_in_turn_on_three_ranks(environment, tmp_path):
    blocks = [block for block in RANKS if environment_of(block) == environment]
    programs = [f"{block.page.stem}_{block.line}.py" for block in blocks]
    for block, program in zip(blocks, programs):
        (tmp_path / program).write_text(block.code)
    output = launch(3, python_with(environment), "-c", IN_TURN, *programs, cwd=tmp_path)
    outputs = re.split(r"(?m)^== .*", output)[1:]
    assert len(outputs) == len(blocks) > 0
    for block, each in zip(blocks, outputs):
        check_output(block, each)


@pytest.mark.full
@each_block(RANKS)
def test_a_python_program_runs_alone_on_three_ranks(block, tmp_path):
    (tmp_path / "program.py").write_text(block.code)
    check_output(block, launch(3, python_with(environment_of(block)), "program.py", cwd=tmp_path))


@each_block(CALLERS)
def test_a_python_program_starts_its_own_ranks(block, tmp_path):
    succeed(*plain_python(), "-c", block.code, cwd=tmp_path, **WITH_ALIAS)


@each_block(FRAGMENTS)
def test_a_fragment_compiles_as_statements_or_as_declarations(block, tmp_path):
    preamble = "".join(f"#include <{header}>\n" for header in FRAGMENT_HEADERS) + FRAGMENT_CONTEXT
    code = with_location(block)
    source = tmp_path / "fragment.c"
    errors = []

    for text in f"int fragment(void) {{\n{code}\nreturn 0; }}", code:
        source.write_text(preamble + text)
        result = run(*COMPILER, "-fsyntax-only", "-Wno-unused", "-Wno-unused-parameter", source)
        if result.returncode == 0:
            return
        errors.append(result.stderr)
    pytest.fail("Inside a function:\n{}\nAt file scope:\n{}".format(*errors), pytrace=False)


@each_page(PAGES)
def test_relative_links_resolve(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []
