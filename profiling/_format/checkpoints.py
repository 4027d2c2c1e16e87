"""The points at which a profile's oldest detail can be dropped, and the sizes that call for it.

A *checkpoint* notes the last row of each table of detail, between two batches. The rows up to it
are therefore what the profile held at some moment, which is a valid profile in itself.
"""

import json
import sqlite3
from typing import Final, NamedTuple

ABOUT_TASKS: Final = (
    "task_waits", "counter_rows", "chain_rows", "replayed", "launches", "task_keys",
)  # fmt: skip
"""The tables whose rows each belong to one task, and are dropped with it."""
DETAIL_TABLES: Final = (
    "task_rows", "task_chunks", "step_rows", "transfer_rows", "state_chunks", "link_samples",
    "energy_samples", *ABOUT_TASKS, "activity_chunks", "pool_chunks", "gpu_memory",
)  # fmt: skip

LastRows = dict[str, int]
"""The greatest rowid of each of `DETAIL_TABLES`, or 0."""

_MIB = 2**20


class Limit(NamedTuple):
    """A profile's size limit, and the sizes that follow from it, all in bytes."""

    size: int

    @property
    def step(self) -> int:
        """How much the profile grows between two checkpoints."""
        return min(self.size // 16, 4 * _MIB)

    @property
    def high(self) -> int:
        """The size at which dropping begins. It leaves room for the writers to go on meanwhile."""
        return self.size - min(self.size // 4, 64 * _MIB)

    @property
    def low(self) -> int:
        """The size at which dropping ends."""
        return self.high - min(self.size // 8, 64 * _MIB)


class Size(NamedTuple):
    used: int
    file: int
    """This includes free pages, which SQLite fills before it lets the file grow."""


def size_of(connection: sqlite3.Connection) -> Size:
    found = connection.execute(
        "SELECT (page_count - freelist_count) * page_size, page_count * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return Size(*found.fetchone())


def must_shrink(connection: sqlite3.Connection, size: Size, limit: Limit) -> bool:
    """Tell whether the file is over its limit and able to give its free pages back.

    A file that was created in an earlier format is not able to.
    """
    return size.file > limit.size and bool(connection.execute("PRAGMA auto_vacuum").fetchone()[0])


def add(connection: sqlite3.Connection, used: int, step: int) -> None:
    """Add a checkpoint, unless another writer has just done so."""
    connection.execute(
        f"INSERT INTO checkpoints (used_bytes, last_rows) SELECT :used, {_last_rows('main')} "
        "WHERE :used / :step IS NOT "
        "(SELECT used_bytes / :step FROM checkpoints ORDER BY checkpoint DESC LIMIT 1)",
        {"used": used, "step": step},
    )


def last_rows(connection: sqlite3.Connection, schema: str) -> LastRows:
    found: LastRows = json.loads(connection.execute(f"SELECT {_last_rows(schema)}").fetchone()[0])
    return found


def _last_rows(schema: str) -> str:
    pairs = (f"'{t}', (SELECT ifnull(max(rowid), 0) FROM {schema}.{t})" for t in DETAIL_TABLES)
    return f"json_object({', '.join(pairs)})"
