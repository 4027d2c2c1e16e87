"""Counts CPU events on one thread, between `begin` and `end`."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._probes.counters import events, perf
from stardial.profiling._probes.counters.events import Event

_INTERRUPTED = (
    "for part of the time another profiler had the CPU's counters, or the thread was on a hybrid "
    "CPU's other kind of core"
)


class Counts(NamedTuple):
    """The counts, and the reason for each that is `None`, by the event names that the user gave."""

    values: Mapping[str, int | None]
    reasons: Mapping[str, str]


class _Source(Protocol):
    events: list[Event]

    def add(self, event: Event) -> None: ...
    def read(self) -> Sequence[int]: ...
    def close(self) -> None: ...


class _RusageGroup:
    """Reads events from `getrusage`, with the same interface as `perf.Group`."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._fields: list[list[str]] = []

    def add(self, event: Event) -> None:
        try:
            from resource import RUSAGE_THREAD, getrusage
        except ImportError:
            raise ProbeUnavailable("this system does not count it by thread; use Linux") from None
        self._usage = functools.partial(getrusage, RUSAGE_THREAD)
        self.events.append(event)
        self._fields.append([f for n, f in enumerate(events.USAGE_FIELDS) if event.config >> n & 1])

    def read(self) -> Sequence[int]:
        usage = self._usage()
        return [0, *(sum([getattr(usage, field) for field in fields]) for fields in self._fields)]

    def close(self) -> None:
        pass


class ThreadCounters:
    """A set of event counters. Create it and use it on the thread that is to be counted."""

    def __init__(self, names: Sequence[str]) -> None:
        self.unavailable: dict[str, str] = {}
        self.events: dict[str, Event] = {}
        self._blank: dict[str, int | None] = dict.fromkeys(names)
        # Hardware events have a group of their own. They may have to wait for free counters, and
        # would make the rest of their group wait too.
        usage, software, hardware = _RusageGroup(), perf.Group(), perf.Group()
        places: dict[_Source, list[tuple[str, int]]] = {}
        for name in names:
            try:
                event = self.events[name] = events.find(name)
                by_type: dict[int, _Source] = {events.USAGE: usage, events.SOFTWARE: software}
                source = by_type.get(event.type, hardware)
                if event not in source.events:
                    source.add(event)
                places.setdefault(source, []).append((name, 1 + source.events.index(event)))
            except ProbeUnavailable as error:
                self.unavailable[name] = str(error)
        self._places = places

    def warn_of_unavailable(self, warn_once: WarnOnce) -> None:
        """Warn about the events that cannot be counted, once for each reason."""
        for reason in dict.fromkeys(self.unavailable.values()):
            names = ", ".join(repr(name) for name, why in self.unavailable.items() if why == reason)
            warn_once.warn(f"{names} cannot be counted: {reason}")

    def begin(self) -> None:
        self._before = [source.read() for source in self._places]

    def end(self) -> Counts:
        readings = [source.read() for source in self._places]
        values, reasons = self._blank.copy(), self.unavailable
        for places, before, after in zip(
            self._places.values(), self._before, readings, strict=True
        ):
            if after[0] == before[0]:  # The time in which the group was not counting is unchanged.
                for name, place in places:
                    values[name] = after[place] - before[place]
            else:
                reasons = reasons | {name: _INTERRUPTED for name, _ in places}
        return Counts(values, reasons)

    def close(self) -> None:
        for source in self._places:
            source.close()
