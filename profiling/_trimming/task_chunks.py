"""Deletes the chunks of tasks up to a checkpoint. As in rows.py, a run's latest task is spared."""

import json
import sqlite3
from typing import NamedTuple

from stardial.profiling._format.checkpoints import ABOUT_TASKS, LastRows
from stardial.profiling._format.events.task_chunk import FIELDS
from stardial.profiling._format.json_text import json_list
from stardial.profiling._trimming.chunks import Statement

_ID, _NAME, _SUBMIT = map(FIELDS.index, ("id", "name", "submit"))
_READY, _START, _END = map(FIELDS.index, ("submit_to_ready", "ready_to_start", "start_to_end"))


class Deletion(NamedTuple):
    statements: list[Statement]
    latest_end: int


def deletion(
    excerpt: sqlite3.Connection, run: int, last: LastRows, seen: LastRows
) -> Deletion | None:
    """Return what deletes a run's chunks up to `last`, or `None` if it has none.

    Nothing after `seen` is touched, because the totals do not know of it.
    """
    old = f"FROM task_chunks WHERE run = {run:d} AND rowid <= {last['task_chunks']:d}"
    ids: list[int] = []
    ends, latest_of_each = [], []
    for rowid, origin, text in excerpt.execute(f"SELECT rowid, origin_ns, records {old}"):
        records = json.loads(text)
        ids += [each[_ID] for each in records]
        ends.append(max(r[_SUBMIT] + r[_READY] + r[_START] + r[_END] for r in records) - origin)
        latest_of_each.append((rowid, max(records, key=lambda each: each[_SUBMIT])))
    if not ids:
        return None
    rowid, spared = max(latest_of_each, key=lambda each: each[1][_SUBMIT])
    ids.remove(spared[_ID])
    listed = json_list(ids)
    statements: list[Statement] = [
        (
            f"DELETE FROM {table} WHERE rowid <= {seen[table]:d} AND run = {run:d} "
            "AND id IN (SELECT value FROM json_each(?))",
            (listed,),
        )
        for table in ABOUT_TASKS
    ]
    statements += [
        (f"DELETE {old} AND rowid != ?", (rowid,)),
        (
            "UPDATE task_chunks SET names = ?, records = ? WHERE rowid = ?",
            (json_list([spared[_NAME]]), json.dumps([spared]), rowid),
        ),
    ]
    return Deletion(statements, max(ends))
