"""Counts instructions, memory sectors and branches on one GPU, by having CUPTI patch kernels.

CUPTI lets a process configure a device only once, so all the counts are always taken.
"""

import ctypes

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._probes import cupti
from stardial.profiling._probes.cupti import kernel_structures

COUNTS = {
    "warp_instructions": "inst_executed",
    "thread_instructions": "thread_inst_executed",
    "thread_instructions_on": "thread_inst_executed_pred_on",
    "sectors": "sectors_mem_global",
    "ideal_sectors": "sectors_mem_global_ideal",
    "cache_lines": "l1tex_tags_mem_global",
    "divergent_branches": "branch_targets_threads_divergent",
    "uniform_branches": "branch_targets_threads_uniform",
}
_INSTRUCTION_FIELDS = "cubinCrc", "functionIndex", "pcOffset"
_WHOLE_GPU = 0  # the granularity; counting for each SM gives totals that are too low


class SassMetrics:
    def __init__(self, device: int) -> None:
        """Set up counting on a GPU.

        PC sampling must be enabled first. Without it, CUPTI 13.0 counts only a thread's first
        launch.
        """
        self._device = device
        cupti.call_with("ProfilerInitialize", kernel_structures.Initialize)
        chip = cupti.call_with(
            "DeviceGetChipName", kernel_structures.ChipName, deviceIndex=device
        ).pChipName
        self._ids = {
            name: cupti.call_with(
                "SassMetricsGetProperties",
                kernel_structures.MetricProperties,
                pChipName=chip,
                pMetricName=f"smsp__sass_{metric}".encode(),
            ).metric.metricId
            for name, metric in COUNTS.items()
        }
        configs = (kernel_structures.MetricConfig * len(COUNTS))(
            *((n, _WHOLE_GPU) for n in self._ids.values())
        )
        cupti.call_with(
            "SassMetricsSetConfig",
            kernel_structures.SetConfig,
            numOfMetricConfig=len(configs),
            pConfigs=configs,
            deviceIndex=device,
        )

    def start(self, context: int) -> None:
        cupti.call_with(
            "SassMetricsEnable", kernel_structures.Enable, ctx=context, enableLazyPatching=1
        )

    def stop(self, context: int) -> dict[str, int] | None:
        """Return the counts of the kernel that has just ended, or `None` if it left no records."""
        try:
            found = cupti.call_with(
                "SassMetricsGetDataProperties", kernel_structures.DataProperties, ctx=context
            )
            records, instances = found.numOfPatchedInstructionRecords, found.numOfInstances
            return self._flush(context, records, instances) if records else None
        finally:
            cupti.call_with("SassMetricsDisable", kernel_structures.Disable, ctx=context)

    def close(self) -> None:
        """Remove the configuration. Without this, the process crashes at exit."""
        cupti.call_with(
            "SassMetricsUnsetConfig", kernel_structures.UnsetConfig, deviceIndex=self._device
        )

    def _flush(self, context: int, records: int, instances: int) -> dict[str, int]:
        values = np.zeros((records, instances, 2), np.uint64)  # pairs of metric id and value
        data = (kernel_structures.MetricData * records)()
        for record, offset in zip(data, range(0, values.nbytes, values.strides[0]), strict=True):
            record.structSize = ctypes.sizeof(record)
            record.pInstanceValues = values.ctypes.data + offset
        cupti.call_with(
            "SassMetricsFlushData",
            kernel_structures.Flush,
            ctx=context,
            numOfPatchedInstructionRecords=records,
            numOfInstances=instances,
            pMetricsData=data,
        )
        # A record is one metric of one instruction.
        layout = np.frombuffer(data, np.uint32).reshape(records, -1)
        words = [
            getattr(kernel_structures.MetricData, field).offset // 4
            for field in _INSTRUCTION_FIELDS
        ]
        _, instruction = np.unique(layout[:, words], axis=0, return_inverse=True)
        counts = np.zeros((len(COUNTS), records), np.int64)
        for row, metric in zip(counts, self._ids.values(), strict=True):
            of_metric = np.where(values[..., 0] == metric, values[..., 1], 0).sum(axis=1)
            np.add.at(row, instruction.ravel(), of_metric.astype(np.int64))
        return _totals(dict(zip(COUNTS, counts, strict=True)))


def _totals(by_pc: dict[str, NDArray[np.int64]]) -> dict[str, int]:
    """Sum each count over a kernel's instructions, and add those that follow from them."""
    warps, on = by_pc["warp_instructions"], by_pc["thread_instructions_on"]
    # A warp that executes an access to global memory touches at least one cache line.
    accesses = np.minimum(warps, by_pc["cache_lines"])
    return (
        {name: int(counts.sum()) for name, counts in by_pc.items()}
        | _active_warp_bounds(warps, by_pc["thread_instructions"], on)
        | {"global_accesses": int(accesses.sum())}
    )


def _active_warp_bounds(
    warps: NDArray[np.int64], threads: NDArray[np.int64], on: NDArray[np.int64]
) -> dict[str, int]:
    """Estimate the warp-level instructions in which at least one thread was predicated on.

    CUPTI counts the threads that were on, but not their warps. For each PC, the thread count gives
    an upper and a lower bound. Returns the upper bound and its distance from the lower.
    """
    most = np.minimum(warps, on)
    least = np.where(on == threads, most, -(-on // 32))
    return {
        "warp_instructions_on": int(most.sum()),
        "warp_instructions_unsure": int((most - least).sum()),
    }
