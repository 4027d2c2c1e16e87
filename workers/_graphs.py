"""The interface through which a replay turns CUDA bodies into CUDA graphs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from stardial.workers._device import Arrays, DeviceQueue

Launcher: TypeAlias = Callable[[Callable[..., Any]], None]
"""Launches a graph. It calls the driver through its argument, a function like `operator.call`."""


class NotCapturable(Exception):
    """Says why a body cannot be captured. None of its work has run."""


class CaptureInterrupted(NotCapturable):
    """Another thread may have spoilt the capture, so a later one may succeed."""


class Recording(Protocol):
    """The work that one call has queued during a capture."""

    is_empty: bool
    keeps_memory: bool
    """Whether device memory that the call allocated has outlived it.

    It may lie where the recorder's other recordings keep their temporaries, so after one `launch`
    of this recording, none of them may be launched again.
    """

    def launch(self) -> None:
        """Queue the work on the compute stream."""

    def duration(self) -> int:
        """Return the nanoseconds that the last `launch` took on the device, or 0 until it ends."""


class Recorder(DeviceQueue, Protocol):
    """Captures work for one GPU, on its worker's thread.

    Its recordings share the memory of their temporaries, which stays reserved while it lives. Its
    views, fills and folds are for use inside `capture`.
    """

    def keeps_memory(self, call: Callable[[], object], arrays: Arrays) -> bool:
        """Call a body as usual, and return whether device memory that it allocated outlives it."""

    def capture(self, call: Callable[[], object], arrays: Arrays) -> Recording:
        """Record the work that a call queues, without running it.

        Raises `NotCapturable`, or whatever the call raises, and leaves the device usable.
        """

    def chain(self, recordings: Sequence[Any]) -> Launcher:
        """Return a function that queues the recordings, one after another, in a single launch."""
