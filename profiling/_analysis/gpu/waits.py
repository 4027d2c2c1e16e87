"""Finds the calls in which, or before which, the host waits for the GPU."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stardial.profiling._analysis.gpu.activity import Activity
from stardial.profiling._format.activity import COPY_CALL, PAGEABLE, SYNC_CALL, USER_CODE
from stardial.profiling._format.events.process.frame import FrameEvent

_JAX_READS_A_VALUE = re.compile(r"(^|/)jax/_src/array\.py:_value$")
_JAX_BLOCKS = re.compile(r"(^|/)jax/_src/api\.py:(block_until_ready|try_to_block)$")


def blocks_the_host(activity: Activity) -> NDArray[np.bool_]:
    """Tell for each call whether it waits for the GPU. A copy does, unless its memory is pinned."""
    pageable = np.append(activity.operations["host_memory"] == PAGEABLE, False)
    is_sync = activity.calls["kind"] == SYNC_CALL
    return np.asarray(is_sync | pageable[activity.operation_of_call] | follows_a_wait(activity))


def follows_a_wait(activity: Activity) -> NDArray[np.bool_]:
    """Tell for each call whether it is a copy that its library makes once the GPU has finished."""
    calls, reading = activity.calls, _stacks_where(activity, _reads_a_value)
    return np.asarray(reading[calls["stack"]] & (calls["kind"] == COPY_CALL))


def waiting_stacks(activity: Activity) -> NDArray[np.bool_]:
    """Tell for each stack whether it waits for the GPU outside CUDA, as JAX does."""
    return _stacks_where(activity, _reads_a_value) | blocking_stacks(activity)


def blocking_stacks(activity: Activity) -> NDArray[np.bool_]:
    """Tell for each stack whether it is in JAX's `block_until_ready`, which only samples show."""
    return _stacks_where(activity, _blocks)


def _stacks_where(activity: Activity, test: Callable[[FrameEvent], bool]) -> NDArray[np.bool_]:
    return np.array([bool(frames) and test(frames[0]) for frames in activity.process.stacks])


def _reads_a_value(frame: FrameEvent) -> bool:
    return bool(_JAX_READS_A_VALUE.search(f"{frame.file}:{frame.function}"))


def _blocks(frame: FrameEvent) -> bool:
    if frame.owner == USER_CODE:  # An array's method is native code, and so has no frame.
        return ".block_until_ready()" in (frame.text or "")
    return bool(_JAX_BLOCKS.search(f"{frame.file}:{frame.function}"))
