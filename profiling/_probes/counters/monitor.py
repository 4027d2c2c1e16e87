"""`CounterMonitor`, which counts CPU events around a block of the user's code."""

import threading
from collections.abc import Iterable

from stardial.profiling._base.environment import names_in
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._probes.counters.thread_counters import ThreadCounters
from stardial.profiling._probes.monitor import Monitor


class CounterMonitor(Monitor):
    """Counts CPU events, under PAPI's names or perf's, on the thread that starts and stops it.

    It starts if any of them can be counted, and warns of the others.
    """

    def __init__(self, events: str | Iterable[str]) -> None:
        self._names = names_in(events, "events")
        if not self._names:
            raise ValueError("name at least one event, such as 'page-faults' or 'PAPI_TOT_INS'")
        self._warn_once = WarnOnce()
        self._totals: dict[str, int] = {}
        self._reasons: dict[str, str] = {}

    @property
    def counters(self) -> dict[str, int | None]:
        """The count of each event up to the last `stop`, under the name that was given."""
        return {n: None if n in self._reasons else self._totals.get(n) for n in self._names}

    @property
    def unavailable(self) -> dict[str, str]:
        """For each count that is `None`, the reason."""
        missing = [name for name, value in self.counters.items() if value is None]
        return {name: self._reasons.get(name, "the monitor has yet to stop") for name in missing}

    def __repr__(self) -> str:
        return f"<CounterMonitor {self.counters}>"

    def _start(self) -> None:
        self._counters = counters = ThreadCounters(self._names)
        if len(counters.unavailable) == len(self._names):
            raise ProbeUnavailable(". ".join(f"{n}: {r}" for n, r in counters.unavailable.items()))
        counters.warn_of_unavailable(self._warn_once)
        self._thread = threading.get_ident()
        counters.begin()

    def _stop(self) -> None:
        try:
            if threading.get_ident() != self._thread:
                raise ProbeUnavailable("the monitor must be stopped by the thread that started it")
            values, reasons = self._counters.end()
        except Exception as error:
            reason = self._warn_once.not_measured("the count", error)
            values, reasons = {}, dict.fromkeys(self._names, reason)
        self._counters.close()
        self._reasons |= reasons
        for name, value in values.items():
            if value is not None:
                self._totals[name] = self._totals.get(name, 0) + value
