"""A worker's states in order, kept for the trace until it takes them."""

from typing import NamedTuple


class Drained(NamedTuple):
    start: int
    entries: list[int]
    """Back-to-back intervals from `start`, each 10 * duration + state."""
    last_state: int
    last_start: int
    last_end: int


class StateLog:
    """Under its account's lock."""

    __slots__ = ("_entries", "_since", "_start", "_state")

    def __init__(self, now: int, state: int) -> None:
        self._start = self._since = now
        self._state = state
        self._entries: list[int] = []

    def enter(self, now: int, state: int) -> None:
        if state != self._state:
            if now != self._since:
                self._entries.append((now - self._since) * 10 + self._state)
                self._since = now
            self._state = state

    def drain(self, until: int) -> Drained:
        drained = Drained(self._start, self._entries, self._state, self._since, until)
        self._start, self._entries = self._since, []
        return drained
