"""Performance models between runs: one SQLite file, which any number of processes may share."""

import contextlib
import json
import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from stardial._scheduling.estimates import KEPT
from stardial.profiling import _environment
from stardial.profiling._errors import StardialError

APPLICATION_ID = 0x53444C4D  # "SDLM"
VERSION = 1
_MAX_ROWS = 20_000  # the least recently measured go first
_SCHEMA = """CREATE TABLE series (
    hardware TEXT NOT NULL, name TEXT NOT NULL, code TEXT NOT NULL, shapes TEXT NOT NULL,
    size INTEGER NOT NULL, flops REAL NOT NULL, count INTEGER NOT NULL, samples TEXT NOT NULL,
    unix_ns INTEGER NOT NULL, PRIMARY KEY (hardware, name, code, shapes))"""

_log = logging.getLogger("stardial")


class Row(NamedTuple):
    hardware: str
    name: str
    code: str
    """Empty for a bus."""
    shapes: str
    size: int
    flops: float
    times: int
    """How often it has been measured."""
    samples: list[int]


class _Damaged(Exception):
    pass


def path() -> Path:
    import platformdirs

    home = _environment.text("HOME") or platformdirs.user_cache_dir("stardial")
    return Path(home).expanduser() / "models.sqlite"


def read(file: Path) -> list[Row]:
    """A damaged file is set aside. Raises `StardialError` for one that must be left as it is."""
    try:
        if not file.exists():
            return []
        with _opened(file) as connection:
            return [_checked(row) for row in connection.execute("SELECT * FROM series")]
    except _Damaged as error:
        aside = file.with_name(f"{file.name}.damaged-{time.time_ns()}")
        with contextlib.suppress(OSError):  # another process was first, or nothing can be saved
            file.rename(aside)
        _log.warning("stardial: %s is damaged (%s), and is now %s", file, error, aside.name)
        return []
    except OSError as error:
        raise StardialError(f"{file}: {error.strerror}") from error


def add(file: Path, rows: Iterable[Row]) -> None:
    """Each row has only what is new, which joins what is in the file by now."""
    with _changing(file) as connection:
        for row in rows:
            key = "hardware = ? AND name = ? AND code = ? AND shapes = ?"
            for old in map(
                _checked, connection.execute(f"SELECT * FROM series WHERE {key}", row[:4])
            ):
                row = row._replace(times=old.times + row.times, samples=old.samples + row.samples)
            values = *row[:-1], json.dumps(row.samples[-KEPT:]), time.time_ns()
            connection.execute("INSERT OR REPLACE INTO series VALUES (?,?,?,?,?,?,?,?,?)", values)
        connection.execute(
            "DELETE FROM series WHERE rowid IN "
            f"(SELECT rowid FROM series ORDER BY unix_ns DESC LIMIT -1 OFFSET {_MAX_ROWS})"
        )


def remove(file: Path, names: Iterable[str]) -> None:
    with _changing(file) as connection:
        connection.executemany("DELETE FROM series WHERE name = ?", ((name,) for name in names))


@contextlib.contextmanager
def _changing(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with _opened(file, "IMMEDIATE") as connection:
            yield connection
    except (OSError, _Damaged) as error:
        raise StardialError(f"{file}: {error}") from error


@contextlib.contextmanager
def _opened(file: Path, lock: str = "") -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(file, timeout=10, isolation_level=None)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(f"BEGIN {lock}")
            kind, version = (
                db.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version")
            )
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                db.execute(_SCHEMA if lock else _SCHEMA.replace("TABLE", "TEMP TABLE"))
                for pragma in (
                    (f"application_id = {APPLICATION_ID}", f"user_version = {VERSION}")
                    if lock
                    else ()
                ):
                    db.execute(f"PRAGMA {pragma}")
            elif kind != APPLICATION_ID:
                raise _Damaged("it is another program's database")
            elif version > VERSION:
                raise StardialError(f"{file}: its format, {version}, is newer than this Stardial's")
            yield db
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            raise _Damaged(error) from error
        raise StardialError(f"{file}: {error}") from error
    except UnicodeDecodeError as error:  # SQLite's message quotes a damaged schema
        raise _Damaged(error) from error


def _checked(stored: tuple[object, ...]) -> Row:
    try:
        *fields, text, _ = stored
        row = Row._make([*fields, json.loads(str(text))])
        numbers = row.size, row.flops, row.times - 1, *row.samples
        if (
            [*map(type, row)] == [*[str] * 4, int, float, int, list]
            and row.samples
            and all(0 <= number < 1e30 for number in numbers)
            and all(type(sample) is int for sample in row.samples)
        ):
            return row
    except (TypeError, ValueError):
        pass
    raise _Damaged("a row is not a series of times")
