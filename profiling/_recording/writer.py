"""Writes one run into a profile, in batches, on a thread of its own.

    trace_writer = TraceWriter.into_file(path)
    header = Header.of_this_process(accounts.clock, accounts.origin, gpu_names, settings)
    trace_writer.start_run(header, [WorkerStates(accounts)])
    trace_writer.add(WaitEvent(...))            # any record of _format/events
    trace_writer.tasks.add(id=..., name=...)    # a task; see _format/events/task.py
    trace_writer.close()

Adding an event only extends a list or a text. Four times a second, or sooner if many tasks have
ended, the writer's thread polls its sources and stores the events. A program that submits tasks
faster than that is held back, so memory does not grow. `size_limit.py` bounds the file.

If writing fails, the writer warns once and drops all events from then on.
"""

import logging
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from stardial.profiling._base.locks import new_lock
from stardial.profiling._format.buffer import EventBuffer
from stardial.profiling._format.events import Event
from stardial.profiling._format.events.probe import ProbeEvent
from stardial.profiling._format.events.task import TaskEvents
from stardial.profiling._format.events.transfer import TransferEvent
from stardial.profiling._recording import limit_setting, termination
from stardial.profiling._recording.sinks import RUNS, Batch, FileSink, Header, Sink
from stardial.profiling._recording.switch_interval import SwitchIntervalGuard

_FLUSH_EVERY = 0.25  # seconds
_ROOM_EVERY = 0.02  # seconds between looks at a file that is full
_BACKLOG = 8000  # tasks. Each flush takes the GIL about twenty times, however many it writes.
_SHORTEST_BACKLOG = 2000
_LIMIT_PER_TASK = 2048  # bytes of a file's size limit, so that a batch is a small part of it
_log = logging.getLogger("stardial")

# SQLite must have no file open across a fork, because the child would believe that it held the
# file's locks. Writing holds this lock, and a fork takes it and closes the writers' files.
_no_fork = new_lock()
_writers: set["TraceWriter"] = set()
_failed_writers: set["TraceWriter"] = set()


class EventSource(Protocol):
    """Something that collects events by itself, and hands them over at each flush."""

    def poll(
        self, add: Callable[[Event], None], last: bool, between_steps: Callable[[], None]
    ) -> int:
        """Pass the new events to `add`, and return the instant up to which they are complete.

        `last` is true at the final flush. Call `between_steps` after each step that releases the
        GIL, so that the writer notices when busy threads are holding it up.
        """


class TraceWriter:
    """Owns the writing of one run. Any thread may add events."""

    def __init__(self, sink: Sink) -> None:
        self._buffer = EventBuffer()
        self.add: Callable[[Event], None] = self._buffer.add
        self.tasks: TaskEvents = self._buffer.tasks
        self._probe_details: dict[tuple[str, int], dict[str, Any]] = {}
        self._probe_lock = new_lock()
        self._sink = sink
        self._backlog = _BACKLOG
        if isinstance(sink, FileSink):
            fitting = limit_setting.in_bytes() // _LIMIT_PER_TASK
            self._backlog = min(_BACKLOG, max(_SHORTEST_BACKLOG, fitting))
        self._failed = False
        self._closing = False
        self._flush_now, self._written = threading.Event(), threading.Event()
        self._awaiting_flush: deque[threading.Event] = deque()
        self.await_pending_events: Callable[[], None] = lambda: None
        """Returns once other threads have added the events of all that is seen to have ended."""
        self._thread = threading.Thread(target=self._serve, name="stardial trace", daemon=True)

    @classmethod
    def into_file(cls, path: Path, table: str = RUNS, skip_if_empty: bool = False) -> Self:
        """Return a writer that adds a run to the profile at `path`, creating it if necessary.

        A wrong path raises `ProfileError`. A failing disk only causes a warning. The other
        arguments are those of `FileSink`.
        """
        trace_writer = cls(sink := FileSink(path, table, skip_if_empty))
        with _no_fork:
            try:
                sink.check()
            except (sqlite3.Error, OSError) as error:
                trace_writer._fail(error)
        return trace_writer

    def start_run(self, header: Header, sources: Sequence[EventSource]) -> None:
        """Write the header and start the thread, which polls `sources` at each flush."""
        self._header, self._sources = header, tuple(sources)
        with _no_fork:
            _writers.add(self)
            # The first flush is quick now, while no worker competes for the GIL.
            with SwitchIntervalGuard(time.monotonic()) as guard:
                self._flush(guard, last=False)
        termination.before_sigterm(_flush_before_dying)
        self._thread.start()

    def add_transfer(
        self, src: int, dst: int, data: str, nbytes: int, start: int, end: int, eviction: bool
    ) -> None:
        """Add a `TransferEvent`, for a caller that is also loaded when nothing is traced."""
        self.add(TransferEvent(src, dst, data, nbytes, start, end, eviction))

    def describe_probe(self, probe: str, node: int, details: Mapping[str, Any]) -> None:
        """Add to the details that are stored for a probe on one memory node."""
        with self._probe_lock:
            known = self._probe_details.get((probe, node), {}) | dict(details)
            self._probe_details[probe, node] = known
            self.add(ProbeEvent(probe, node, known))

    def flush(self) -> None:
        """Wait until everything that has ended so far is written.

        The writer's thread does the writing, because Ctrl-C on this one would lose a batch.
        """
        self.await_pending_events()
        self._awaiting_flush.append(written := threading.Event())
        while self._thread.is_alive() and not written.is_set():
            self._flush_now.set()
            written.wait(_FLUSH_EVERY)

    def keep_up(self) -> None:
        """Start a flush if the backlog of tasks is long, and block while it is twice as long."""
        if self.tasks.backlog() > self._backlog and not self._flush_now.is_set():
            self._flush_now.set()
        while self.tasks.backlog() > 2 * self._backlog and self._thread.is_alive():
            self._written.clear()
            self._flush_now.set()
            self._written.wait(_FLUSH_EVERY)

    def close(self) -> None:
        """Write the last batch and stop the thread. Call it after the sources have stopped."""
        self._closing = True
        self._flush_now.set()
        if self._thread.is_alive():
            self._thread.join()
        elif self._thread.ident is None:  # The thread could not be started.
            self._release()

    def _serve(self) -> None:
        last, due = False, time.monotonic() + _FLUSH_EVERY
        while not last:
            if not self._closing:
                self._flush_now.wait(due - time.monotonic())
            self._flush_now.clear()
            began, last = time.monotonic(), self._closing
            awaiting = [self._awaiting_flush.popleft() for _ in range(len(self._awaiting_flush))]
            with _no_fork, SwitchIntervalGuard(min(began, due)) as guard:
                self._flush(guard, last)
            self._await_room(more_to_come=not last)
            for written in (self._written, *awaiting):
                written.set()
            due = began + _FLUSH_EVERY
        self._release()

    def _await_room(self, more_to_come: bool) -> None:
        while isinstance(self._sink, FileSink) and not self._failed:
            try:
                with _no_fork:
                    if self._sink.has_room(more_to_come):
                        return
            except Exception as error:
                self._fail(error)
            time.sleep(_ROOM_EVERY)

    def _release(self) -> None:
        with _no_fork:
            _writers.discard(self)
            _failed_writers.discard(self)
            if isinstance(self._sink, FileSink):
                self._sink.close()
            else:
                self._sink.release()

    def _flush(self, guard: SwitchIntervalGuard, last: bool) -> None:
        try:
            polled = [source.poll(self.add, last, guard.check) for source in self._sources]
            until = max([self._header.origin, *polled])
            batch = Batch(self._buffer.take(), until, time.time_ns(), last)
            if not self._failed:
                self._sink.write(self._header, batch, guard.check)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            # A runtime and its process write to one file, and one warning serves for both.
            if all(str(other._sink) != str(self._sink) for other in _failed_writers):
                _log.warning("stardial: the trace to %s has stopped: %s", self._sink, error)
            _failed_writers.add(self)


def flush_all() -> None:
    for trace_writer in _writers.copy():
        trace_writer.flush()


def _flush_before_dying() -> None:
    for trace_writer in list(_writers):
        trace_writer.flush()
        if trace_writer._closing:  # Its last batch is still to come.
            trace_writer.close()


def _before_fork() -> None:
    _no_fork.acquire()
    for trace_writer in _writers:
        trace_writer._sink.release()


def _in_child() -> None:
    _writers.clear()
    _failed_writers.clear()
    _no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_no_fork.release, after_in_child=_in_child
    )
