"""Run the code in the docs, and check that their links and paths lead somewhere."""

import re
import shlex

import attrs
import pytest
from support import ROOT, python

from stardial import profiling
from stardial.profiling._analysis.report_types import ReportData

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("stardial ")]


SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(blocks(page, "python"))
]


@pytest.mark.last  # On a GPU, some of them use the kernel probes.
@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet_runs_and_its_assertions_hold(code, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "snippet"})
    assert "ERROR" not in caplog.text


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for code in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code)
    for command in commands(page):
        done = python("-m", *command, cwd=tmp_path)
        assert done.returncode == 0, (command, done.stderr)


def prose(page):
    """Return the page without its code blocks, in which a comment would look like a heading."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]*\.md)\)", prose(ROOT / "README.md")))
    assert linked == {page.relative_to(ROOT).as_posix() for page in PAGES} - {"README.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_paths_that_a_page_names_exist(page):
    folders = "benchmarks|examples|profiling|runtime|tests|web|workers"
    paths = re.findall(rf"`((?:{folders})/[\w./-]*)", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def quoted_names(text):
    return set(re.findall(r"`(\w+)`", text))


def test_every_key_of_the_report_has_a_row():
    first_cells = re.findall(r"^\| ([^|]*)\|", prose(ROOT / "docs/reports.md"), re.MULTILINE)
    assert ReportData.__required_keys__ - quoted_names(" ".join(first_cells)) == set()


@pytest.mark.parametrize(
    ("record", "page"),
    [
        ("TaskRecord", "profile"),
        ("WorkerRecord", "profile"),
        ("TransferRecord", "profile"),
        ("TaskInfo", "accounts"),
        ("WorkerInfo", "accounts"),
        ("BusInfo", "accounts"),
        ("Launch", "kernels"),
        ("KernelStalls", "kernels"),
        ("Site", "kernels"),
        ("Stall", "kernels"),
    ],
)
def test_every_field_of_a_record_is_named(record, page):
    fields = {name for name in attrs.fields_dict(getattr(profiling, record)) if name[0] != "_"}
    assert fields - quoted_names(prose(ROOT / f"docs/{page}.md")) == set()
