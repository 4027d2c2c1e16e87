"""Stardial runs NumPy tasks on CPU cores and NVIDIA GPUs, and accounts for the time and bytes."""

from typing import TYPE_CHECKING

from stardial import profiling
from stardial._errors import DataLostError, DependencyError, NoWorkerError
from stardial.profiling import _lazy
from stardial.profiling._errors import DeadlockError, DeviceError, StardialError

if TYPE_CHECKING:
    from stardial._codelet import Codelet, codelet
    from stardial._handle import Handle
    from stardial._modes import RW, Mode, R, W
    from stardial._runtime import Runtime
    from stardial._scheduling.scheduler import ReadyTask, Scheduler
    from stardial._task import Task, as_completed
    from stardial.workers import Worker, current_stream
else:
    __getattr__, __dir__ = _lazy.names_of(
        __name__,
        {
            "._codelet": "Codelet codelet",
            "._handle": "Handle",
            "._modes": "RW Mode R W",
            "._runtime": "Runtime",
            "._scheduling.scheduler": "ReadyTask Scheduler",
            "._task": "Task as_completed",
            ".workers": "Worker current_stream workers",
        },
    )

__all__ = [
    "RW",
    "Codelet",
    "DataLostError",
    "DeadlockError",
    "DependencyError",
    "DeviceError",
    "Handle",
    "Mode",
    "NoWorkerError",
    "R",
    "ReadyTask",
    "Runtime",
    "Scheduler",
    "StardialError",
    "Task",
    "W",
    "Worker",
    "as_completed",
    "codelet",
    "current_stream",
    "profiling",
]

# Tracebacks then show the name that a program can import.
for _error in (
    DataLostError,
    DeadlockError,
    DependencyError,
    DeviceError,
    NoWorkerError,
    StardialError,
):
    _error.__module__ = __name__
