"""Writes the file, one event at a time."""

import itertools
from collections.abc import Iterator

from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._renderers.trace_event.activity import ActivityEvents
from stardial.profiling._renderers.trace_event.runs import RunEvents
from stardial.profiling._renderers.trace_event.tracks import Tracks

_EVENTS_PER_OPERATION = 4  # itself, the two ends of its arrow, and about one idle stretch


def estimate_pieces(profile: ProfileAnalysis) -> int:
    runs, processes = profile.contents.runs, profile.contents.processes
    of_runs = sum(len(run.tasks) + 2 * len(run.edges) + len(run.transfers) for run in runs)
    return of_runs + sum(
        _EVENTS_PER_OPERATION * len(process.operations) + len(process.calls)
        for process in processes
    )


def render(profile: ProfileAnalysis) -> Iterator[str]:
    yield '{"displayTimeUnit":"ns","traceEvents":['
    separator = "\n"
    for event in _events(profile):
        yield separator + event
        separator = ",\n"
    yield "\n]}\n"


def _events(profile: ProfileAnalysis) -> Iterator[str]:
    contents = profile.contents
    activities = [each for each in profile.activities if len(each.calls) or len(each.operations)]
    # Viewers take a track whose id is a process's for that process's main thread.
    pids, flows = itertools.count(1), itertools.count(1)
    tids = itertools.count(len(contents.runs) + len(activities) + 1)
    for run in contents.runs:
        tracks = Tracks(next(pids), tids, flows, run.offset - contents.start)
        yield from RunEvents(run, tracks).events()
    for activity in activities:
        tracks = Tracks(next(pids), tids, flows, activity.process.offset - contents.start)
        gpus = [gpu for gpu in profile.gpus if gpu.timeline.activity is activity]
        yield from ActivityEvents(activity, gpus, tracks, profile.shows_source).events()
