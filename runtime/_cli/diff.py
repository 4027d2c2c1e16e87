"""`stardial diff` compares two profiles, and can fail a build that got slower."""

import argparse
from pathlib import Path
from typing import Any

from stardial._cli.arguments import at_least, command, declare_no_source, refuse_overwriting
from stardial._cli.output import complain, show
from stardial.profiling._analysis.diff.compare import compare, load_reports
from stardial.profiling._analysis.diff.entries import Diff
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._base.errors import StardialError
from stardial.profiling._loading.reader import load_contents
from stardial.profiling._renderers import export
from stardial.profiling._renderers.sections import diff as diff_sections

_STATUSES = {"slower": 1, "failed": 1, "no_work": 1, "cannot_compare": 2}


def declare(commands: Any) -> None:
    diff = command(commands, _diff, prints=True)
    diff.add_argument("before", metavar="BEFORE")
    diff.add_argument("after", metavar="AFTER")
    diff.add_argument(
        "--fail-above",
        type=at_least(0, float, "%"),
        metavar="PERCENT",
        help="exit with status 1 if the time grew by more than this and by more than the noise, "
        "or if AFTER failed or did no work",
    )
    diff.add_argument(
        "--metric",
        choices=("makespan", "wall"),
        default="makespan",
        help="the time that --fail-above judges: that of a Runtime's tasks (the default), "
        "or that of the whole program",
    )
    diff.add_argument(
        "-o", "--output", metavar="PAGE", type=Path, help="also write the comparison as .html"
    )
    declare_no_source(diff)


def _diff(options: argparse.Namespace) -> int:
    """Say what changed between two profiles."""
    paths = options.before, options.after
    if options.output:
        if options.output.suffix.lower() != ".html":
            raise StardialError(f"{options.output}: the suffix must be .html")
        refuse_overwriting(options.output, *paths)
    before, after = map(load_reports, paths)
    difference = compare(before, after, options.metric, options.fail_above)
    if options.no_source:
        _remove_source(difference)
    if options.output:
        _write_page(difference, options)
    show(difference, diff_sections.sections, options)
    verdict = difference["verdict"]
    if verdict is None or verdict["outcome"] == "passed":
        return 0
    complain(verdict["message"])
    return _STATUSES[verdict["outcome"]]


def _remove_source(difference: Diff) -> None:
    """Remove the lines' text, which was needed until now to match the lines that had moved."""
    for line in difference["lines"]:
        line["text"] = None
        if line["was"]:
            line["was"]["text"] = None


def _write_page(difference: Diff, options: argparse.Namespace) -> None:
    """Write the page that compares the two profiles.

    For a repeated program, the timeline has the execution that `export` would choose.
    """
    before, after = (
        ProfileAnalysis(load_contents(path), shows_source=not options.no_source)
        for path in (options.before, options.after)
    )
    export.export_comparison(before, after, diff_sections.sections(difference), options.output)
