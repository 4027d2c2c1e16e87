"""What the session needs from CUPTI and the driver. `hardware.py` implements it for a real GPU."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from stardial.profiling._format.kernels.records import Dim3, KernelStalls


class LaunchCall(NamedTuple):
    """The arguments of one call to the driver that launches a kernel or a CUDA graph."""

    name: str
    grid: Dim3
    block: Dim3
    shared_memory: int
    function: int
    """The kernel's handle, or 0 for a graph."""
    context: int


class Instruments(Protocol):
    """Intercepts launches and measures them.

    It is constructed with the session's `before_launch` and `after_launch`, and calls them on the
    launching thread.
    """

    def attach(self) -> None:
        """Subscribe to CUPTI's callbacks."""

    def detach(self) -> None:
        """Unsubscribe, so that another profiler can subscribe."""

    def listen(self, wanted: bool) -> None:
        """Switch the callbacks around launches on or off."""

    def has_shut_down(self) -> bool:
        """Tell whether CUPTI has met a fatal error. `after_launch` may then never be called."""

    def prepare(self, context: int, counting: bool) -> None:
        """Set up sampling in a context, and counting too if asked. Safe to call again."""

    def occupancy(self, call: LaunchCall) -> tuple[float, str]:
        """Return a launch's occupancy and the name of the resource that limits it."""

    def synchronize(self) -> None: ...
    def start_counting(self, call: LaunchCall) -> None: ...
    def stop_counting(self, call: LaunchCall) -> Mapping[str, int] | None: ...
    def start_sampling(self, call: LaunchCall, period: int) -> None: ...
    def stop_sampling(self, call: LaunchCall, period: int) -> KernelStalls: ...
