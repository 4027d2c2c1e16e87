"""Keeps a profile within `STARDIAL_TRACE_LIMIT` while it is being written.

When the file nears its limit, a helper process replaces the oldest detail by its totals
(`_trimming/trim.py`). That takes NumPy, CPU time and a good deal of memory, none of which should be
the traced program's. The writer only waits for it if the next batch might not fit.
"""

import json
import logging
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import Final

from stardial.profiling._base.errors import ProfileError
from stardial.profiling._format import checkpoints
from stardial.profiling._recording import limit_setting

# The helper prints one of these last. Its exit status is lost if the program reaps its children.
DONE: Final = "done"
NOTHING_TO_DROP: Final = "nothing to drop"

_MARGIN = 4  # batches to keep room for: there may be several writers, and a late batch is larger
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from stardial.profiling._trimming import trim; trim.main(*sys.argv[2:])"
)
_log = logging.getLogger("stardial")
_helpers: dict[Path, "subprocess.Popen[bytes]"] = {}
"""A runtime and its process write to one file, and share a helper."""
_allowances: dict[Path, int] = {}
"""By how much each file may exceed the limit, because it holds so much that cannot be dropped."""


class SizeLimit:
    """One writer's part in keeping a profile within its limit.

    Its methods are called under the lock that keeps forks out.
    """

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._asked = limit_setting.in_bytes()
        self._size: checkpoints.Size | None = None
        self._growth = 0
        """The most that the file has lately grown from one batch to the next."""

    @property
    def _limit(self) -> checkpoints.Limit:
        return checkpoints.Limit(self._asked + _allowances.get(self._path, 0))

    def after_batch(self, connection: sqlite3.Connection) -> None:
        """Note the file's size, and add a checkpoint if one is due.

        Call this inside the batch's transaction.
        """
        size, step = checkpoints.size_of(connection), self._limit.step
        before = self._size or size
        if self._size is None or size.used // step != before.used // step:
            checkpoints.add(connection, size.used, step)
        self._size, self._growth = size, max(size.used - before.used, self._growth * 15 // 16)

    @property
    def needs_attention(self) -> bool:
        """Tell, without reading the file, whether to call `has_room`."""
        size, limit = self._size, self._limit
        is_large = size is not None and (size.used > limit.high or size.file > limit.size)
        return is_large or self._path in _helpers

    def has_room(self, connection: sqlite3.Connection, more_to_come: bool) -> bool:
        """Start the helper if it is needed, and tell whether the writer may go on meanwhile."""
        self._size = size = checkpoints.size_of(connection)
        if self._path in _helpers and _helpers[self._path].poll() is not None:
            self._collect_helper(size.used)
        limit = self._limit
        must_shrink = checkpoints.must_shrink(connection, size, limit)
        expected = size.used + min(_MARGIN * self._growth * more_to_come, limit.size - limit.high)
        fits = expected <= limit.size and not must_shrink
        if self._path not in _helpers and (not fits or (more_to_come and size.used > limit.high)):
            try:
                _helpers[self._path] = _start_helper(self._path, limit.size)
            except OSError as error:
                raise _failure(str(error)) from error
        return fits

    def close(self) -> None:
        """Stop the helper, which first finishes what it has begun."""
        if (helper := _helpers.pop(self._path, None)) is not None:
            helper.terminate()
            helper.communicate()

    def _collect_helper(self, used: int) -> None:
        helper = _helpers.pop(self._path)
        last_line = helper.communicate()[0].decode(errors="replace").strip().rpartition("\n")[2]
        if last_line == NOTHING_TO_DROP:
            if self._path not in _allowances:
                _log.warning(
                    "stardial: %s will exceed STARDIAL_TRACE_LIMIT, because its names, stacks and "
                    "source files nearly fill it, and those cannot be dropped",
                    self._path,
                )
            _allowances[self._path] = max(used, _allowances.get(self._path, 0) + self._limit.step)
        # Whoever stops a service may send SIGTERM to all its processes.
        elif last_line != DONE and helper.returncode != -signal.SIGTERM:
            raise _failure(last_line or f"the helper process ended with status {helper.returncode}")


def _failure(reason: str) -> ProfileError:
    return ProfileError(
        f"it has reached STARDIAL_TRACE_LIMIT, and its oldest detail cannot be dropped ({reason})"
    )


def _start_helper(path: Path, limit: int) -> "subprocess.Popen[bytes]":
    """Start the process that drops the profile's oldest detail.

    `-I` keeps `stardial run` from recording it, and a session of its own keeps Ctrl-C away.
    """
    if getattr(sys, "frozen", False):  # Then `sys.executable` is the program itself.
        raise _failure("a frozen program has no Python to do that with")
    search_path = json.dumps([folder for folder in sys.path if isinstance(folder, str)])
    return subprocess.Popen(
        [sys.executable, "-I", "-Wignore", "-c", _PROGRAM, search_path, path, str(limit)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        start_new_session=True,
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.clear)
