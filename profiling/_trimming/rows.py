"""Deletes the rows of runs up to a checkpoint.

The latest task, and each device's latest sample, are spared. The report then still has an entry to
add their totals to, and knows that the run has submitted tasks.
"""

import sqlite3
from collections.abc import Iterator

from stardial.profiling._format.buffer import MAX_TEXTS
from stardial.profiling._format.checkpoints import ABOUT_TASKS, LastRows

_TEXT_COLUMNS = (
    ("task_rows", "name"),
    ("task_rows", "error"),
    ("step_rows", "data"),
    ("transfer_rows", "data"),
    ("counter_rows", "name"),
    ("chain_rows", "data"),
)
_ENDS = {
    "task_rows": "ifnull(start_ns + start_to_end, submit_ns)",
    "step_rows": "end_ns",
    "transfer_rows": "end_ns",
    "state_chunks": "start_ns + (SELECT total(value / 10) FROM json_each(intervals))",
    "link_samples": "end_ns",
    "energy_samples": "end_ns",
    "task_waits": "end_ns",
}


def latest_ends(connection: sqlite3.Connection, last: LastRows) -> dict[int, int]:
    """Return, for each run that has such rows, the latest instant that one of them reaches."""
    ends: dict[int, int] = {}
    for table, end in _ENDS.items():
        query = f"SELECT run, max({end}) FROM {table} WHERE rowid <= ? GROUP BY run"
        for run, latest in connection.execute(query, (last[table],)):
            ends[run] = max(ends.get(run, 0), int(latest))
    return ends


def deletions(last: LastRows, seen: LastRows) -> Iterator[str]:
    """Yield the SQL statements that delete the rows up to `last`.

    Nothing after `seen` is touched, because the totals do not know of it.
    """

    def old(table: str) -> str:
        return f"FROM {table} WHERE rowid <= {last[table]:d}"

    def all_but_latest(table: str, time: str, group: str) -> str:
        latest = f"SELECT rowid AS latest, max({time}) {old(table)} GROUP BY {group}"
        return f"{old(table)} AND rowid NOT IN (SELECT latest FROM ({latest}))"

    tasks = all_but_latest("task_rows", "submit_ns", "run")
    for table in ABOUT_TASKS:
        yield (
            f"DELETE FROM {table} WHERE rowid <= {seen[table]:d} "
            f"AND (run, id) IN (SELECT run, id {tasks})"
        )
    yield f"DELETE {tasks}"
    for table in ("step_rows", "transfer_rows", "state_chunks"):
        yield f"DELETE {old(table)}"
    for table in ("link_samples", "energy_samples"):
        yield f"DELETE {all_but_latest(table, 'end_ns', 'run, node')}"
    yield f"DELETE {all_but_latest('gpu_memory', 'time_ns', 'process, device')}"

    # A body that is still running may wait without end. Its old waits become one of their length.
    first_waits = f"SELECT min(rowid) {old('task_waits')} GROUP BY run, id"
    yield (
        f"REPLACE INTO task_waits (rowid, run, id, start_ns, end_ns) SELECT min(rowid), run, id, "
        f"min(start_ns), min(start_ns) + sum(end_ns - start_ns) {old('task_waits')} "
        "GROUP BY run, id HAVING count(*) > 1"
    )
    yield f"DELETE {old('task_waits')} AND rowid NOT IN ({first_waits})"


def delete_unused_texts(connection: sqlite3.Connection, run: int) -> None:
    """Delete a run's old texts that no row refers to, once there are many.

    Every unnamed handle has a text of its own, and so may every error.
    """
    query = "SELECT count(*), max(text_id) FROM texts WHERE run = ?"
    count, newest = connection.execute(query, (run,)).fetchone()
    # A writer may refer to its latest texts again. Finding the unused ones reads all the detail.
    in_use = 2 * MAX_TEXTS
    if count > in_use + MAX_TEXTS // 2:
        used = " UNION ".join(
            f"SELECT {column} FROM {table} WHERE run = :run AND {column} < :recent"
            for table, column in _TEXT_COLUMNS
        )
        used += " UNION SELECT value FROM task_chunks, json_each(names) WHERE run = :run"
        connection.execute(
            f"DELETE FROM texts WHERE run = :run AND text_id < :recent AND text_id NOT IN ({used})",
            {"run": run, "recent": newest - in_use},
        )
