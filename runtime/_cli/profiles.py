"""The commands that read a profile: report, predict, export and merge."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rich.live import Live

from stardial import profiling
from stardial._cli.arguments import at_least, command, declare_no_source, refuse_overwriting
from stardial._cli.output import reader_has_left, show
from stardial.profiling._analysis import predict
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._analysis.report import executions
from stardial.profiling._api.selection import Selection
from stardial.profiling._base.text import count, duration, printable
from stardial.profiling._loading.merge import merge
from stardial.profiling._loading.reader import load_contents
from stardial.profiling._recording.executions import SILENCE_NS
from stardial.profiling._renderers import export, terminal
from stardial.profiling._renderers.sections import executions as execution_sections
from stardial.profiling._renderers.sections import overview
from stardial.profiling._renderers.sections import prediction as prediction_sections
from stardial.profiling._renderers.sections import report as sections

_WATCH_EVERY = 1.0  # seconds


def declare(commands: Any) -> None:
    def reading_command(
        function: Callable[..., Any], prints: bool = True
    ) -> argparse.ArgumentParser:
        parser = command(commands, function, prints=prints)
        parser.add_argument("profile", metavar="PROFILE")
        parser.add_argument("--run", type=int, metavar="N", help="only this run of the profile")
        parser.add_argument(
            "--execution",
            type=int,
            metavar="N",
            help="which execution of a repeated program (default: that with the median time)",
        )
        for flag, side in (("--since", "after"), ("--until", "before")):
            parser.add_argument(
                flag,
                type=at_least(0, float, "s"),
                metavar="SECONDS",
                help=f"only the time {side} this, counted from the start",
            )
        parser.add_argument("--region", metavar="NAME", help="only the time inside this region")
        return parser

    report = reading_command(_report)
    report.add_argument("--watch", action="store_true", help="follow a program until it finishes")

    prediction = reading_command(_predict)
    for flag in ("--ncpu", "--ncuda"):
        prediction.add_argument(
            flag, type=at_least(0, int), metavar="N", help="default: as recorded"
        )

    write = reading_command(_export, prints=False)
    write.add_argument("-o", "--output", metavar="OUT", type=Path, required=True)
    declare_no_source(write)

    join = command(commands, _merge)
    join.add_argument("profiles", metavar="PROFILE", type=Path, nargs="+")
    join.add_argument("-o", "--output", metavar="OUT", type=Path, required=True)


def _report(options: argparse.Namespace) -> None:
    """Say where the time went."""
    if options.watch:
        _watch(options)
    else:
        show(_report_of(options), sections.of_report, options)


def _watch(options: argparse.Namespace) -> None:
    on_screen = sys.stdout.isatty() and not options.json
    live = Live(transient=True, auto_refresh=False)
    with live if on_screen else contextlib.nullcontext():
        while True:
            began = time.monotonic()
            report = _report_of(options)
            recordings = report["runs"] + report["processes"]
            if recordings and not any(map(_is_running, recordings)):
                break
            if on_screen:
                live.update(terminal.render(sections.of_report(report)), refresh=True)
            else:
                show(report, sections.of_report, options)
                if reader_has_left():
                    return
            # Sleep three times as long as the report took, so as not to slow the program much.
            time.sleep(max(_WATCH_EVERY, 3 * (time.monotonic() - began)))
    show(report, sections.of_report, options)


def _is_running(run: Mapping[str, Any]) -> bool:
    """Return whether a run is still being written. A live run writes four times a second."""
    return not run["finished"] and abs(time.time_ns() - run["written_unix_ns"]) < SILENCE_NS


def _predict(options: argparse.Namespace) -> None:
    """Replay a profile on another set of workers."""
    profile = _load(options)
    part = _selected(profile, options).detail
    prediction = predict.predict(part.contents.runs, options.ncpu, options.ncuda, part)
    if (dropped := profile._contents.detail_from) is not None:
        before = duration(dropped - profile._contents.start)
        prediction["assumptions"].append(
            f"The tasks before {before} were dropped, and are left out."
        )
    _name_execution(profile)
    show(prediction, prediction_sections.sections, options)


def _export(options: argparse.Namespace) -> None:
    """Write a profile as .html, .json (Trace Event), .csv (tasks), .dot or .speedscope.json."""
    export.check_suffix(options.output)
    profile = _load(options)
    refuse_overwriting(options.output, options.profile)
    export.export(_selected(profile, options, not options.no_source), options.output)
    _name_execution(profile)


def _merge(options: argparse.Namespace) -> None:
    """Make one profile of those from several processes or hosts."""
    merge(options.profiles, options.output)
    runs = profiling.load(options.output)._runs
    print(f"{count(len(runs), 'run')} in {printable(str(options.output))}.", file=sys.stderr)
    if len(runs) > 1:
        clocks = [run.alignment.describe() for run in runs]
        print(overview.alignment(clocks), file=sys.stderr)


def _name_execution(profile: profiling.Profile) -> None:
    """Say on stderr which execution of a repeated program was used."""
    if len(entries := executions.describe(profile._contents)) > 1:
        print(*execution_sections.lines(entries), file=sys.stderr)


def _report_of(options: argparse.Namespace) -> Mapping[str, Any]:
    return _load(options).report(since=options.since, until=options.until, region=options.region)


def _selected(
    profile: profiling.Profile, options: argparse.Namespace, shows_source: bool = True
) -> ProfileAnalysis:
    selection = Selection(options.since, options.until, options.region)
    return ProfileAnalysis(selection.apply(profile._contents), shows_source)


def _load(options: argparse.Namespace) -> profiling.Profile:
    return profiling.Profile(load_contents(options.profile, options.run, options.execution))
