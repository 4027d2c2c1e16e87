"""Records the whole process into a profile, whether or not it has a runtime.

`stardial run`, `profiling.record` and every traced runtime each hold a share in the recording for
their file. So a file has one recording of this process at a time, which lasts while any share does.
"""

import atexit
import os
from pathlib import Path
from typing import Final

from stardial.profiling._base.child_exit import at_child_exit
from stardial.profiling._base.clock import host_clock
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.locks import new_rlock
from stardial.profiling._probes.activity import devices, opening
from stardial.profiling._probes.sampler import control
from stardial.profiling._recording.sinks import PROCESSES, Header
from stardial.profiling._recording.sources.activity_source import ActivitySource
from stardial.profiling._recording.sources.pool_source import PoolSource
from stardial.profiling._recording.sources.region_source import RegionSource
from stardial.profiling._recording.sources.source_files import SourceFiles
from stardial.profiling._recording.sources.thread_source import ThreadSource
from stardial.profiling._recording.writer import TraceWriter

SAMPLE_RATE: Final = 200
"""The default under `stardial run` and `profiling.record`."""
_PATIENCE = 5.0  # seconds that the end of a recording waits for the operations in flight

_lock = new_rlock()
_recordings: dict[str, "_Recording"] = {}


class Share:
    """Keeps the process's recording into a file going until `release`, or until the exit."""

    def __init__(self, path: Path, sample_rate: int = 0, even_without_gpu: bool = False) -> None:
        """Join this process's recording into `path`, and start it if necessary.

        Unless `even_without_gpu`, a process with no samples, regions or GPU work is left out.
        """
        self._key = os.path.realpath(path)
        with _lock:
            is_for_a_runtime = not sample_rate and not control.is_sampling_for(self._key)
            needed = even_without_gpu or is_for_a_runtime or _own_rate(path, sample_rate)
            needed = needed or devices.driver()
            if self._key not in _recordings and needed:
                _recordings[self._key] = _Recording(path, sample_rate, even_without_gpu)
            self._recording = _recordings.get(self._key)
            if self._recording is not None:
                self._recording.shares.add(self)

    def release(self) -> None:
        """Give up the share, and end the recording if it was the last.

        Releasing it again does nothing, and neither does releasing it in a forked child.
        """
        with _lock:
            recording = self._recording
            if recording is not None and _recordings.get(self._key) is recording:
                recording.shares.discard(self)
                if not recording.shares:
                    recording.close()
                    del _recordings[self._key]


def is_recording_into(path: Path) -> bool:
    return os.path.realpath(path) in _recordings


def _own_rate(path: Path, default: int) -> int:
    """Return the sample rate, or 0 if an ancestor already stores this process's samples there."""
    return 0 if control.is_sampling_for(os.path.realpath(path)) else opening.settings(default)[1]


class _Recording:
    def __init__(self, path: Path, sample_rate: int, even_without_gpu: bool) -> None:
        self.shares: set[Share] = set()
        self._writer = TraceWriter.into_file(path, PROCESSES, skip_if_empty=not even_without_gpu)
        header = Header.of_this_process(host_clock, host_clock(), [], {})
        files = SourceFiles()
        try:
            self._source = ActivitySource(opening.open_stream(), header.origin, files)
        except ProbeUnavailable as error:
            self._source = ActivitySource(str(error), header.origin, files)
        self._pools = [PoolSource()] if sample_rate else []  # A traced runtime gives no rate.
        rate = _own_rate(path, sample_rate)
        self._threads = [ThreadSource(os.path.realpath(path), rate, files)] if rate else []
        self._regions = RegionSource(os.path.realpath(path))
        atexit.register(self.close)
        self._child_exit = at_child_exit(self.close, priority=0)
        try:
            self._start(header)
        except BaseException:
            self.close()
            raise

    def _start(self, header: Header) -> None:
        self._writer.start_run(header, [self._regions, self._source, *self._pools, *self._threads])
        for source in self._threads:
            source.start()
            if source.destination is not None:
                self._regions.follow_descendants(source.destination)

    def close(self) -> None:
        for threads in self._threads:
            threads.stop()
        self._regions.stop()
        for source in self._pools:
            source.stop()
        try:
            self._source.stop(_PATIENCE)
        finally:
            self._writer.close()
            self._source.close()  # in case the writer never made its last poll
            atexit.unregister(self.close)
            if self._child_exit is not None:
                self._child_exit.cancel()


def _forget_after_fork() -> None:
    global _lock
    _lock = new_rlock()
    for recording in _recordings.values():
        atexit.unregister(recording.close)
    _recordings.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
