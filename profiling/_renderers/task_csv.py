"""A profile's tasks as CSV, one row for each.

Times are nanoseconds from the start of the first run. A cell is empty if the event never happened.
"""

import csv
import io
import math
from collections.abc import Iterator, Sequence

from stardial.profiling._analysis.probes.task_metrics import task_metrics
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._base.text import printable
from stardial.profiling._format.codes import CANCELLED, FAILED
from stardial.profiling._loading.run import NEVER, rows_of

_TIMES = ("submit", "ready", "start", "end")
_COLUMNS = (
    "run", "id", "name", "worker_id", "worker", "priority", *(f"{time}_ns" for time in _TIMES),
    "preempted_ns", "flops", "failed", "cancelled", "error", "dependencies", "kernel_ns",
)  # fmt: skip


def estimate_pieces(profile: ProfileAnalysis) -> int:
    runs = profile.contents.runs
    return sum(len(run.tasks) for run in runs)


def render(profile: ProfileAnalysis) -> Iterator[str]:
    runs = profile.contents.runs
    line = io.StringIO()
    writer = csv.writer(line)

    def formatted(row: Sequence[object]) -> str:
        line.seek(0)
        line.truncate()
        writer.writerow(row)
        return line.getvalue()

    metrics_by_run = [task_metrics(run) for run in runs]
    metric_names = list(dict.fromkeys(name for metrics in metrics_by_run for name in metrics))
    has_counts = any(run.is_total.any() for run in runs)
    columns = [*_COLUMNS, "count"] if has_counts else _COLUMNS
    yield formatted([*columns, *map(_escape_formula, metric_names)])
    origin = min((run.offset for run in runs), default=0)
    for run, metrics in zip(runs, metrics_by_run, strict=True):
        # The last entry of each of these lists is for an index of NEVER.
        texts = [*map(_escape_formula, run.texts), ""]
        workers = [*((track.id, track.name) for track in run.workers), ("", "")]
        ids = (run.tasks["id"] + run.first_id).tolist()
        fields = "name", "worker", "priority", "preempted", "flops", "outcome", "error", *_TIMES
        for row, values in enumerate(rows_of(run.tasks, *fields)):
            name, worker, priority, preempted, flops, outcome, error, *times = values
            yield formatted(
                [
                    run.number,
                    ids[row],
                    texts[name],
                    *workers[worker],
                    priority,
                    *("" if ns == NEVER else ns + run.offset - origin for ns in times),
                    "" if preempted == NEVER else preempted,
                    flops or "",
                    int(outcome == FAILED),
                    int(outcome == CANCELLED),
                    texts[error],
                    " ".join(map(str, run.dependencies(row))),
                    "" if run.kernel_times[row] == NEVER else run.kernel_times[row],
                    *([run.counts[row]] if has_counts else []),
                    *(_figure(metrics[n][row]) if n in metrics else "" for n in metric_names),
                ]
            )


def _figure(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.15g}"


def _escape_formula(text: str) -> str:
    """Put a quote before text that a spreadsheet would otherwise run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
