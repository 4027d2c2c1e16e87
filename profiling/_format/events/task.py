"""A task that has ended, whether it succeeded, failed or was cancelled.

This is the one event that every task pays for. Building a NamedTuple of its fields takes about
1 us, and building a plain tuple 0.1 us. So its record is the keyword arguments of `TaskEvents.add`,
which mypyc turns into a direct call.

A task that succeeded without a callback goes into a chunk (task_chunk.py). Any other gets a row.
"""

import sys
from typing import Any, Final

from stardial.profiling._format.codes import CANCELLED, ON_CPU, ON_CUDA, SUCCEEDED
from stardial.profiling._format.event_kind import (
    ID_COLUMN,
    MAX_TIME,
    NULL,
    Column,
    EventKind,
    TextId,
    text_column,
    time_column,
)
from stardial.profiling._format.json_text import TaskChunks
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming

_MAX_FLOPS: Final = 2.0**63
_NO_FIELDS: Final[tuple[Any, ...]] = ()
_NOT_RUN: Final[tuple[Any, ...]] = (NULL,) * 10
_NO_CALLBACK: Final[tuple[Any, ...]] = (NULL, NULL)


class TaskEvents:
    """Takes the tasks of one run. `TraceWriter.tasks` is one."""

    def __init__(
        self, values: dict[str, list[Any]], text_ids: dict[str, int], text_id: TextId
    ) -> None:
        self.chunks: Any = TaskChunks()
        self._add_to_chunk: Any = self.chunks.add
        self._rows = values[KIND.name]
        self._text_ids: dict[str, Any] = text_ids
        self._text_id = text_id

    def add(
        self,
        *,
        id: int,
        name: str,
        runs_on: int,
        follows: int | str | None,
        submit: int | None,
        ready: int | None,
        pushed: int | None,
        released: int | None,
        timing: TaskTiming | None,
        priority: int = 0,
        outcome: int = SUCCEEDED,
        error: str | None = None,
        callback: tuple[int, int] | None = None,
    ) -> None:
        """Record a task that has ended.

        Args:
            id: its place in the order of submission, which tasks and steps share.
            name: its codelet's name.
            runs_on: `ON_CPU`, `ON_CUDA` or both: the kinds of worker that could have run it.
            follows: the id of the one task or step that it depends on, or a JSON list of ids.
            submit: when it was submitted. Its type is the job's, so that mypyc need not convert it.
            ready: when its dependencies were met.
            pushed: when the scheduler had taken it.
            released: when its data had been released to the tasks that follow it.
            timing: what its worker measured, or `None` if it never ran.
            priority: its priority with the scheduler.
            outcome: `SUCCEEDED`, `FAILED` or `CANCELLED`.
            error: the message of the exception that it failed with.
            callback: when its callbacks began and ended.
        """
        name_id: Any = self._text_ids.get(name)
        if name_id is None:
            name_id = self._text_id(name)
        if timing is not None and outcome == SUCCEEDED and callback is None:
            optional = _optional_fields(runs_on, priority, timing)
            if optional is not None and self._add_to_chunk(
                "[]" if follows is None else follows, optional, id, name_id, timing.worker, submit,
                ready, pushed, timing.pop, timing.start, timing.end, released,
            ):  # fmt: skip
                return
        measured: tuple[Any, ...] = _NOT_RUN
        if timing is not None:
            measured = (
                timing.worker, timing.pop, timing.popped, timing.acquired, timing.start,
                timing.end, timing.release, timing.preempted, timing.flops, timing.cpu,
            )  # fmt: skip
        error_id: object = NULL if error is None else self._text_id(error)
        self._rows.extend((
            id, name_id, runs_on, follows or NULL, submit, ready, pushed, released, *measured,
            priority, outcome, error_id, *(callback or _NO_CALLBACK),
        ))  # fmt: skip

    def backlog(self) -> int:
        """Return the number of tasks that wait to be written. One in a row counts four times."""
        return len(self.chunks) + 4 * len(self._rows) // len(_FIELDS)


def _optional_fields(runs_on: int, priority: int, timing: TaskTiming) -> tuple[Any, ...] | None:
    """Return the values of `task_chunk.OPTIONAL_FIELDS`, or `None` if JSON cannot hold them."""
    start, flops = timing.start, timing.flops
    if (
        runs_on == ON_CPU
        and priority == 0
        and timing.popped == timing.acquired == start
        and timing.release == timing.end
        and timing.preempted == timing.cpu == NOT_MEASURED
        and flops == 0.0
    ):
        return _NO_FIELDS
    if not flops < _MAX_FLOPS:
        return None
    count: object = flops
    if int(flops) == flops:  # SQL then shows it as an integer, as it does that of a row.
        count = int(flops)
    return (
        runs_on, priority, start - timing.popped, start - timing.acquired,
        timing.release - timing.end, timing.preempted, timing.cpu, count,
    )  # fmt: skip


_FIELDS: Final = (
    "id", "name", "runs_on", "follows", "submit", "ready", "pushed", "released", "worker", "pop",
    "popped", "acquired", "start", "end", "release", "preempted", "flops", "cpu", "priority",
    "outcome", "error", "callback_start", "callback_end",
)  # fmt: skip

KIND: Final = EventKind(
    name="tasks",
    table="task_rows",
    fields=_FIELDS,
    insert="""{id}, {name}, {runs_on}, {priority}, {outcome}, {error}, {follows}, {worker},
        {submit} - {origin}, {ready} - {origin}, {start} - {origin}, {pushed} - {ready},
        {start} - max({pop}, {pushed}), {start} - {popped}, {start} - {acquired}, {end} - {start},
        {release} - {end}, {released} - {end}, {callback_start} - {origin},
        {callback_end} - {origin}, nullif({preempted}, -1), nullif({flops}, 0),
        nullif({cpu}, -1)""",
    columns={
        "id": ID_COLUMN,
        "name": text_column("name"),
        "runs_on": Column("i1", "runs_on", ON_CPU, ON_CPU | ON_CUDA),
        "priority": Column("i8", "priority", -(2**63)),
        "outcome": Column("i1", "outcome", SUCCEEDED, CANCELLED),
        "error": text_column("error", optional=True),
        "worker": Column("i4", "worker_id", high=2**31 - 1, optional=True),
        "submit": time_column("submit_ns"),
        "ready": time_column("ready_ns", optional=True),
        "pop": time_column("start_ns - pop_to_start", optional=True),
        "popped": time_column("start_ns - popped_to_start", optional=True),
        "start": time_column("start_ns", optional=True),
        "end": time_column("start_ns + start_to_end", optional=True),
        "released": time_column("start_ns + start_to_end + end_to_released", optional=True),
        "callback": Column("i8", "ifnull(callback_end_ns - callback_start_ns, 0)", 0, MAX_TIME),
        "preempted": Column("i8", "preempted", 0, MAX_TIME, optional=True),
        "flops": Column("f8", "ifnull(flops, 0)", 0, sys.float_info.max),
        "cpu": Column("i8", "cpu", -MAX_TIME, MAX_TIME, optional=True),
    },
)

DEPENDENCY_COLUMNS: Final = {"id": ID_COLUMN, "depends_on": Column("i8", "depends_on")}
"""The array of the `dependencies` view, which has a row for each id in a `follows`."""
