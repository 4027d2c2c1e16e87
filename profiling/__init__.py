"""Where every nanosecond of every worker, and every byte on every bus, went.

The functions speak of the newest runtime, also after it has shut down. `Runtime.profiler` offers
the same calls for one runtime among several.
"""

from typing import TYPE_CHECKING

from stardial.profiling import _lazy
from stardial.profiling._errors import ProbeUnavailable, ProfileError

if TYPE_CHECKING:
    from stardial.profiling._current import (
        bus_get_count,
        bus_get_direct,
        bus_get_dst,
        bus_get_id,
        bus_get_info,
        bus_get_ngpus,
        bus_get_src,
        bus_set_direct,
        bus_set_ngpus,
        bus_summary,
        status_get,
        status_set,
        worker_get_info,
        worker_summary,
    )
    from stardial.profiling._kernels.monitors import KernelMetrics, StallSampler
    from stardial.profiling._kernels.records import KernelStalls, Launch, Site, Stall
    from stardial.profiling._probes.counters import CounterMonitor
    from stardial.profiling._probes.energy_monitor import EnergyMonitor
    from stardial.profiling._probes.pcie_monitor import PcieMonitor, PcieSample
    from stardial.profiling._probes.preemption_monitor import PreemptionMonitor
    from stardial.profiling._profile import (
        Profile,
        Records,
        TaskRecord,
        TransferRecord,
        WorkerRecord,
        load,
    )
    from stardial.profiling._profiler import Profiler
    from stardial.profiling._records import BusInfo, TaskInfo, WorkerInfo
    from stardial.profiling._timespec import Timespec
else:
    __getattr__, __dir__ = _lazy.names_of(
        __name__,
        {
            "._current": (
                "bus_get_count bus_get_direct bus_get_dst bus_get_id bus_get_info "
                "bus_get_ngpus bus_get_src bus_set_direct bus_set_ngpus bus_summary "
                "status_get status_set worker_get_info worker_summary"
            ),
            "._kernels.monitors": "KernelMetrics StallSampler",
            "._kernels.records": "KernelStalls Launch Site Stall",
            "._probes.counters": "CounterMonitor",
            "._probes.energy_monitor": "EnergyMonitor",
            "._probes.pcie_monitor": "PcieMonitor PcieSample",
            "._probes.preemption_monitor": "PreemptionMonitor",
            "._profile": "Profile Records TaskRecord TransferRecord WorkerRecord load",
            "._profiler": "Profiler",
            "._records": "BusInfo TaskInfo WorkerInfo",
            "._timespec": "Timespec",
        },
    )

__all__ = [
    "BusInfo",
    "CounterMonitor",
    "EnergyMonitor",
    "KernelMetrics",
    "KernelStalls",
    "Launch",
    "PcieMonitor",
    "PcieSample",
    "PreemptionMonitor",
    "ProbeUnavailable",
    "Profile",
    "ProfileError",
    "Profiler",
    "Records",
    "Site",
    "Stall",
    "StallSampler",
    "TaskInfo",
    "TaskRecord",
    "Timespec",
    "TransferRecord",
    "WorkerInfo",
    "WorkerRecord",
    "bus_get_count",
    "bus_get_direct",
    "bus_get_dst",
    "bus_get_id",
    "bus_get_info",
    "bus_get_ngpus",
    "bus_get_src",
    "bus_set_direct",
    "bus_set_ngpus",
    "bus_summary",
    "load",
    "status_get",
    "status_set",
    "worker_get_info",
    "worker_summary",
]

ProbeUnavailable.__module__ = ProfileError.__module__ = __name__  # as tracebacks show them
