"""Time went into moving data: between processes, or between the host and a GPU."""

from collections.abc import Iterator

from stardial.profiling._accounting.bus_account import node_name
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.tasks.evidence import TaskEvidence
from stardial.profiling._analysis.probes.pcie import link_traffic
from stardial.profiling._base.text import size

KIND = "transfer_bound"


def find(evidence: TaskEvidence) -> Iterator[Finding]:
    yield from _from_other_processes(evidence)
    yield from _runtime_copies(evidence)
    if not evidence.activity.is_recorded:  # With it, `findings/gpu` names each copy's line.
        yield from _unexplained_traffic(evidence)


def _from_other_processes(evidence: TaskEvidence) -> Iterator[Finding]:
    received = evidence.run.transfers[evidence.from_peers]
    if len(received):
        message = (
            f"Workers were idle while {size(received['nbytes'].sum())} came from other Dask "
            f"workers. {evidence.describe_top_handle(received)} Rechunk less, or use fewer and "
            "larger Dask workers."
        )
        yield Finding(kind=KIND, cost_ns=evidence.peer_wait, message=message)


def _runtime_copies(evidence: TaskEvidence) -> Iterator[Finding]:
    transfers = evidence.run.transfers
    copies = transfers[~(transfers["eviction"] | evidence.from_peers)]
    if len(copies):
        name = evidence.top_codelet(evidence.analysis.waiting)
        message = (
            f"Tasks, mostly '{name}', waited while "
            f"{size(copies['nbytes'].sum())} were copied between the host and the GPU. "
            f"{evidence.describe_top_handle(copies)} Run all the tasks that use an array on one "
            "kind of worker with options(where=...), use sd.W for an array that is overwritten, "
            "or do more work for each byte."
        )
        cost = evidence.data_wait.for_other_copies
        tasks = evidence.tasks_at(evidence.analysis.waiting > 0)
        yield Finding(kind=KIND, cost_ns=cost, message=message, tasks=tasks, codelet=name)


def _unexplained_traffic(evidence: TaskEvidence) -> Iterator[Finding]:
    """Report bytes that only the PCIe probe saw. Their cost is their time at the peak rate."""
    for link in link_traffic(evidence.run):
        if link.unexplained:
            message = (
                f"At least {size(link.unexplained)} that the runtime did not copy crossed the PCIe "
                f"link from {node_name(link.src)} to {node_name(link.dst)}. Look for to_device, "
                "copy_to_host, cupy.asarray or a NumPy array passed to a kernel, and register such "
                "arrays instead. Another process on the same GPU could also be the cause."
            )
            cost = link.unexplained * 1e9 / max(1, link.peak)
            yield Finding(kind=KIND, cost_ns=cost, message=message)
