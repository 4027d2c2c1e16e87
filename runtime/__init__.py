"""Stardial runs NumPy tasks on CPU cores and NVIDIA GPUs, and accounts for the time and bytes."""

from stardial import profiling
from stardial._codelet import Codelet, codelet
from stardial._errors import DataLostError, DeadlockError, DependencyError, NoWorkerError
from stardial._handle import Handle
from stardial._modes import RW, Mode, R, W
from stardial._runtime import Runtime
from stardial._task import Task, as_completed
from stardial.profiling._errors import DeviceError, StardialError
from stardial.workers import Worker, current_stream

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
    "Runtime",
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
