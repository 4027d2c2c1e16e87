"""Rows on their way into a profile's tables.

A busy program gives the GIL back only after 5 ms, and `executemany` gives it up for every row. So
rows go in by the thousand, as the parameters of one statement, which also does their arithmetic.
"""

import math
import sqlite3
from typing import Any, Final

NULL: Final = math.nan
"""SQLite stores it as NULL, and Python binds it ten times as fast as `None`."""

_MAX_PARAMETERS = 1 << 16
_SET_AS_JSON = "'[' || trim(replace({follows}, ' ', ''), '{{}}') || ']'"


class Table:
    """`add` takes one value for each of `fields`, which `columns` names in braces."""

    def __init__(self, name: str, fields: str, columns: str) -> None:
        self._name = name
        self._places = {field: f"column{n}" for n, field in enumerate(fields.split(), 1)}
        self._columns = columns.replace("{follows_as_json}", _SET_AS_JSON)
        self._statements: dict[int, str] = {}
        self.width = len(self._places)
        self.values: list[Any] = []
        self.add = self.values.extend  # one call into C, so rows never interleave

    def take(self) -> list[Any]:
        taken = self.values[:]
        del self.values[: len(taken)]
        return taken

    def insert(
        self, connection: sqlite3.Connection, values: list[Any], run: int, origin: int
    ) -> None:
        limit = min(_MAX_PARAMETERS, connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER))
        most = limit // self.width
        for first in range(0, len(values), most * self.width):
            part = values[first : first + most * self.width]
            # Few sizes, padded with NULL rows, so that few statements are ever prepared.
            rows = min(most, 1 << (len(part) // self.width - 1).bit_length())
            if rows not in self._statements:
                self._statements[rows] = self._statement(rows, run, origin)
            part += [NULL] * (rows * self.width - len(part))
            connection.execute(self._statements[rows], part)

    def _statement(self, rows: int, run: int, origin: int) -> str:
        columns = self._columns.format(origin=f"({origin:d})", **self._places)
        values = ",".join([f"({','.join('?' * self.width)})"] * rows)
        return (
            f"INSERT OR REPLACE INTO {self._name} SELECT {run:d}, {columns} "
            f"FROM (VALUES {values}) WHERE column1 IS NOT NULL"
        )


class Tables:
    """One run's buffers. Times are on the run's clock; `follows` is the `str` of a set."""

    def __init__(self) -> None:
        self.tasks = Table(
            "task_rows",
            "id name runs_on priority outcome error follows submit ready pushed released "
            "called0 called1 worker pop popped _ acquired start end release preempted flops cpu",
            """{id}, {name}, {runs_on}, {priority}, {outcome}, {error}, {follows_as_json},
            {worker}, {submit} - {origin}, {ready} - {origin}, {start} - {origin},
            {pushed} - {ready}, {start} - max({pop}, {pushed}), {start} - {popped},
            {start} - {acquired}, {end} - {start}, {release} - {end}, {released} - {end},
            {called0} - {origin}, {called1} - {origin},
            nullif({preempted}, -1), nullif({flops}, 0), nullif({cpu}, -1)""",
        )
        self.steps = Table(
            "step_rows",
            "id kind data follows submit ready end",
            """{id}, {kind}, {data}, {follows_as_json},
            {submit} - {origin}, {ready} - {origin}, {end} - {origin}""",
        )
        self.transfers = Table(
            "transfer_rows",
            "src dst data nbytes start end eviction",
            "{src}, {dst}, {data}, {nbytes}, {start} - {origin}, {end} - {origin}, {eviction}",
        )
        self.texts = Table("texts", "id text", "{id}, {text}")
        self.chunks = Table(
            "state_chunks", "worker start entries", "{worker}, {start} - {origin}, {entries}"
        )
        self.workers = Table(
            "workers",
            "id name kind cpu queued unwatched state start end",
            """{id}, {name}, {kind}, {cpu}, {queued}, {unwatched}, {state},
            {start} - {origin}, {end} - {origin}""",
        )

    def take(self) -> list[tuple[Table, list[Any]]]:
        """Texts are taken after the rows that refer to them, so that none is missing."""
        tables = self.tasks, self.steps, self.transfers, self.texts, self.chunks, self.workers
        return [(table, table.take()) for table in tables]
