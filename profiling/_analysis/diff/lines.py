"""Compares source lines, although the program was edited, renamed or checked out elsewhere."""

import os
from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from stardial.profiling._analysis.diff.entries import LineChange, SourcePlace
from stardial.profiling._analysis.diff.figures import Entries, Pair, added_up, growth
from stardial.profiling._analysis.report_types import ReportData

_Line = tuple[SourcePlace, Entries]


def _file_name(place: SourcePlace) -> str:
    return os.path.basename(place["file"] or "")


def _text(place: SourcePlace) -> Hashable:
    """Return a line's text, or its place if it has no text, as in an imported trace."""
    return place["text"] or (_file_name(place), place["line"], place["function"])


# The ways to recognise a line, from the surest to the least sure.
_IDENTITIES: tuple[Callable[[SourcePlace], Hashable], ...] = (
    lambda place: (place["file"], place["function"], _text(place)),
    lambda place: (_file_name(place), place["function"], _text(place)),
    lambda place: (_file_name(place), place["line"], _text(place)),
    _text,
    lambda place: (_file_name(place), place["function"], place["line"]),  # It was edited.
    lambda place: (place["function"], place["line"]),
)


def changes(whole: Pair, run_time: int) -> list[LineChange]:
    """Return the lines of both profiles, with the greatest change in time first."""
    # Against a profile that was not sampled, every line would seem to be new or gone.
    figures = [
        key
        for key, recorded in (("total_ns", "threads"), ("gpu_ns", "gpus"))
        if all(any(report and report[recorded] for report in reports) for reports in whole.sides)
    ]
    found = []
    for old, new in _matches(*map(_lines, whole.sides)) if figures else ():
        pair = Pair(
            old[1] if old else [None] * len(whole.before),
            new[1] if new else [None] * len(whole.after),
            whole.loops,
        )
        answers = [pair.has_changed(key, run_time) for key in figures]
        found.append(
            LineChange(
                **_place(pair.latest),
                was=old[0] if old else None,
                total_ns=pair.change("total_ns"),
                gpu_ns=pair.change("gpu_ns"),
                changed=None if None in answers else any(answers),
            )
        )
    return sorted(found, key=lambda c: -max(abs(growth(c["total_ns"])), abs(growth(c["gpu_ns"]))))


def _lines(reports: Any) -> list[_Line]:
    """Return a profile's lines, in their order in each file."""
    by_execution = [_by_place(report) for report in reports]
    first_entries = ChainMap(*by_execution)
    return [
        (_place(first_entries[key]), [entries.get(key) for entries in by_execution])
        for key in sorted(first_entries)
    ]


def _by_place(report: ReportData) -> dict[tuple[str, int], Mapping[str, Any]]:
    """Return the report's lines by file and number.

    A line with a lambda or a generator on it is in two functions, whose times are added up.
    """
    keyed = (((e["file"] or e["function"], e["line"] or 0), e) for e in report["lines"])
    return added_up(keyed, "total_ns", "gpu_ns")


def _place(entry: Mapping[str, Any]) -> SourcePlace:
    return SourcePlace(
        file=entry["file"], line=entry["line"], function=entry["function"], text=entry["text"]
    )


def _matches(
    before: list[_Line], after: list[_Line]
) -> Iterator[tuple[_Line | None, _Line | None]]:
    """Pair the lines that are alike. Several that are all alike are paired in their order."""
    for identity in _IDENTITIES:
        groups: dict[Hashable, tuple[list[_Line], list[_Line]]] = defaultdict(lambda: ([], []))
        for side, lines in enumerate((before, after)):
            for line in lines:
                groups[identity(line[0])][side].append(line)
        before, after = [], []
        for old, new in groups.values():
            if len(old) == len(new):
                yield from zip(old, new, strict=True)
            else:
                before += old
                after += new
    yield from ((None, line) for line in after)
    yield from ((line, None) for line in before)
