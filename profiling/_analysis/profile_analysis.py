"""The analyses of everything in a profile: of each run, and of each GPU of each process."""

from functools import cached_property
from typing import NamedTuple

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.analysis import Analysis, analyse
from stardial.profiling._analysis.gpu import idle
from stardial.profiling._analysis.gpu.activity import Activity
from stardial.profiling._analysis.gpu.timeline import Timeline
from stardial.profiling._analysis.threads.task_states import TaskStates, task_states
from stardial.profiling._analysis.threads.timeline import ThreadTimeline
from stardial.profiling._analysis.threads.work import ThreadWork
from stardial.profiling._loading import window
from stardial.profiling._loading.contents import Contents
from stardial.profiling._loading.run import Run


class GpuAnalysis(NamedTuple):
    timeline: Timeline
    idle: idle.IdlePieces


class ProfileAnalysis:
    """The analyses of one loaded profile. Each is worked out when it is first used."""

    def __init__(self, contents: Contents, shows_source: bool = True) -> None:
        self.contents = contents
        self.shows_source = shows_source
        """Whether reports and exports may have the program's source. The analyses always read it,
        so that leaving it out changes no finding."""

    @property
    def detail(self) -> "ProfileAnalysis":
        """The stretch of which all detail is left. That is everything, unless some was dropped."""
        return self._after_dropped_detail or self

    @cached_property
    def _after_dropped_detail(self) -> "ProfileAnalysis | None":
        if (start := self.contents.detail_from) is None:
            return None
        stretch = Spans.union([start], [max(start + 1, self.contents.end)])
        return ProfileAnalysis(window.cut(self.contents, stretch), self.shows_source)

    @cached_property
    def runs(self) -> list[Analysis]:
        analyses = analyse(self.contents.runs)
        for analysis in analyses:
            analysis.sampled = self.task_states(analysis.run)
        return analyses

    @cached_property
    def activities(self) -> list[Activity]:
        """The GPU activity of each process."""
        return [Activity(process, self.contents.runs) for process in self.contents.processes]

    @cached_property
    def threads(self) -> list[ThreadTimeline]:
        """The timeline of each process's threads, which is empty if they were not sampled."""
        return [ThreadTimeline(process) for process in self.contents.processes]

    @cached_property
    def work(self) -> list[ThreadWork]:
        """What the threads of each process were doing for the program."""
        return [ThreadWork(timeline, self.contents.runs) for timeline in self.threads]

    def work_of(self, run: Run) -> ThreadWork | None:
        """Return the work of the process that a run belonged to, if that was sampled."""
        return next((w for w in self.work if len(w.intervals) and w.process.holds(run)), None)

    def task_states(self, run: Run) -> TaskStates | None:
        work = self.work_of(run)
        return task_states(work, work.tasks_of(run)) if work else None

    @cached_property
    def gpus(self) -> list[GpuAnalysis]:
        timelines = [
            Timeline(activity, device)
            for activity in self.activities
            for device in sorted(activity.process.gpus)
            if (activity.operations["device"] == device).any()
        ]
        return [GpuAnalysis(timeline, idle.explain(timeline)) for timeline in timelines]
