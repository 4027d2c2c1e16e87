"""Drops a profile's oldest detail, a few checkpoints at a time, and stores its totals.

The totals are found by subtraction. An excerpt of the profile, which reaches somewhat past the rows
to be dropped, is analysed with those rows and again without them:

    profile     |====dropped====|====kept====================================|
    excerpt     |====dropped====|==kept==|
    totals  +=  figures(excerpt) - figures(excerpt without the dropped rows)

So the report's own code does the counting, and a task, a sample or a kernel that spans the
checkpoint needs no rule of its own. The profile is locked only at the end, for one transaction that
deletes the rows and stores the totals together. If another process got there first, it is skipped.
"""

import contextlib
import itertools
import json
import math
import os
import signal
import sqlite3
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from stardial.profiling._analysis.report.totals.collecting import totals_of
from stardial.profiling._base.errors import ProfileError
from stardial.profiling._format import checkpoints, database
from stardial.profiling._format.checkpoints import LastRows, Limit
from stardial.profiling._format.totals import DETAIL_FROM, RECORDING, Totals
from stardial.profiling._loading.reader import read_everything
from stardial.profiling._loading.tables import validation
from stardial.profiling._recording.size_limit import DONE, NOTHING_TO_DROP
from stardial.profiling._trimming import chunks, excerpt, rows, stored_totals, task_chunks

_MAX_STEPS = 8  # checkpoints that are dropped at once, which bounds the memory
_LOOK_AHEAD = 2  # further checkpoints in the excerpt
_LINGER = 2.0  # seconds for which the process waits for the profile to fill up again
_POLL = 0.02  # seconds


class _Checkpoint(NamedTuple):
    number: int
    used: int
    last_rows: LastRows


class _Plan(NamedTuple):
    statements: list[chunks.Statement]
    totals: dict[tuple[str, int], Totals]


def main(path: str, limit_bytes: str) -> None:
    """Keep a profile within its limit, until SIGTERM, the parent's end, or a while with room."""
    parent = os.getppid()
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))

    def is_wanted() -> bool:
        return not signals and os.getppid() == parent

    try:
        connection = database.open_for_writing(Path(path))
        try:
            print(_serve(connection, Path(path), Limit(int(limit_bytes)), is_wanted))
        finally:
            database.close(connection)
    except (ProfileError, validation.Damage, sqlite3.Error, OSError) as error:
        sys.exit(str(error))


def _serve(
    connection: sqlite3.Connection, path: Path, limit: Limit, is_wanted: Callable[[], bool]
) -> str:
    deadline = time.monotonic() + _LINGER
    while is_wanted() and time.monotonic() < deadline:
        size = checkpoints.size_of(connection)
        if size.used > limit.high or checkpoints.must_shrink(connection, size, limit):
            while is_wanted() and drop_oldest(connection, path, limit):
                pass
            if is_wanted() and _is_stuck(connection, limit):
                return NOTHING_TO_DROP
            deadline = time.monotonic() + _LINGER
        time.sleep(_POLL)
    return DONE


def _is_stuck(connection: sqlite3.Connection, limit: Limit) -> bool:
    with connection:
        connection.execute("BEGIN")
        return (
            not _checkpoints(connection, "main")
            and checkpoints.size_of(connection).used > limit.high
        )


def drop_oldest(connection: sqlite3.Connection, path: Path, limit: Limit) -> bool:
    """Drop some detail if the profile is too large. Return whether to call this again."""
    used = checkpoints.size_of(connection).used
    with contextlib.closing(excerpt.open_excerpt(path, database.LOCK_TIMEOUT)) as part:
        found = _checkpoints(part, "whole")
        count = _count(found, used, limit)
        if not count:
            _shrink(connection, limit)
            return False
        ahead = found[count - 1 + _LOOK_AHEAD :]
        seen = ahead[0].last_rows if ahead else checkpoints.last_rows(part, "whole")
        excerpt.fill(part, seen)
        part.execute("COMMIT")
        part.execute("DETACH whole")
        plan = _plan(part, found[count - 1].last_rows, seen, limit)
    connection.execute("PRAGMA secure_delete = OFF")  # It would rewrite every page that is freed.
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _checkpoints(connection, "main")[:1] == found[:1]:
            _carry_out(connection, plan, limit)
            for owner, number in plan.totals:
                if owner == "run":
                    rows.delete_unused_texts(connection, number)
            _forget(connection, found[count - 1].number)
    return True


def _checkpoints(connection: sqlite3.Connection, schema: str) -> list[_Checkpoint]:
    found = connection.execute(f"SELECT * FROM {schema}.checkpoints ORDER BY checkpoint").fetchall()
    with validation.decoding("checkpoints"):
        empty = dict.fromkeys(checkpoints.DETAIL_TABLES, 0)  # An earlier format had fewer tables.
        return [_Checkpoint(number, used, empty | json.loads(last)) for number, used, last in found]


def _count(found: list[_Checkpoint], used: int, limit: Limit) -> int:
    """Return how many checkpoints to drop."""
    if len(found) == 1:  # It may hold all the detail there is.
        return int(used > limit.high)
    # One large batch can make a step much longer.
    steps = (b.used - a.used for a, b in itertools.pairwise(found[: _MAX_STEPS + 1]))
    wanted = min(used - limit.low, _MAX_STEPS * limit.step) / max([limit.step, *steps])
    return max(0, min(math.ceil(wanted), len(found) - 1))


def _plan(part: sqlite3.Connection, last: LastRows, seen: LastRows, limit: Limit) -> _Plan:
    """Work out what dropping the rows up to `last` takes, by trying it on the excerpt."""
    contents = read_everything(part)
    before = totals_of(contents)
    statements: list[chunks.Statement] = [(sql, ()) for sql in rows.deletions(last, seen)]
    ends = {("run", run): end for run, end in rows.latest_ends(part, last).items()}
    for run in contents.runs:
        if (of_tasks := task_chunks.deletion(part, run.number, last, seen)) is not None:
            ends["run", run.number] = max(ends.get(("run", run.number), 0), of_tasks.latest_end)
            statements += of_tasks.statements
    for process in contents.processes:
        if (deletion := chunks.deletion(part, process, last)) is not None:
            ends["process", process.number] = deletion.latest_end
            statements += deletion.statements
    del contents
    starts: dict[tuple[str, int], Totals] = {
        owner: {RECORDING: {(): {DETAIL_FROM: end}}} for owner, end in ends.items()
    }
    _carry_out(part, _Plan(statements, starts), limit)
    after = totals_of(read_everything(part))
    totals = {owner: stored_totals.difference(before[owner], after[owner]) for owner in before}
    for owner, found in list(totals.items()):
        # A recording with no old rows has totals if its figures rest on another's that has.
        if owner in ends or found != stored_totals.difference(before[owner], before[owner]):
            found[RECORDING][()][DETAIL_FROM] = ends.get(owner, 0)
        else:
            del totals[owner]
    return _Plan(statements, totals)


def _carry_out(connection: sqlite3.Connection, plan: _Plan, limit: Limit) -> None:
    for statement in plan.statements:
        connection.execute(*statement)
    most = min(limit.size // 16_384, 10_000)  # An entry takes about 200 bytes.
    for owner, totals in plan.totals.items():
        stored_totals.add(connection, *owner, totals, most)


def _forget(connection: sqlite3.Connection, checkpoint: int) -> None:
    """Remove the checkpoints up to this one, and keep the others from reaching future rows.

    SQLite uses the rowids of a table's last rows again once those have been deleted.
    """
    connection.execute("DELETE FROM checkpoints WHERE checkpoint <= ?", (checkpoint,))
    now = checkpoints.last_rows(connection, "main")
    for number, _, last in _checkpoints(connection, "main"):
        if (lowered := {table: min(row, now[table]) for table, row in last.items()}) != last:
            update = "UPDATE checkpoints SET last_rows = ? WHERE checkpoint = ?"
            connection.execute(update, (json.dumps(lowered), number))


def _shrink(connection: sqlite3.Connection, limit: Limit) -> None:
    if checkpoints.size_of(connection).file > limit.size:
        connection.executescript("PRAGMA incremental_vacuum")
