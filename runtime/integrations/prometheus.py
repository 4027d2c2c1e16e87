"""Exports a runtime's worker and bus totals as Prometheus counters."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from stardial import Runtime
from stardial.integrations._extras import needs_extra
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._accounting.bus_account import node_name
from stardial.profiling._api import current

with needs_extra("prometheus"):
    from prometheus_client import registry
    from prometheus_client.core import CounterMetricFamily

__all__ = ["Collector"]

_WORKER, _BUS = ("worker", "kind"), ("src", "dst")
_FAMILIES = {
    "worker_seconds": ("Time in each of a worker's exclusive states.", (*_WORKER, "state")),
    "worker_tasks": ("Tasks that have run, including those that failed.", _WORKER),
    "worker_flops": ("The declared flops of the tasks that succeeded.", _WORKER),
    "worker_energy_joules": ("Energy that the energy probe measured.", _WORKER),
    "worker_events": ("CPU events in task bodies.", (*_WORKER, "event")),
    "bus_bytes": ("Bytes that the runtime copied.", _BUS),
    "bus_transfers": ("Copies that the runtime made.", _BUS),
    "bus_seconds": ("The total duration of the runtime's copies.", _BUS),
    "bus_link_bytes": ("All bytes that the PCIe probe saw cross the link.", _BUS),
}


class Collector(registry.Collector):
    """A collector to register with a prometheus-client registry.

    It opens no port, and a scrape does not reset the figures that the profiling API returns.

    Args:
        runtime: the runtime to export. By default, it is the newest one at each scrape.
        labels: added to every series, to tell several runtimes apart.
    """

    def __init__(
        self, runtime: Runtime | None = None, *, labels: Mapping[str, str] | None = None
    ) -> None:
        if runtime is not None and not isinstance(runtime, Runtime):
            raise TypeError(f"Collector() takes a Runtime, not {type(runtime).__name__}")
        self._accounts = None if runtime is None else runtime._accounts
        self._labels = {name: str(value) for name, value in (labels or {}).items()}
        if taken := self._labels.keys() & {name for _, own in _FAMILIES.values() for name in own}:
            raise ValueError(
                f"the label {taken.pop()!r} is one of the collector's own; choose another"
            )

    def describe(self) -> list[CounterMetricFamily]:
        """Describe the metrics, unless the collector has labels.

        A registry refuses a second collector that describes the same names, and labels exist so
        that there can be several.
        """
        return [] if self._labels else list(_families().values())

    def collect(self) -> list[CounterMetricFamily]:
        """Return the series of all the registry's Stardial collectors, if this is the first one.

        A page may name each metric only once, but a registry just joins what its collectors return.
        It does not tell a collector about the others, so their list is read from its frame.
        """
        scraped = sys._getframe(1).f_locals.get("collectors")
        together = [
            each
            for each in (scraped if isinstance(scraped, dict | set) else ())
            if getattr(type(each), "collect", None) is Collector.collect
        ]
        if self not in together:
            return _collect([self])
        return _collect(together) if self is together[0] else []


def _families() -> dict[str, CounterMetricFamily]:
    return {
        name: CounterMetricFamily(f"stardial_{name}", text) for name, (text, _) in _FAMILIES.items()
    }


def _collect(collectors: list[Collector]) -> list[CounterMetricFamily]:
    families = _families()
    # A series may appear only once, so the last of the collectors with equal labels is used.
    for collector in {frozenset(each._labels.items()): each for each in collectors}.values():
        accounts = collector._accounts or current.newest()
        for name, values, value in () if accounts is None else _series(accounts):
            if value is not None:  # what is not measured has no series
                labels = collector._labels | dict(zip(_FAMILIES[name][1], values, strict=True))
                families[name].add_sample(f"stardial_{name}_total", labels, value)
    return [family for family in families.values() if family.samples]


def _series(accounts: Accounts) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    for account in accounts.workers:
        worker = account.name, "cuda" if account in accounts.gpus else "cpu"
        totals = account.totals()
        for state, ns in totals.states.items():
            yield "worker_seconds", (*worker, state), ns / 1e9
        yield "worker_tasks", worker, totals.tasks
        yield "worker_flops", worker, totals.flops
        yield "worker_energy_joules", worker, totals.energy
        for event, count in totals.events.items():
            yield "worker_events", (*worker, event), count
    for bus in accounts.buses.values():
        ends, info = (node_name(bus.src), node_name(bus.dst)), bus.lifetime()
        yield "bus_bytes", ends, info.transferred_bytes
        yield "bus_transfers", ends, info.transfer_count
        yield "bus_seconds", ends, info.transfer_time.seconds
        yield "bus_link_bytes", ends, info.link_bytes
