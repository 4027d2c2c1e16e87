"""Runs this process's sampler while any recording wants it, and starts it in child processes.

A forked child inherits the destinations. A new Python process learns of them from the environment
under `stardial run`, and otherwise from `multiprocessing`. Every such process imports this module
before its program starts, so it imports little.
"""

import os
import re
import sys
import threading
import time
import warnings
from typing import Any, Final, NamedTuple

from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.locks import new_rlock
from stardial.profiling._probes.extension import NO_COMPILER, native_module

VARIABLE: Final = "_STARDIAL_JOURNALS"

# Stardial's threads that never run the user's code. They are not sampled.
_SERVICE = re.compile(r"stardial (?!(CPU|CUDA) \d+$)")
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"


class Destination(NamedTuple):
    """A recording that wants samples."""

    rate: int
    folder: str
    """Where each process puts its journal."""
    profile: str
    """The real path of the profile that they end up in."""


_lock = new_rlock()
_journals: dict[Destination, str] = {}
destinations: Final = _journals.keys()
_is_hooked = False


def add(destination: Destination) -> str:
    """Start sampling into a new journal, and return its name. Raises `ProbeUnavailable`."""
    if native_module() is None:
        raise ProbeUnavailable(NO_COMPILER)
    with _lock:
        _hook()
        try:
            _journals[destination] = _new_journal(destination, is_forked=False)
            _restart()
        except OSError as error:
            remove(destination)
            raise ProbeUnavailable(error.strerror or str(error)) from error
        return os.path.basename(_journals[destination])


def remove(destination: Destination) -> None:
    """Take a last sample for a destination, and stop writing to it."""
    with _lock:
        if _journals.pop(destination, None) is not None:
            _try_to_restart()


def is_sampling_for(profile: str) -> bool:
    return any(destination.profile == profile for destination in list(_journals))


def failure() -> str | None:
    """Say why the sampler has stopped by itself, if it has."""
    from stardial.profiling._probes import _native

    error = _native.sampling_error()
    return f"the sampler cannot write its temporary file ({os.strerror(error)})" if error else None


def announce_in_environment() -> None:
    """Have the Python processes that this one starts under `stardial run` join its recording."""
    for destination in list(_journals)[:1]:
        os.environ[VARIABLE] = f"{destination.rate} {destination.folder}"


def follow_environment(profile: str) -> None:
    """Join the recording that an ancestor has announced, if any."""
    rate, _, folder = os.environ.get(VARIABLE, "").partition(" ")
    if rate.isdecimal():
        _follow([Destination(int(rate), folder, profile)])


def announce_to_multiprocessing() -> None:
    """Have the processes that `multiprocessing` starts join this one's recordings.

    Each `Process` copies its creator's `_config`, and is pickled with it to reach its process.
    Unlike a variable, that also gets through a fork server that is already running.
    """
    import multiprocessing

    process: Any = multiprocessing.current_process()
    process._config["stardial"] = _Announcement()


class _Announcement:
    def __reduce__(self) -> tuple[Any, ...]:
        return _follow, (list(_journals),)


def _follow(announced: list[Destination]) -> _Announcement:
    for destination in announced:
        try:
            if destination not in _journals:
                add(destination)
        except ProbeUnavailable:  # The recording has ended, or this Python cannot be sampled.
            continue
    return _Announcement()


def _new_journal(destination: Destination, is_forked: bool) -> str:
    path = os.path.join(destination.folder, f"{time.monotonic_ns()}-{os.getpid()}-{is_forked:d}")
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    return path


def _restart() -> None:
    from stardial.profiling._probes import _native

    _native.stop_sampling()
    if _journals:
        for thread in threading.enumerate():
            _tell_name(thread)
        period = round(1e9 / max(destination.rate for destination in _journals))
        _native.start_sampling(period, tuple(map(os.fsencode, _journals.values())))


def _try_to_restart() -> None:
    try:
        _restart()
    except OSError:
        _journals.clear()


def _tell_name(thread: threading.Thread) -> None:
    from stardial.profiling._probes import _native

    if thread.native_id is not None:
        name = thread.name.replace("\0", " ").encode(errors="replace")
        _native.set_thread_name(thread.native_id, name, bool(_SERVICE.match(thread.name)))


def _hook() -> None:
    """Install the hooks that tell the sampler of forks and of each new thread's name.

    Only the thread itself can tie its name to its id.
    """
    global _is_hooked
    if _is_hooked:
        return
    _is_hooked = True
    thread_class: Any = threading.Thread
    set_native_id, name = thread_class._set_native_id, thread_class.name

    def set_native_id_and_tell_name(thread: threading.Thread) -> None:
        set_native_id(thread)
        if _journals:
            _tell_name(thread)

    def rename(thread: threading.Thread, new_name: str) -> None:
        name.fset(thread, new_name)
        if _journals and thread in threading.enumerate():
            _tell_name(thread)

    thread_class._set_native_id = set_native_id_and_tell_name
    thread_class.name = name.setter(rename)
    os.register_at_fork(after_in_child=_continue_in_child)
    if sys.version_info >= (3, 12):
        os.register_at_fork(before=_warn_only_of_the_programs_threads)


def _warn_only_of_the_programs_threads() -> None:
    """Silence Python's warning about forking with threads, if the only others are Stardial's."""
    ours = 1 + sum(bool(_SERVICE.match(thread.name)) for thread in threading.enumerate())
    try:
        is_alone = bool(_journals) and len(os.listdir("/proc/self/task")) - ours <= 1
    except OSError:
        return
    filters: Any = warnings.filters
    rule = "ignore", re.compile(_FORK_WARNING, re.IGNORECASE), DeprecationWarning, None, 0
    if is_alone and rule not in filters:
        warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
    elif not is_alone and rule in filters:
        filters.remove(rule)


def _continue_in_child() -> None:
    global _lock
    _lock = new_rlock()
    inherited, forker = list(_journals), sys._getframe().f_back
    _journals.clear()
    if forker is not None and forker.f_globals.get("__name__") == "subprocess":
        return  # It only runs a `preexec_fn`, and then becomes another program.
    for destination in inherited:
        try:
            _journals[destination] = _new_journal(destination, is_forked=True)
        except OSError:  # The recording has ended.
            continue
    if _journals:
        thread: Any = threading.current_thread()
        thread._set_native_id()  # Some versions of Python leave it the id of its parent.
        _try_to_restart()
