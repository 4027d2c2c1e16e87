"""Feeds the trace with the samples of this process's threads, and of its descendants'."""

import contextlib
import itertools
import os
import shutil
import tempfile
from array import array
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple

from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._format.activity import Layout
from stardial.profiling._format.events import Event
from stardial.profiling._format.events.process.chunk import chunks_of
from stardial.profiling._format.events.process.sampled_process import SampledProcessEvent
from stardial.profiling._format.events.process.sampling import SamplingEvent
from stardial.profiling._format.events.process.thread_name import ThreadNameEvent
from stardial.profiling._format.threads import STATE_CHANGES, USAGE
from stardial.profiling._probes.sampler import control
from stardial.profiling._recording.sources.sampled_stacks import SampledStacks, Translation
from stardial.profiling._recording.sources.source_files import SourceFiles

if TYPE_CHECKING:
    from stardial.profiling._probes.sampler.journal import Journal

SCRATCH_VARIABLE: Final = "_STARDIAL_SCRATCH"
"""Names a folder for the journals that `stardial run` removes, even if the program is killed."""


class _Followed(NamedTuple):
    number: int
    journal: "Journal"
    ids: Translation


class ThreadSource:
    """An `EventSource`. If the sampler cannot start, it stores the reason."""

    def __init__(self, profile: str, rate: int, source_files: SourceFiles) -> None:
        self._stacks = SampledStacks(source_files)
        self._status = SamplingEvent(rate)
        self._stored_status: SamplingEvent | None = None
        self._followed: dict[str, _Followed] = {}
        self._numbers = itertools.count()
        self._profile = profile
        self.destination: control.Destination | None = None

    def start(self) -> None:
        try:
            scratch = os.environ.get(SCRATCH_VARIABLE, "")
            folder = tempfile.mkdtemp("", "stardial-", scratch if os.path.isdir(scratch) else None)
            destination = control.Destination(int(self._status.rate), folder, self._profile)
            try:
                self._follow(folder, control.add(destination))
            except ProbeUnavailable:
                shutil.rmtree(folder)
                raise
            self.destination = destination
        except (ProbeUnavailable, OSError) as error:
            self._status = self._status._replace(failure=str(error))

    def stop(self) -> None:
        if self.destination is not None:
            self._note_failure()
            control.remove(self.destination)

    def poll(
        self, add: Callable[[Event], None], last: bool, between_steps: Callable[[], None]
    ) -> int:
        until = 0
        if self.destination is not None:
            self._note_failure()
            try:
                until = self._read_journals(self.destination.folder, add, between_steps)
            except OSError as error:
                failure = f"the sampler's temporary files cannot be read ({error.strerror})"
                self._status = self._status._replace(failure=failure)
            if last:  # A descendant that is still running stops sampling when its journal is gone.
                shutil.rmtree(self.destination.folder, ignore_errors=True)
        if self._status != self._stored_status:
            self._stored_status = self._status
            add(self._status)
        return until

    def _note_failure(self) -> None:
        if failure := control.failure():
            self._status = self._status._replace(failure=failure)

    def _follow(self, folder: str, name: str) -> None:
        from stardial.profiling._probes.sampler.journal import Journal

        journal, number = Journal(os.path.join(folder, name)), next(self._numbers)
        self._followed[name] = _Followed(number, journal, Translation(is_child=number > 0))

    def _read_journals(
        self, folder: str, add: Callable[[Event], None], between_steps: Callable[[], None]
    ) -> int:
        for name in sorted(set(os.listdir(folder)) - self._followed.keys()):
            with contextlib.suppress(ValueError):
                self._follow(folder, name)
        between_steps()
        changes, usage, until = bytearray(), bytearray(), 0
        for name, (number, journal, ids) in list(self._followed.items()):
            has_ended = journal.is_abandoned()
            if (additions := journal.read()) is None:
                if has_ended:
                    os.unlink(self._followed.pop(name).journal.path)
                continue
            self._stacks.learn(additions.definitions, ids, add)
            stacks = _column(additions.state_changes, STATE_CHANGES, "stack")
            stacks[:] = array("I", map(ids.stacks.get, stacks, itertools.repeat(0)))
            changes += _of_process(additions.state_changes, STATE_CHANGES, number)
            usage += _of_process(additions.usage, USAGE, number)
            for native_id, thread_name in additions.names.items():
                add(ThreadNameEvent(number, native_id, thread_name))
            figures = journal.start, journal.until, journal.rounds, journal.inherited_bytes
            add(SampledProcessEvent(number, journal.pid, *figures))
            until = max(until, journal.until)
            between_steps()
        for chunk in (*chunks_of(bytes(changes), STATE_CHANGES), *chunks_of(bytes(usage), USAGE)):
            add(chunk)
        return until


def _column(records: bytearray, layout: Layout, field: str) -> memoryview:
    """Return a writable view of a 32-bit field. NumPy must not be imported into the program."""
    before = itertools.takewhile(lambda name: name != field, layout.fields)
    offset = sum(int(layout.fields[name][1:]) for name in before)
    return memoryview(records).cast("I")[offset // 4 :: layout.size // 4]


def _of_process(records: bytearray, layout: Layout, number: int) -> bytearray:
    column = _column(records, layout, "process")
    column[:] = array("I", [number]) * len(column)
    return records
