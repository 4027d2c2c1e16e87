"""Reads the journal that one process's sampler appends to.

A journal is a sequence of entries. Besides the definitions of `activity/definitions.py`, there is
one for each thread's name, and one for each round of samples. That holds a `USAGE` record, and then
a `STATE_CHANGES` record for each thread that changed (`_format/threads.py`).

What has been read is cut out of the file, so a journal takes little room however long it gets.
"""

import os
import struct
from typing import NamedTuple

from stardial.profiling._format.threads import USAGE
from stardial.profiling._probes import _native
from stardial.profiling._probes.activity.definitions import Decoder, Definitions

_NAME, _ROUND = 4, 5
_HEADER = struct.Struct("III")
_TIME_AND_RESIDENT = struct.Struct("qq")


class Additions(NamedTuple):
    """What a journal has gained. The records' `process` fields are still 0."""

    definitions: Definitions
    names: dict[int, str]
    """By the threads' native ids."""
    state_changes: bytearray
    usage: bytearray


class Journal:
    def __init__(self, path: str) -> None:
        """Prepare to read a journal. Raises `ValueError` if the file's name is not a journal's."""
        self.path = path
        self.start, self.pid, self._is_forked = map(int, os.path.basename(path).split("-"))
        self.until = self.start
        self.rounds = 0
        self.inherited_bytes = 0
        self._position = 0
        self._decoder = Decoder()

    def read(self) -> Additions | None:
        """Return what the journal has gained since the last call, or `None` if it has not grown."""
        log = _native.read_journal(os.fsencode(self.path), self._position)
        definitions, changes, usage = bytearray(), bytearray(), bytearray()
        names: dict[int, str] = {}
        position, last_round = 0, None
        while position + _HEADER.size <= len(log):
            what, number, size = _HEADER.unpack_from(log, position)
            start = position + _HEADER.size
            if start + size > len(log):  # It is still being written.
                break
            if what == _ROUND:
                if self._is_forked and not self.rounds:
                    self.inherited_bytes = _TIME_AND_RESIDENT.unpack_from(log, start)[1]
                if number:  # The usage has changed notably.
                    usage += log[start : start + USAGE.size]
                changes += log[start + USAGE.size : start + size]
                self.rounds, last_round = self.rounds + 1, start
            elif what == _NAME:
                names[number] = log[start : start + size].decode(errors="ignore")
            else:
                definitions += log[position : start + size]
            position = start + size
        self._position += position
        if last_round is not None:
            self.until = _TIME_AND_RESIDENT.unpack_from(log, last_round)[0]
        if not position:
            return None
        return Additions(self._decoder.decode(bytes(definitions)), names, changes, usage)

    def is_abandoned(self) -> bool:
        """Tell whether its process has ended."""
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False
