"""Reads the tables of one run, and checks each value against its kind's declaration."""

import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stardial.profiling._format.event_kind import NEVER, Column, EventKind
from stardial.profiling._format.events import text
from stardial.profiling._loading.arrays import Rows
from stardial.profiling._loading.tables import validation
from stardial.profiling._loading.tables.totals_reader import read_totals


class RunTables:
    def __init__(self, connection: sqlite3.Connection, run: int) -> None:
        self._connection = connection
        self._run = run
        self.totals = read_totals(connection, "run", run)
        # The writer may store one text under several ids. Here each text has one index.
        indices: dict[str, int] = {}
        index_of_id = {NEVER: NEVER}
        for event in self.records(text.KIND):
            validation.require(event.id >= 0, "a text has a negative id")
            index_of_id[event.id] = indices.setdefault(event.text, len(indices))
        self.texts = list(indices)
        self._text_ids, self._text_indices = np.array(sorted(index_of_id.items())).T

    def records(self, kind: EventKind) -> Iterator[Any]:
        records = kind.read_records(self._connection, self._run)
        while True:
            with validation.decoding(kind.table):
                record = next(records, None)
            if record is None:
                return
            validation.check_type(record, kind.record, kind.table)
            yield record

    def array(self, table: str, columns: Mapping[str, Column]) -> Rows:
        """Read a table or a view into a sorted array. Its text fields are indices into `texts`."""
        with validation.decoding(table), np.errstate(invalid="raise"):
            rows = _read_columns(self._connection, table, columns, self._run)
        return in_order(self.checked(rows, columns, table))

    def checked(self, rows: Rows, columns: Mapping[str, Column], table: str) -> Rows:
        """Check stored rows, and return them in their columns' types, with their texts' indices."""
        validation.check_columns(rows, columns, table)
        for field, column in columns.items():
            if column.is_text:
                places = np.searchsorted(self._text_ids, rows[field], side="right") - 1
                known = self._text_ids[places] == rows[field]
                validation.require(known.all(), f"a row in {table} refers to a missing text")
                rows[field] = self._text_indices[places]
        return rows.astype(dtype_of(columns), copy=False)


def dtype_of(columns: Mapping[str, Column], widened: bool = False) -> np.dtype[np.void]:
    """Return the type of an array of these columns, optionally with 64 bits for each."""
    return np.dtype(
        [(name, f"{each.dtype[0]}8" if widened else each.dtype) for name, each in columns.items()]
    )


def in_order(rows: Rows) -> Rows:
    """Return the rows sorted by their first field."""
    assert rows.dtype.names is not None
    return rows[np.argsort(rows[rows.dtype.names[0]], kind="stable")]


def _read_columns(
    connection: sqlite3.Connection, table: str, columns: Mapping[str, Column], run: int
) -> Rows:
    selected = ", ".join(f"ifnull({column.sql}, {NEVER})" for column in columns.values())
    cursor = connection.execute(f"SELECT {selected} FROM {table} WHERE run = ?", (run,))
    return np.fromiter(cursor, dtype_of(columns))
