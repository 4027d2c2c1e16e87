"""The versions of the profile's format, and how a file gets from one to the next.

Version n is made by running schema/1.sql to schema/n.sql. Each file adds tables and views, or
replaces views. A writer runs the missing files on an older profile. A reader leaves the file alone,
and creates empty temporary tables, and temporary views that hide the older ones.
"""

import functools
import sqlite3
from collections.abc import Iterator
from importlib import resources

from stardial.profiling._format.states import NAMES

APPLICATION_ID = 0x53444C31  # "SDL1"
VERSION = 7


def create(connection: sqlite3.Connection) -> None:
    """Make an empty database into a profile."""
    upgrade(connection, 0)
    connection.executemany("INSERT INTO state_names VALUES (?, ?)", enumerate(NAMES))


def upgrade(connection: sqlite3.Connection, version: int) -> None:
    """Bring a profile of the given version up to date, inside the caller's transaction."""
    if version < VERSION:
        # executescript() would commit first, and so let a second process create the tables too.
        for statement in _statements_after(version):
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {VERSION}")


def upgrade_in_memory(connection: sqlite3.Connection, version: int) -> None:
    """Make a profile of the given version look up to date, without writing to its file."""
    for statement in _statements_after(version):
        if "DROP VIEW" not in statement:
            connection.execute(statement.replace("CREATE ", "CREATE TEMP ", 1))


def _statements_after(version: int) -> Iterator[str]:
    for later in range(version + 1, VERSION + 1):
        yield from _script(later).split(";\n")


@functools.cache
def _script(version: int) -> str:
    return resources.files(__package__).joinpath(f"schema/{version}.sql").read_text("utf-8")
