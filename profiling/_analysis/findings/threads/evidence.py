"""What the rules for sampled threads share: how they choose a line, and what is worth reporting.

A rule blames some of the threads' time. It passes that around as `times`: an array that has, for
each sampled interval, the nanoseconds of it that are blamed.
"""

from collections import Counter
from collections.abc import Collection
from functools import cached_property

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.arrays import Mask, split_by
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.threads.purposes import Purpose
from stardial.profiling._analysis.threads.work import ThreadWork
from stardial.profiling._base.text import duration, share
from stardial.profiling._format.threads import RUNNABLE
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.pools import Pool
from stardial.profiling._loading.process import SourceLine, source_line

_MIN_SHARE_OF_RUN = 0.05
_MIN_SAMPLES = 6
MOST = 0.6
"""A line, or a kind of work, that has this share of the blamed time stands for all of it."""


def is_mostly(times: Ints, where: Mask) -> bool:
    """Tell whether `MOST` of the blamed time lies in these intervals."""
    return bool(times[where].sum() >= MOST * times.sum())


class ThreadEvidence:
    def __init__(self, work: ThreadWork) -> None:
        self.work = work
        self.process = work.process
        self.cores: int = self.process.machine["cores"]
        self.min_cost = max(_MIN_SHARE_OF_RUN * self.process.until, _MIN_SAMPLES * work.period)
        """A finding that would save less is not reported."""

    @cached_property
    def computing(self) -> Mask:
        return self.work.doing(Purpose.COMPUTING)

    @cached_property
    def holding_gil(self) -> Mask:
        return np.asarray(self.computing & self.work.intervals["holds_gil"])

    @cached_property
    def gpu_in_use(self) -> Spans:
        """The time from the first GPU operation to the last, which the GPU findings explain."""
        starts, ends = self.process.operations["start"], self.process.operations["end"]
        return Spans.union(starts[:1], np.sort(ends)[-1:])

    def time_on_all_cores(self, spans: Spans, without: Mask | None = None) -> float:
        """Return how long the computing in these spans would take if it filled every core."""
        on_core = self.computing & (self.work.intervals["state"] != RUNNABLE) | self.holding_gil
        if without is not None:
            on_core &= ~without
        return float(self.work.time_in(spans, on_core).sum() / self.cores)

    def line_of(self, times: Ints, shared: Collection[tuple[str, str]] = ()) -> SourceLine | None:
        """Return the line to blame: the costliest one of the costliest function.

        Functions in `shared`, given by file and name, pass the blame to their callers. A task that
        has no line of the user's is blamed on the line that gave it to its pool.
        """
        lines: Counter[SourceLine] = Counter()
        for stack, time in self.work.time_by_stack(times).items():
            if frames := self.work.user_frames(stack):
                # Python collects garbage and hands the GIL over as it enters a function. The
                # sample is then on the `def` line, which tells the user less than the call does.
                entering = (frames[0].text or "").startswith("def ")
                candidates = frames[1:] if entering else frames
                own = (f for f in candidates if (f.file, f.function) not in shared)
                lines[source_line(next(own, frames[-1]))] += time
        self._add_callers_of_pools(np.where(self.work.has_line, 0, times), lines)
        functions: Counter[tuple[str | None, str]] = Counter()
        for line, time in lines.items():
            functions[line.file, line.function] += time
        return max(lines, key=lambda x: (functions[x.file, x.function], lines[x]), default=None)

    def _add_callers_of_pools(self, times: Ints, lines: Counter[SourceLine]) -> None:
        for tasks in self.work.task_sets:
            time = int(np.minimum(times[tasks.intervals], tasks.time_in_intervals).sum())
            if time and isinstance(pool := tasks.owner, Pool):
                callers = np.bincount(pool.records["caller"][tasks.rows], tasks.time_in(times > 0))
                caller = pool.callers[callers.argmax()]
                if caller.file:
                    lines[SourceLine(caller.file, caller.line, caller.name, caller.text)] += time

    def codelet_of(self, where: Mask) -> str | None:
        """Return the name of the tasks that spent most time in these intervals."""
        names: Counter[str] = Counter()
        for tasks in self.work.task_sets:
            times = tasks.time_in(where)
            for name, rows in split_by(tasks.run.tasks["name"][tasks.rows], np.flatnonzero(times)):
                names[tasks.run.texts[name]] += int(times[rows].sum())
        return max(names, key=names.__getitem__, default=None)

    def of_the_run(self, time: float) -> str:
        return f"{duration(time)} ({share(time, self.process.until)} of the run)"

    def finding(
        self,
        kind: str,
        cost: float,
        line: SourceLine | None,
        spans: Spans,
        text: str,
        saving: str = "That would save about",
    ) -> Finding:
        """Make a finding whose message is `text`, followed by `saving` and any cost."""
        return Finding(
            kind=kind,
            cost_ns=cost,
            message=f"{text} {saving} {duration(cost)}." if cost else text,
            file=line and line.file,
            line=line and line.line,
            start_ns=self.process.offset + int(spans.starts[0]),
            end_ns=self.process.offset + int(spans.ends[-1]),
        )
