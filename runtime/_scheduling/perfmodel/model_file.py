"""Keeps performance models between runs, in one SQLite file that many processes may share.

A damaged file is renamed, so that a new one can be started. SQLite's locks keep readers and writers
apart, but do not cover a rename. So each process also holds a shared lock on the folder, and one
that finds damage checks again under an exclusive lock before it renames the file.
"""

import contextlib
import json
import logging
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from stardial._scheduling.perfmodel.estimates import KEPT
from stardial.profiling._base import environment
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.text import printable
from stardial.profiling._format import sqlite_files

APPLICATION_ID = 0x53444C4D  # "SDLM"
VERSION = 1
_MAX_ROWS = 20_000  # the least recently measured go first
_SCHEMA = """CREATE TABLE series (
    hardware TEXT NOT NULL, name TEXT NOT NULL, code TEXT NOT NULL, shapes TEXT NOT NULL,
    size INTEGER NOT NULL, flops REAL NOT NULL, count INTEGER NOT NULL, samples TEXT NOT NULL,
    unix_ns INTEGER NOT NULL, PRIMARY KEY (hardware, name, code, shapes))"""

_T = TypeVar("_T")
_log = logging.getLogger("stardial")


class Row(NamedTuple):
    hardware: str
    name: str
    code: str
    """The fingerprint of the body. It is empty for a bus."""
    shapes: str
    size: int
    flops: float
    times: int
    """How often it has been measured."""
    samples: list[int]


_ROW_TYPES = str, str, str, str, int, float, int, list


class _Damaged(StardialError):
    pass


def path() -> Path:
    import platformdirs

    home = environment.path("HOME") or platformdirs.user_cache_dir("stardial")
    return environment.as_path(home) / "models.sqlite"


def read(file: Path) -> list[Row]:
    """Return all rows. A damaged file is renamed, and counts as empty.

    Raises `StardialError` for a file that cannot be used and must be left as it is.
    """

    def attempt() -> list[Row]:
        if not file.exists():  # it has been set aside
            return []
        with _transaction(file, "DEFERRED") as db:
            stored = db.execute("SELECT * FROM series").fetchall() if _has_models(db, file) else []
        return [_checked(row) for row in stored]

    try:
        return _retry_after_damage(file, attempt) if file.exists() else []
    except OSError as error:
        raise StardialError(f"{file}: {error.strerror}") from error


def add(file: Path, rows: Iterable[Row]) -> None:
    """Merge new measurements into the file. Each row holds only what has not been saved before."""
    new = list(rows)

    def change(db: sqlite3.Connection) -> None:
        key = "hardware = ? AND name = ? AND code = ? AND shapes = ?"
        for row in new:
            for old in map(_checked, db.execute(f"SELECT * FROM series WHERE {key}", row[:4])):
                row = row._replace(times=old.times + row.times, samples=old.samples + row.samples)
            values = *row[:-1], json.dumps(row.samples[-KEPT:]), time.time_ns()
            db.execute("INSERT OR REPLACE INTO series VALUES (?,?,?,?,?,?,?,?,?)", values)
        db.execute(
            "DELETE FROM series WHERE rowid IN "
            f"(SELECT rowid FROM series ORDER BY unix_ns DESC LIMIT -1 OFFSET {_MAX_ROWS})"
        )

    read(file)  # finds damage now, or the next reader would discard the new rows with the old
    _write(file, change)


def remove(file: Path, names: Iterable[str]) -> None:
    keys = [(name,) for name in names]
    _write(file, lambda db: db.executemany("DELETE FROM series WHERE name = ?", keys))


def _write(file: Path, change: Callable[[sqlite3.Connection], object]) -> None:
    def attempt() -> None:
        with _transaction(file, "IMMEDIATE") as db:
            if not _has_models(db, file):
                db.execute(_SCHEMA)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {VERSION}")
            change(db)

    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        _retry_after_damage(file, attempt)
    except OSError as error:
        raise StardialError(f"{file}: {error.strerror}") from error


def _retry_after_damage(file: Path, attempt: Callable[[], _T]) -> _T:
    with contextlib.suppress(_Damaged), _locked(file.parent, exclusive=False):
        return attempt()
    with _locked(file.parent, exclusive=True):
        try:
            return attempt()  # another process may have replaced the file meanwhile
        except _Damaged as damage:
            _set_aside(file, damage)
        return attempt()


def _set_aside(file: Path, damage: _Damaged) -> None:
    aside = file.with_name(f"{file.name}.damaged-{time.time_ns()}")
    said = f"{file} is damaged ({printable(str(damage))})"
    try:
        file.rename(aside)
    except OSError as error:
        raise StardialError(f"{said}, and cannot be set aside: {error.strerror}") from error
    _log.warning("stardial: %s, and is now %s", said, aside.name)


@contextlib.contextmanager
def _locked(folder: Path, *, exclusive: bool) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":  # Windows has no flock, and renames no file that is open.
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares it
        yield


@contextlib.contextmanager
def _transaction(file: Path, kind: str) -> Iterator[sqlite3.Connection]:
    try:
        if kind == "DEFERRED":
            with sqlite_files.reading(file, timeout=10) as db:
                yield db
        else:
            with contextlib.closing(sqlite_files.connect(file, "rwc", timeout=10)) as db, db:
                db.execute("PRAGMA synchronous = OFF")
                db.execute(f"BEGIN {kind}")
                yield db
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            raise _Damaged(error) from error
        raise StardialError(f"{file}: {error}") from error
    except UnicodeDecodeError as error:  # SQLite's message quotes a damaged schema
        raise _Damaged(error) from error


def _has_models(db: sqlite3.Connection, file: Path) -> bool:
    """Return False for a new database. Raises for one that is neither new nor in a known format."""
    if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise _Damaged("it is another program's database")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
        raise StardialError(f"{file}: its format, {version}, is newer than this Stardial's")
    return True


def _checked(stored: tuple[object, ...]) -> Row:
    try:
        *fields, text, _ = stored
        row = Row._make([*fields, json.loads(str(text))])
        numbers = row.size, row.flops, row.times - 1, *row.samples
        if (
            tuple(map(type, row)) == _ROW_TYPES
            and row.samples
            and all(0 <= number < 1e30 for number in numbers)
            and all(type(sample) is int for sample in row.samples)
        ):
            return row
    except (TypeError, ValueError):
        pass
    raise _Damaged("a row is not a series of times")
