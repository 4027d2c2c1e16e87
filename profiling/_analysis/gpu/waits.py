"""Finds the calls in which, or before which, the host waits for the GPU."""

import re

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._analysis.gpu.activity import Activity
from stardial.profiling._format.activity import COPY_CALL, PAGEABLE, SYNC_CALL

_JAX_READS_A_VALUE = re.compile(r"(^|/)jax/_src/array\.py:_value$")


def blocks_the_host(activity: Activity) -> NDArray[np.bool_]:
    """Tell for each call whether it waits for the GPU. A copy does, unless its memory is pinned."""
    pageable = np.append(activity.operations["host_memory"] == PAGEABLE, False)
    is_sync = activity.calls["kind"] == SYNC_CALL
    return np.asarray(is_sync | pageable[activity.operation_of_call] | follows_a_wait(activity))


def follows_a_wait(activity: Activity) -> NDArray[np.bool_]:
    """Tell for each call whether it is a copy that its library makes once the GPU has finished."""
    calls = activity.calls
    return np.asarray(waiting_stacks(activity)[calls["stack"]] & (calls["kind"] == COPY_CALL))


def waiting_stacks(activity: Activity) -> NDArray[np.bool_]:
    """Tell for each stack whether it waits for the GPU outside CUDA, as JAX does for a value."""
    return np.array(
        [
            any(_JAX_READS_A_VALUE.search(f"{frame.file}:{frame.function}") for frame in frames[:1])
            for frames in activity.process.stacks
        ]
    )
