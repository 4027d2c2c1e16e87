"""Reads a run's tasks and dependencies, both from their rows and from the chunks."""

import itertools
import json
from typing import Any

import numpy as np

from stardial.profiling._format.codes import SUCCEEDED
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events import task, task_chunk
from stardial.profiling._format.events.task_chunk import FIELDS, OPTIONAL_FIELDS, TaskChunkEvent
from stardial.profiling._loading.arrays import Rows
from stardial.profiling._loading.tables import validation
from stardial.profiling._loading.tables.run_tables import RunTables, dtype_of, in_order

_TABLE = task_chunk.KIND.table
_DEFAULTS = [*OPTIONAL_FIELDS.values()]


def read_tasks(tables: RunTables) -> tuple[Rows, Rows]:
    """Return the tasks, and the dependencies of tasks and steps, each sorted by id."""
    # A bytearray grows in place. Joining a list of arrays would leave their memory in the heap.
    tasks = bytearray(tables.array(task.KIND.table, task.KIND.columns).data)
    edges = bytearray(tables.array("dependency_rows", task.DEPENDENCY_COLUMNS).data)
    for chunk in tables.records(task_chunk.KIND):
        with validation.decoding(_TABLE):
            fields = _fields_of(chunk)
            tasks += tables.checked(_tasks(fields, chunk.origin), task.KIND.columns, _TABLE).data
            edges += tables.checked(_edges(fields), task.DEPENDENCY_COLUMNS, _TABLE).data
    return (
        in_order(np.frombuffer(tasks, dtype_of(task.KIND.columns))),
        in_order(np.frombuffer(edges, dtype_of(task.DEPENDENCY_COLUMNS))),
    )


def _fields_of(chunk: TaskChunkEvent) -> dict[str, tuple[Any, ...]]:
    """Return each field's values, with the defaults of those that a record leaves out."""
    records = json.loads(chunk.records)
    whole = [each + _DEFAULTS if len(each) == len(FIELDS) else each for each in records]
    return dict(zip((*FIELDS, *OPTIONAL_FIELDS), zip(*whole, strict=True), strict=True))


def _tasks(fields: dict[str, tuple[Any, ...]], origin: int) -> Rows:
    def numbers(field: str) -> Any:
        return np.fromiter(fields[field], np.int64)

    # Every field is read at full width, so that a damaged value cannot wrap into its valid range.
    rows = np.empty(len(fields["id"]), dtype_of(task.KIND.columns, widened=True))
    for field in ("id", "name", "runs_on", "priority", "worker", "preempted", "cpu"):
        rows[field] = numbers(field)
    rows["outcome"], rows["error"], rows["callback"] = SUCCEEDED, NEVER, 0
    rows["flops"] = np.fromiter(fields["flops"], np.float64)
    rows["submit"] = numbers("submit") - origin
    rows["ready"] = rows["submit"] + numbers("submit_to_ready")
    rows["start"] = rows["ready"] + numbers("ready_to_start")
    rows["pop"] = rows["start"] - numbers("pop_to_start")
    rows["popped"] = rows["start"] - numbers("popped_to_start")
    rows["end"] = rows["start"] + numbers("start_to_end")
    rows["released"] = rows["end"] + numbers("end_to_released")
    return rows


def _edges(fields: dict[str, tuple[Any, ...]]) -> Rows:
    follows = [each if type(each) is list else [each] for each in fields["follows"]]
    counts = np.fromiter(map(len, follows), np.int64)
    rows = np.empty(counts.sum(), dtype_of(task.DEPENDENCY_COLUMNS))
    rows["id"] = np.repeat(np.fromiter(fields["id"], np.int64), counts)
    rows["depends_on"] = np.fromiter(itertools.chain.from_iterable(follows), np.int64)
    return rows
