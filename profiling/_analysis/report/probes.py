"""The report's `links`, `energy`, `kernels`, `kernel_probes` and `uncounted`."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from stardial.profiling._accounting.bus_account import HOST
from stardial.profiling._accounting.worker_account import NO_ENERGY_SAMPLE
from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._analysis.gpu.timeline import Timeline
from stardial.profiling._analysis.probes.energy import device_name
from stardial.profiling._analysis.probes.kernel_times import COUNTED, SAMPLED, UNPROBED, KernelTimes
from stardial.profiling._analysis.probes.pcie import copied_bytes, link_traffic
from stardial.profiling._analysis.probes.task_metrics import launches_by_row
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._analysis.report_types import EnergyEntry, KernelProbeEntry, LinkEntry
from stardial.profiling._loading.run import Run
from stardial.profiling._probes.kernels.entries import KernelEntry
from stardial.profiling._probes.kernels.summary import Summary
from stardial.profiling._probes.pcie import link


def links(run: Run) -> Iterator[LinkEntry]:
    """Yield both directions of each link that the PCIe probe was asked to watch."""
    sampled = {(traffic.src, traffic.dst): traffic for traffic in link_traffic(run)}
    for node, details in run.probes.get("pcie", {}).items():
        quality = int(run.links["quality"][run.links["node"] == node].max(initial=link.EXACT))
        for src, dst in ((HOST, node), (node, HOST)):
            traffic = None if "unavailable" in details else sampled.get((src, dst))
            unavailable = {}
            if traffic is None:
                unavailable["link_bytes"] = details.get("unavailable", "no sample was taken")
            if "no_capacity" in details:
                unavailable["capacity_bytes_per_second"] = details["no_capacity"]
            yield LinkEntry(
                name=run.bus_name(src, dst),
                runtime_bytes=copied_bytes(run, src, dst),
                link_bytes=None if traffic is None else int(traffic.nbytes.sum()),
                unexplained_bytes=None if traffic is None else traffic.unexplained,
                peak_bytes_per_second=None if traffic is None else traffic.peak,
                generation=details.get("generation"),
                width=details.get("width"),
                capacity_bytes_per_second=details.get("bytes_per_second"),
                estimated=link.CAVEATS.get(quality),
                unavailable=unavailable,
            )


def energy(run: Run) -> Iterator[EnergyEntry]:
    """Yield each device that the energy probe was asked to watch."""
    for node, details in run.probes.get("energy", {}).items():
        samples = run.energy[run.energy["node"] == node]
        reason = details.get("unavailable") or (None if len(samples) else NO_ENERGY_SAMPLE)
        joules = float(samples["joules"].sum())
        time = metered_time(run, node)
        yield EnergyEntry(
            name=device_name(run, node),
            joules=None if reason else joules,
            watts=None if reason or not time else joules * 1e9 / time,
            unavailable={"joules": reason} if reason else {},
        )


def metered_time(run: Run, node: int) -> int:
    samples = run.energy[run.energy["node"] == node]
    return int((samples["end"] - samples["start"]).sum())


def kernels(profile: ProfileAnalysis) -> list[KernelEntry]:
    """Return the recorded launches, summed by codelet and kernel, the greatest time first."""
    summary, source = Summary(), dict[str, dict[int, str]]()
    times = KernelTimes()
    for run in profile.contents.runs:
        for timeline, _ in profile.gpus if run.launches else ():
            if run in timeline.activity.runs:
                _add_kernel_times(times, timeline, run)
        for row, launches in launches_by_row(run):
            for launch in launches:
                summary.add(launch, run.texts[run.tasks["name"][row]])
        for file, lines in run.source.items():
            source[file] = source.get(file, {}) | lines
    return times.ranked(summary.entries(source if profile.shows_source else {}))


def _add_kernel_times(times: KernelTimes, timeline: Timeline, run: Run) -> None:
    probe_of_task = np.where(run.instrumented, SAMPLED, UNPROBED)
    for row, launches in launches_by_row(run):
        if any(launch.counts for launch in launches):
            probe_of_task[row] = COUNTED
    activity = timeline.activity
    tasks = activity.task_of_operation[timeline.rows] - activity.tasks.of_run(run).start
    in_run = np.flatnonzero((tasks >= 0) & (tasks < len(run.tasks)))
    tasks = tasks.clip(0, len(run.tasks) - 1)
    probes = probe_of_task[tasks]
    for name, chosen in split_by(run.tasks["name"][tasks], in_run):
        times.add(timeline, chosen, probes, run.texts[name])


def kernel_probes(runs: Sequence[Run]) -> list[KernelProbeEntry]:
    return [
        cast(KernelProbeEntry, {"name": device_name(run, node), **details})
        for run in runs
        for node, details in run.probes.get("kernels", {}).items()
    ]


def uncounted(runs: Sequence[Run]) -> dict[str, str]:
    """Return the reason for each CPU event that was asked for but could not be counted."""
    return {
        name: reason
        for run in runs
        for details in run.probes.get("counters", {}).values()
        for name, reason in details.get("reasons", {}).items()
    }
