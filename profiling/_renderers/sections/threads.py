"""Lays out where the sampled threads spent their time: by line, and by state."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from stardial.profiling._analysis.report_types import ReportData
from stardial.profiling._analysis.thread_report_types import SourceLineEntry, ThreadEntry
from stardial.profiling._base.text import count, duration, share
from stardial.profiling._format.threads import STATES
from stardial.profiling._renderers.sections.labels import line_label
from stardial.profiling._renderers.sections.layout import Section, with_source

_MAX_LINES = 10
_MAX_COMPUTING_LINES = 3
_COMPUTING = "running", "runnable", "garbage_collection"
_MAX_GROUPS = 10
_MIN_SHARE_OF_TOP_LINE = 0.01
_MIN_SHARE_OF_STATE = 0.1  # in a line's summary
_NUMBER = re.compile(r"\d+")
_WORDS = dict(
    zip(
        STATES,
        ("running", "no core", "GIL", "lock", "I/O", "GPU wait", "sleep", "GC", "unknown"),
        strict=True,
    )
)


def of_report(report: ReportData) -> list[Section]:
    return [*_lines(report["lines"], len(report["threads"])), *_threads(report["threads"])]


def _lines(lines: Sequence[SourceLineEntry], thread_count: int) -> list[Section]:
    if not lines or lines[0]["total_ns"] is None:  # The kernels' table already names their lines.
        return []
    shown = _top_lines(lines)
    has_gpu = any(line["gpu_ns"] for line in shown)
    rows = [
        (
            line_label(line["file"], line["line"], line["function"]),
            duration(line["total_ns"]),
            *([duration(line["gpu_ns"] or None)] if has_gpu else []),
            _summary(line["states"] or {}),
        )
        for line in shown
    ]
    header = "line", "time", *(["on the GPU"] if has_gpu else []), "spent"
    notes = ["A line's time is summed over all threads."] if thread_count > 1 else []
    section = Section("Top lines", notes, header, rows, prose=(0, len(header) - 1), names=(0,))
    return [with_source(section, [line["text"] for line in shown])]


def _top_lines(lines: Sequence[SourceLineEntry]) -> list[SourceLineEntry]:
    """Return the costliest lines, and also those that computed most, which waits would hide."""
    costs = [max(line["total_ns"] or 0, line["gpu_ns"] or 0) for line in lines]
    computing = [sum((line["states"] or {}).get(s, 0) for s in _COMPUTING) for line in lines]
    chosen = _largest(costs, _MAX_LINES) | _largest(computing, _MAX_COMPUTING_LINES)
    return [lines[number] for number in sorted(chosen)]


def _largest(times: list[int], most: int) -> set[int]:
    found = Counter(dict(enumerate(times))).most_common(most)
    return {n for n, time in found if time and time >= _MIN_SHARE_OF_TOP_LINE * found[0][1]}


def _summary(states: Mapping[str, int]) -> str:
    whole = sum(states.values())
    return ", ".join(
        f"{_WORDS[state]} {share(time, whole)}"
        for state, time in Counter(states).most_common(3)
        if time and time >= _MIN_SHARE_OF_STATE * whole
    )


def _threads(threads: Sequence[ThreadEntry]) -> list[Section]:
    if not threads:
        return []
    groups = [(_label(group, threads[0]["pid"]), _sum(group)) for group in _groups(threads)]
    first, *others = groups
    others.sort(key=lambda group: (-group[1]["running"], -group[1].total()))
    shown = [first, *others[: _MAX_GROUPS - 1]]
    states = [s for s in STATES if any(_is_shown(times[s], times.total()) for _, times in shown)]
    rows = [
        (label, duration(times.total()), *(_share(times[s], times.total()) for s in states))
        for label, times in shown
    ]
    notes = [f"Some time is unknown: {r}." for t in threads for r in t["unavailable"].values()]
    if len(groups) > len(shown):
        notes.append(f"The {_MAX_GROUPS} busiest are shown; --json has every thread.")
    header = "thread", "total", *(_WORDS[state] for state in states)
    return [
        Section("Threads: time in each state", [*dict.fromkeys(notes)], header, rows, names=(0,))
    ]


def _groups(threads: Sequence[ThreadEntry]) -> Iterable[list[ThreadEntry]]:
    """Put together the threads whose names differ only in their numbers, as a pool's do."""
    groups: dict[tuple[str, bool], list[ThreadEntry]] = {}
    for thread in threads:
        key = _NUMBER.sub("*", thread["name"]), thread["pid"] == threads[0]["pid"]
        groups.setdefault(key, []).append(thread)
    return groups.values()


def _label(group: Sequence[ThreadEntry], main_pid: int) -> str:
    names, pids = {each["name"] for each in group}, {each["pid"] for each in group}
    name = group[0]["name"] if len(names) == 1 else _NUMBER.sub("*", group[0]["name"])
    details = [count(len(group), "thread")] if len(group) > len(pids) else []
    if main_pid not in pids:
        details.append(f"process {min(pids)}" if len(pids) == 1 else f"{len(pids):,} processes")
    return f"{name} ({' in '.join(details)})" if details else name


def _sum(group: Sequence[ThreadEntry]) -> Counter[str]:
    return Counter({state: sum(each["states"][state] for each in group) for state in STATES})


def _share(time: int, whole: int) -> str:
    return share(time, whole) if _is_shown(time, whole) else "-"


def _is_shown(time: int, whole: int) -> bool:
    """Tell whether a share rounds to at least 1%."""
    return 200 * time > whole
