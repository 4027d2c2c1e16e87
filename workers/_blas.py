"""Limits BLAS and OpenMP to one thread while a runtime has several CPU workers.

Otherwise each of n workers would start n BLAS threads, and all would compete for n cores. BLAS's
limit applies to the whole process, so all runtimes share it, and it is lifted when the last ends.
OpenMP's applies to one thread, so it is set only on the workers, and ends with them.

A worker looks for new libraries before a task, if anything has been imported since its last one.
"""

import functools
import logging
import os
import sys
import threading
from typing import Any

from stardial.profiling._base.after_import import call_after_import
from stardial.profiling._base.locks import new_lock

_log = logging.getLogger("stardial")
_lock = new_lock()
_holders: set[object] = set()
# Each limited library and its original number of threads, by file path.
_limited: dict[str, tuple[Any, int]] = {}
_found: list[Any] = []
_modules_seen = 0
# A task that imports one of these usually calls it too, so the next task would be too late.
_THREADED_PACKAGES = ("scipy.linalg", "sklearn", "torch", "xgboost", "lightgbm", "faiss")


class _Thread(threading.local):
    limits_openmp = False


this_thread = _Thread()


def limit(holder: object) -> None:
    """Limit BLAS to one thread until `restore` is called with the same `holder`."""
    with _lock:
        _holders.add(holder)
    refresh()
    _refresh_after_imports()


@functools.cache
def _refresh_after_imports() -> None:
    call_after_import(dict.fromkeys(_THREADED_PACKAGES, lambda _: refresh()))


def refresh() -> None:
    """Limit newly loaded libraries too. Each worker calls this: OpenMP's limit is per thread."""
    with _lock:
        if not (_holders or this_thread.limits_openmp):
            return
        try:
            _limit_all()
        except Exception as error:
            _log.warning("stardial: a library could not be kept to one thread a worker: %r", error)


def _limit_all() -> None:
    from threadpoolctl import ThreadpoolController  # a single worker never needs it

    global _modules_seen
    if _modules_seen != len(sys.modules):  # the search takes milliseconds
        _modules_seen = len(sys.modules)
        _found[:] = ThreadpoolController().lib_controllers
    for library in _found:
        if library.user_api == "openmp":
            if this_thread.limits_openmp:
                _set_threads(library, 1)
        elif _holders and library.filepath not in _limited:
            _limited[library.filepath] = library, library.num_threads
            _set_threads(library, 1)
    for library, _ in _limited.values():
        # Unless a BLAS uses pthreads, its limit may be per thread, so each worker sets it again.
        if getattr(library, "threading_layer", None) != "pthreads":
            _set_threads(library, 1)


def restore(holder: object) -> None:
    with _lock:
        _holders.discard(holder)
        if not _holders:
            for library, threads in _limited.values():
                _set_threads(library, threads)
            _limited.clear()


def _forget_after_fork() -> None:
    """Reset the state in a forked child, where a thread that is gone may hold the lock."""
    global _lock
    _lock = new_lock()
    _holders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def _set_threads(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    # Newer threadpoolctl lets only one thread set OpenBLAS's limit, until it gives up control.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()
