"""`--no-source` leaves the program's text out of an export, and changes nothing else."""

import html
import json
import re

import pytest
from pages import layout_in

from stardial._cli import main
from stardial.profiling._loading.reader import load_contents

# The rules need the source for each of these, to find the cause, its line, or that there is none.
PROGRAMS = [
    ("ordinary_recordings", "jax-host_sync_blocking_each_step"),
    ("recordings", "torch-gpu_allocation"),
    ("thread_recordings", "healthy_service_that_polls"),
    ("thread_recordings", "io_bound_threads_on_a_queue"),
    ("thread_recordings", "lock_contention_download_under_a_caches_lock"),
    ("thread_recordings", "memory_growth_cache_in_tasks"),
]


@pytest.fixture(params=PROGRAMS, ids=[name for _, name in PROGRAMS])
def profile(request):
    folder, name = request.param
    return request.getfixturevalue(folder) / f"{name}.stardial"


def written(output, *command):
    assert main([*map(str, command), "-o", str(output)]) == 0
    return output.read_text()


def source_in(text, profile):
    """Return the lines of the program that are in a text. Short lines can be there by chance."""
    (process,) = load_contents(profile).processes
    lines = {frame.text for stack in process.stacks for frame in stack if frame.text}
    lines |= {line.strip() for file in process.source_files.values() for line in file.split("\n")}
    return {
        line
        for line in lines
        if len(line) >= 20
        and any(form in text for form in (line, html.escape(line), json.dumps(line)[1:-1]))
    }


def test_the_findings_lose_only_their_quotations(profile, tmp_path):
    expected = layout_in(written(tmp_path / "whole.html", "export", profile))["findings"]
    for finding in expected:
        finding["message"] = re.sub(r": `.*?`\.", ".", finding["message"])
    shared = written(tmp_path / "shared.html", "export", profile, "--no-source")
    assert layout_in(shared)["findings"] == expected


def test_no_line_of_the_program_is_left(profile, tmp_path, capsys):
    assert source_in(written(tmp_path / "whole.html", "export", profile), profile)
    texts = [
        written(tmp_path / f"out.{suffix}", "export", profile, "--no-source")
        for suffix in ("html", "json", "csv", "dot", "speedscope.json")
    ]
    texts.append(written(tmp_path / "diff.html", "diff", profile, profile, "--no-source", "--json"))
    assert source_in("".join([*texts, *capsys.readouterr()]), profile) == set()
