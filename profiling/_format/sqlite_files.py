"""Opens SQLite files wherever users keep them: on network file systems, and in read-only folders.

Both profiles and performance models are opened through this module.
"""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

# A killed writer leaves a log or a journal, and SQLite must write in order to recover from it. It
# also fails on a file system without locks or shared memory.
_CANNOT_READ_IN_PLACE = (
    "SQLITE_READONLY",
    "SQLITE_CANTOPEN",
    "SQLITE_IOERR_SHM",
    "SQLITE_IOERR_LOCK",
    "SQLITE_IOERR_RDLOCK",
    "SQLITE_IOERR_DELETE",
)


class _Reader(sqlite3.Connection):
    """A connection that closes its cursors with itself.

    Otherwise a half-read one keeps the file locked for as long as a traceback refers to it.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cursors = weakref.WeakSet[sqlite3.Cursor]()

    def execute(self, *args: Any) -> sqlite3.Cursor:
        self._cursors.add(cursor := super().execute(*args))
        return cursor

    def close(self) -> None:
        while self._cursors:
            self._cursors.pop().close()
        super().close()


def connect(
    path: Path, mode: str, timeout: float, factory: type[sqlite3.Connection] = sqlite3.Connection
) -> sqlite3.Connection:
    """Open a file in one of SQLite's modes: ro, rw or rwc. The caller begins each transaction."""
    return sqlite3.connect(
        f"{uri(path.absolute())}?mode={mode}",
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
        factory=factory,
    )


def uri(path: PurePath) -> str:
    """Return a URI without a host, which SQLite refuses. A UNC path's server joins the path."""
    rest = path.as_uri().removeprefix("file://")
    return f"file://{rest}" if rest.startswith("/") else f"file:////{rest}"


@contextlib.contextmanager
def reading(path: Path, timeout: float) -> Iterator[sqlite3.Connection]:
    """Yield a connection in a read transaction, even if the file's writer was killed.

    If that takes a recovery that cannot be made in place, it is made on a temporary copy.
    """
    with contextlib.ExitStack() as stack:
        try:
            connection = _begin_in_place(path, timeout)
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith(_CANNOT_READ_IN_PLACE):
                raise
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stardial-"))
            connection = _begin(_copied(path, Path(folder, "copy")), "rw", timeout)
        yield stack.enter_context(contextlib.closing(connection))


def _begin_in_place(path: Path, timeout: float) -> sqlite3.Connection:
    try:
        return _begin(path, "ro", timeout)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
            raise
    return _begin(path, "rw", timeout)  # This undoes the transaction that was cut short.


def _begin(path: Path, mode: str, timeout: float) -> sqlite3.Connection:
    connection = connect(path, mode, timeout, _Reader)
    try:
        connection.execute("BEGIN")
        connection.execute("PRAGMA schema_version").fetchone()  # The first read takes the lock.
    except BaseException:
        connection.close()
        raise
    return connection


def _copied(path: Path, copy: Path) -> Path:
    """Copy a database with its log or journal.

    On POSIX, closing the file drops this process's locks on it. But a process that cannot recover
    the file in place cannot be writing it either.
    """
    real = os.path.realpath(path)
    shutil.copyfile(real, copy)
    for suffix in ("-wal", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(f"{real}{suffix}", f"{copy}{suffix}")
    return copy
